#include "nn/layers.h"

#include <cmath>
#include <numbers>

#include "core/random.h"
#include "engine/ops/dropout.h"
#include "engine/ops/ops.h"
#include "engine/ops/softmax.h"

namespace proa {
namespace {

Tensor bits_for(const Tensor& noise, int64_t width, std::string_view site) {
  const Tensor keys = random_bits(noise, named_key(0, site));
  return random_bits(expand_dims(keys, 1), iota(width, DType::i64));
}

DropoutMask mask_for(const Tensor& x, double rate, const Tensor& noise, std::string_view site) {
  const Tensor keys = random_bits(expand_dims(noise, 1), named_key(0, site));
  return {rate, cast(keys, DType::i32), cast(random_bits(keys, 0), DType::i32),
          dropout_column_keys(x.extent(1))};
}

}  // namespace

Tensor Norm::operator()(const Tensor& x) const {
  const Tensor factor = offset == 0 ? scale->value() : cast(scale->value(), x.dtype()) + offset;
  if (bias == nullptr) return rms_norm(x, factor, epsilon);
  return layer_norm(x, factor, epsilon) + cast(bias->value(), x.dtype());
}

Tensor unit_rms(const Tensor& x, double epsilon) {
  return rms_norm(x, full({x.dtype(), {x.extent(-1)}}, 1), epsilon);
}

Tensor activate(Activation activation, const Tensor& x) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  switch (activation) {
    case Activation::silu: return x * sigmoid(x);
    // NaN stays NaN, and the derivative at 0 is 0.
    case Activation::relu: return where(less(0, x), x, stop_gradient(maximum(x, 0)));
    case Activation::gelu: return x * 0.5 * (1 + erf(x / sqrt2));
    case Activation::quick_gelu: return x * sigmoid(x * 1.702);
    default: return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi)));
  }
}

Tensor Gating::operator()(Tensor gate, Tensor up) const {
  if (limit > 0) {
    gate = minimum(gate, limit);
    up = maximum(minimum(up, limit), -limit);
  }
  const Tensor open = sharpness == 1 ? activate(activation, gate)
                                     : activate(activation, gate * sharpness) / sharpness;
  return open * (up_offset == 0 ? up : up + up_offset);
}

Tensor softplus(const Tensor& x) {
  const Tensor is_positive = less(0, x);
  const Tensor small = exp(where(is_positive, -x, x));
  // Plugins have no log1p. The last term gives back what rounding took from 1 + small.
  const Tensor rounded = 1 + small;
  return where(is_positive, x, 0) + (log(rounded) - (rounded - 1 - small) / rounded);
}

Tensor softmax(const Tensor& x, int64_t axis) {
  return softmax(x, axis, false);
}

Tensor apply_dropout(const Tensor& x, const Tensor& is_dropped, double rate) {
  return where(is_dropped, 0, rate == 1 ? x : x / (1 - rate));
}

Tensor dropout(const Tensor& x, double rate, const Tensor& noise, std::string_view site) {
  if (rate == 0 || !noise) return x;
  return dropout(x, mask_for(x, rate, noise, site));
}

Tensor dropout_linear(const Tensor& x, const Tensor& weight, double rate, const Tensor& noise,
                      std::string_view site) {
  if (rate == 0 || !noise) return linear(x, weight);
  return dropout_linear(x, mask_for(x, rate, noise, site), weight);
}

AttentionDropout attention_dropout(double rate, const Tensor& noise, const Tensor& positions,
                                   int64_t heads, std::string_view site) {
  if (rate == 0 || !noise) return {};
  return {rate, cast(bits_for(noise, heads, site), DType::i32), positions};
}

Tensor uniform_noise(const Tensor& noise, int64_t width, std::string_view site) {
  return cast(bits_for(noise, width, site), DType::f32) * 0x1p-63;
}

}  // namespace proa
