#include "nn/layers.h"

#include <cmath>
#include <numbers>

#include "core/random.h"
#include "ops/ops.h"

namespace proa {

Tensor Linear::operator()(const Tensor& x, const Tensor& noise) const {
  // The thin product comes first, so that the two wide ones are neighbours and can be joined.
  Tensor thin;
  if (lora) thin = linear(dropout(x, lora->dropout, noise, name), lora->a->value()) * lora->scale;
  Tensor y = in_by_out ? matmul(x, weight->value()) : linear(x, weight->value());
  if (lora) y = y + linear(thin, lora->b->value());
  return bias != nullptr ? y + cast(bias->value(), y.dtype()) : y;
}

Tensor Linear::merged_weight() const {
  Tensor base = cast(weight->value(), DType::f32);
  if (!lora) return base;
  const Tensor update = matmul(cast(lora->b->value(), DType::f32) * lora->scale, lora->a->value());
  return base + (in_by_out ? transpose(update) : update);
}

Tensor Norm::operator()(const Tensor& x) const {
  if (bias == nullptr) return rms_norm(x, scale->value(), epsilon);
  return layer_norm(x, scale->value(), epsilon) + cast(bias->value(), x.dtype());
}

Tensor activate(Activation activation, const Tensor& x) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  switch (activation) {
    case Activation::silu: return x * sigmoid(x);
    case Activation::relu: return where(less(0, x), x, x * 0);
    case Activation::gelu: return x * 0.5 * (1 + erf(x / sqrt2));
    default: return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi)));
  }
}

Tensor dropout(const Tensor& x, double rate, const Tensor& noise, std::string_view site) {
  if (rate == 0 || !noise) return x;
  const Tensor keys = random_bits(noise, named_key(0, site));
  const Tensor bits = random_bits(expand_dims(keys, 1), iota(x.extent(1), DType::i64));
  const auto threshold = static_cast<int64_t>(std::ldexp(rate - 0.5, 64));  // Bits are signed.
  return where(less(bits, threshold), 0, x / (1 - rate));
}

}  // namespace proa
