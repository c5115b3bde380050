// Hyper-connections, which replace residual connections where the residual is several streams.
#pragma once

#include <memory>

#include "models/layers/scope.h"

namespace proa {

// Connects one sublayer to the residual, which is [tokens, streams, width]. Each token decides how
// its streams are read and written.
class HyperConnection {
 public:
  // Declares the parameters of the kind that the model has. The connection that ends the model only
  // reads.
  static std::shared_ptr<const HyperConnection> declare(const Scope& scope, bool writes);

  virtual ~HyperConnection() = default;

  // A sublayer's input, and what write() needs later.
  struct Reading {
    Tensor input;  // [tokens, width]
    Tensor logits;
  };

  // Combines the streams into a sublayer's input. `noise` is as for dropout.
  virtual Reading read(const Tensor& streams, const Tensor& noise) const = 0;

  // Adds the sublayer's output to the streams.
  virtual Tensor write(const Tensor& streams, const Reading& reading,
                       const Tensor& output) const = 0;
};

// Applies an RMS norm with a scale for each channel of each stream, to one stream at a time.
Tensor norm_by_stream(const Norm& norm, const Tensor& streams);

}  // namespace proa
