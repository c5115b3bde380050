#pragma once

#include "models/spec.h"
#include "ops/attention.h"

namespace proa {

// One flat run of tokens, from any number of rows.
struct Tokens {
  Tensor ids;        // int32 [tokens]
  Tensor positions;  // int32 [tokens], each from the start of its row.
  // A Visibility for each key. A key's first run starts at the key's own place among the tokens,
  // which for a cached key is negative.
  Tensor mask;
  Tensor noise;           // For dropout; empty unless training.
  AttentionPattern rows;  // Its reach is that of the longest row; 0 with a cache.
};

// The keys and values of earlier tokens, and what a forward pass adds to them.
struct CacheAccess {
  struct Layer {
    Variable keys, values;  // [capacity, groups, head size]
  };

  const std::vector<Layer>& layers;
  Tensor slots;  // int32 [tokens]: where each token's key and value go.
  Updates updates;
};

// The transformer that every text family shares. Training, scoring and generation all use it.
class Decoder {
 public:
  // Declares the parameters, without values.
  explicit Decoder(DecoderSpec spec);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // The final, normalized state of each token: [tokens, width].
  Tensor operator()(const Tokens& tokens, CacheAccess* cache = nullptr) const;

  const Parameter& embedding() const { return *embedding_; }
  const Parameter& head() const { return *head_; }
  const DecoderSpec& spec() const { return spec_; }

  static constexpr std::string_view kHeadName = "lm_head.weight";

  Parameters parameters;
  std::deque<Linear> linears;  // All but the head.

 private:
  struct Layer {
    Norm attention_norm, query_norm, key_norm, mlp_norm;
    std::vector<const Linear*> attention_inputs;
    const Linear* attention_output = nullptr;
    const Linear* gate = nullptr;
    const Linear* up = nullptr;
    const Linear* down = nullptr;
  };

  const Parameter* add_matrix(std::string name, Shape shape);
  const Linear* add_linear(const std::string& name, int64_t inputs, int64_t outputs, bool bias);
  Norm add_norm(const std::string& name, int64_t width);
  Layer add_layer(const std::string& prefix, const LayerSpec& spec);

  Tensor attend(size_t index, const Tensor& x, const Tokens& tokens, const Rotary::Angles& angles,
                CacheAccess* cache) const;
  Tensor feed_forward(size_t index, const Tensor& x, const Tensor& noise) const;

  DecoderSpec spec_;
  const Parameter* embedding_ = nullptr;
  const Parameter* positions_ = nullptr;
  const Parameter* head_ = nullptr;
  std::vector<Layer> layers_;
  Norm final_norm_;
};

}  // namespace proa
