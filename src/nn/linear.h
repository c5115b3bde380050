// The linear layer, with its optional quantization and LoRA adapter.
#pragma once

#include <array>
#include <functional>

#include "engine/ops/conv_params.h"
#include "nn/lora.h"

namespace proa {

// Rows that are sorted by expert.
struct ExpertRows {
  Tensor offsets;  // As in ops/grouped.h.
  Tensor experts;  // Of each row.
  Tensor tokens;   // Of each row. They rise within an expert's rows.
  int64_t token_count = 0;
  Tensor noise;  // For dropout, of each token.
};

// x [tokens, in] times a weight, which may be quantized.
Tensor product(const Tensor& x, const Parameter& weight);

// A linear layer, a stack of them for experts, or a convolution.
struct Linear {
  // How PEFT adapts the layer.
  enum class Kind {
    module,
    stack,      // A matrix for each expert, along a first axis.
    router,     // Adapted only on request, and exact under mixed precision.
    fixed,      // Never adapted.
    embedding,  // These two are token tables, which are adapted only on request.
    head,
  };

  std::string name;
  Parameter* weight = nullptr;
  const Parameter* bias = nullptr;
  Kind kind = Kind::module;
  std::optional<Lora> lora;
  bool fp8 = false;  // The weight's product is that of ops/fp8.h, unless it is taken by heads.
  std::function<void(const Tensor&)> on_input;  // For calibration. Not called if it goes by heads.

  // With this the layer is a convolution. Its weight is [out, in, kernel...], and its inputs are
  // all the numbers in a window.
  std::optional<ConvParams> convolution;

  // Scalars that clamp the layer's input and its output, each from below and from above.
  std::optional<std::array<const Parameter*, 4>> bounds;

  int64_t inputs() const;
  int64_t outputs() const;
  // The weight's shape as matrices, [..., out, in].
  Shape matrix_shape() const;

  bool is_table() const { return kind == Kind::embedding || kind == Kind::head; }
  bool is_adaptable() const { return kind != Kind::fixed && weight->replacement == nullptr; }

  // `noise` is as for dropout.
  Tensor operator()(const Tensor& input, const Tensor& noise) const;

  // For a stack.
  Tensor operator()(const Tensor& x, const ExpertRows& rows) const;

  // With the outputs cut into heads, each with inputs of its own:
  // [tokens, heads, in] -> [tokens, heads, out / heads]. There is no bias and no dropout.
  Tensor by_heads(const Tensor& x) const;

  // The transpose of that map.
  Tensor from_heads(const Tensor& y) const;

  // What DoRA multiplies each output by, for the factors as they are now.
  Tensor gains() const;

  // What the adapter adds to the weight, or to one expert's.
  Tensor update(std::optional<int64_t> expert = {}) const;
};

}  // namespace proa
