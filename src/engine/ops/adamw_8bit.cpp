#include "engine/ops/adamw_8bit.h"

#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/movement.h"
#include "engine/ops/reduce.h"

namespace proa {
namespace {

Types adamw_8bit_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType weight{DType::f32, inputs[0].shape};
  const int64_t block = inputs[2].shape.empty() ? 0 : inputs[2].shape.back();
  if (block < CodedMoments::kShortestBlock || CodedMoments::kLongestBlock % block != 0 ||
      weight.elements() % block != 0) {
    throw InputError("adamw_8bit: {} cannot have blocks of {}", to_string(weight), block);
  }
  const Shape codes{weight.elements() / block, block};
  const TensorType scales{DType::f32, {codes[0], 1}};
  const Types results{weight, {DType::i8, codes}, scales, {DType::u8, codes}, scales};
  for (int i = 0; i < 2; ++i) require("adamw_8bit", "a weight or gradient", inputs[i], weight);
  for (int i = 2; i < 6; ++i) require("adamw_8bit", "codes or scales", inputs[i], results[i - 1]);
  for (int i = 6; i < 11; ++i) require("adamw_8bit", "a factor", inputs[i], {DType::f32, {}});
  return results;
}

struct ScaledBlocks {
  explicit ScaledBlocks(const Tensor& sizes)
      : scales(expand_dims(max(sizes, {1}), 1)),
        shares(sizes / maximum(scales, CodedMoments::kSmallestScale)) {}

  Tensor scales;
  Tensor shares;  // From 0 to 1.
};

// The casts round towards zero.
Tensors adamw_8bit_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const Shape& shape = inputs[0].shape();
  const Tensor mean_root = cast(inputs[2], DType::f32) / 127;
  const Tensor mean = reshape(mean_root * abs(mean_root) * inputs[3], shape);
  const Tensor variance_root = (cast(inputs[4], DType::f32) + 1) / 256;
  const Tensor square = variance_root * variance_root;
  const Tensor variance = reshape(square * square * inputs[5], shape);
  const Tensors next = emit(
      op::adamw, joined_lists({{inputs[0], inputs[1], mean, variance}, sublist(inputs, 6, 10)}),
      attributes);

  const Tensor& dither = inputs[10];
  const ScaledBlocks variances(reshape(next[2], inputs[4].shape()));
  const Tensor variance_codes =
      cast(maximum(sqrt(sqrt(variances.shares)) * 256 - 1 + dither, 0), DType::u8);
  const Tensor signed_means = reshape(next[1], inputs[2].shape());
  const ScaledBlocks means(abs(signed_means));
  const Tensor size = sqrt(means.shares) * 127 + dither;
  return {next[0], cast(where(less(signed_means, 0), -size, size), DType::i8), means.scales,
          variance_codes, variances.scales};
}

}  // namespace

const Op op::adamw_8bit{.name = "adamw_8bit",
                        .infer = adamw_8bit_type,
                        .decompose = adamw_8bit_decomposition,
                        .is_composite = true};

CodedAdamState adamw_8bit(const CodedAdamState& state, const Tensor& gradient,
                          const AdamFactors& factors, const Tensor& dither,
                          const AdamSettings& settings) {
  const CodedMoments& moments = state.moments;
  const Tensors results =
      emit(op::adamw_8bit,
           {state.weight, gradient, moments.mean_codes, moments.mean_scales, moments.variance_codes,
            moments.variance_scales, factors.learning_rate, factors.gradient_scale,
            factors.mean_correction, factors.variance_correction, dither},
           {attr::beta1(settings.beta1), attr::beta2(settings.beta2),
            attr::epsilon(settings.epsilon), attr::weight_decay(settings.weight_decay)});
  return {results[0], {results[1], results[2], results[3], results[4]}};
}

}  // namespace proa
