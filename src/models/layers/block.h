#pragma once

#include "models/layers/forward.h"
#include "models/layers/streams.h"

namespace proa {

// One layer: a mixer and then a feed-forward, each of which adds to the residual.
class Block {
 public:
  // `index` is its place among all layers. A tower's count down from -2, as -1 is no block's.
  Block(const LayerSpec& spec, const Scope& scope, int index);

  Tensor operator()(const Tensor& x, Forward& pass) const;

 private:
  struct Branch {
    std::optional<Norm> before;
    Sublayer sublayer;
    std::optional<Norm> after;
    std::optional<HyperConnection> connection;
  };

  Tensor add(const Branch& branch, const Tensor& x, Forward& pass) const;

  int index_;
  double scale_;
  std::vector<Branch> branches_;
};

}  // namespace proa
