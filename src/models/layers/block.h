// The one transformer block, which encoders, decoders and vision towers all use.
#pragma once

#include <optional>
#include <vector>

#include "models/layers/forward.h"
#include "models/layers/streams.h"

namespace proa {

// A token mixer, perhaps cross-attention, and a feed-forward. Each adds a term to the residual.
class Block {
 public:
  // Declares the parameters. `index` is the block's place in the model. The indices of a tower or
  // an encoder count down from kFirstEncoderBlock.
  Block(const LayerSpec& spec, const Scope& place, int index);

  Tensor operator()(const Tensor& x, Forward& pass) const;

  // The same for only the rows that pass.tokens.pool selects, at less cost where it can.
  Tensor pooled(const Tensor& x, Forward& pass) const;

 private:
  struct Branch {
    std::string site;  // Keys its dropout.
    std::optional<Norm> before;
    Sublayer sublayer;
    std::optional<Norm> after;
    std::shared_ptr<const HyperConnection> connection;
  };

  // Adds a sublayer's term `y` to the residual `x`.
  Tensor add(const Branch& branch, const Tensor& x, Tensor y, const Forward& pass,
             const HyperConnection::Reading& reading = {}) const;
  Tensor run(const Branch& branch, const Tensor& x, Forward& pass) const;

  int index_;
  double scale_;
  bool post_norm_;
  bool can_pool_early_;
  Sublayer ngrams_;
  std::vector<Branch> branches_;
  const Parameter* output_scale_ = nullptr;
};

// An index of -1 means no block, and lower ones are recomputed together with block 0.
inline constexpr int kFirstEncoderBlock = -2;

}  // namespace proa
