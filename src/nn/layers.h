#pragma once

#include <optional>

#include "nn/parameter.h"

namespace proa {

// A low-rank update, scale * b a, that is never formed.
struct Lora {
  const Parameter* a;  // [rank, in]
  const Parameter* b;  // [out, rank]
  double scale;
  double dropout;
};

struct Linear {
  std::string name;
  const Parameter* weight = nullptr;
  const Parameter* bias = nullptr;
  bool in_by_out = false;  // The weight is stored as [in, out], as GPT-2's are.
  std::optional<Lora> lora;

  int64_t inputs() const { return weight->shape[in_by_out ? 0 : 1]; }
  int64_t outputs() const { return weight->shape[in_by_out ? 1 : 0]; }

  // `noise` is as for dropout.
  Tensor operator()(const Tensor& x, const Tensor& noise) const;

  // The weight with the low-rank update added, in float32.
  Tensor merged_weight() const;
};

struct Norm {
  const Parameter* scale = nullptr;
  const Parameter* bias = nullptr;  // With one it is a layer norm; without, an RMS norm.
  double epsilon = 0;

  Tensor operator()(const Tensor& x) const;
};

enum class Activation { silu, relu, gelu, gelu_tanh };

Tensor activate(Activation activation, const Tensor& x);

// Zeroes a share of x [tokens, width] and scales up the rest. `noise` holds an int64 key for each
// token, so the mask does not depend on how a batch is cut; without it nothing is dropped.
Tensor dropout(const Tensor& x, double rate, const Tensor& noise, std::string_view site);

}  // namespace proa
