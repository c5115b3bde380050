#pragma once

#include "models/layers/scope.h"

namespace proa {

// Manifold-constrained hyper-connections. The residual is [tokens, streams, width], and each token
// decides how its streams are read, written and mixed.
class HyperConnection {
 public:
  // One that only reads ends the model.
  HyperConnection(const Scope& scope, bool writes);

  struct Reading {
    Tensor input;   // [tokens, width]
    Tensor logits;  // Of the writing and mixing.
  };

  Reading read(const Tensor& streams) const;
  Tensor write(const Tensor& streams, const Reading& reading, const Tensor& output) const;

 private:
  StreamsSpec spec_;
  double norm_epsilon_;
  Shape parts_;  // How many logits there are of each kind.
  const Parameter* weight_;
  const Parameter* bias_;
  const Parameter* scales_;
};

}  // namespace proa
