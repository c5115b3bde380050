// The array API's random numbers, from a counter-based generator whose key is a State.
#include "core/random.h"

#include <cmath>
#include <numbers>

#include "core/error.h"
#include "engine/graph/capture.h"
#include "engine/ops/complex.h"
#include "engine/ops/creation.h"
#include "engine/ops/pointwise.h"
#include "proa/array.h"
#include "proa/state.h"

namespace proa::random {
namespace {

Tensor key_tensor(uint64_t bits) {
  return tensor<int64_t>({static_cast<int64_t>(bits)}, {});
}

const State kKey(key_tensor(0));

// Outside a trace the key moves on without a program, during which another thread could draw too.
Tensor bits(const Shape& shape) {
  const Tensor now = kKey;
  kKey.assign(Trace::is_active() ? random_bits(now, 0)
                                 : key_tensor(random_bits(now.item<int64_t>(), 0)));
  return reshape(random_bits(random_bits(now, 1), iota(element_count(shape), DType::i64)), shape);
}

// Draws uniformly from [0, 1), with as many binary digits as the type has.
Tensor unit(const TensorType& type) {
  const DType dtype = type.dtype;
  const int digits = dtype == DType::f64   ? 53
                     : dtype == DType::f32 ? 24
                     : dtype == DType::f16 ? 11
                                           : 8;
  const Tensor whole = bitwise_and(bits(type.shape), (int64_t{1} << digits) - 1);
  return cast(whole, dtype) * std::ldexp(1.0, -digits);
}

}  // namespace

void seed(int64_t seed) {
  kKey.assign(key_tensor(seed));
}

Tensor uniform(const TensorType& type, double least, double bound) {
  pointwise::require_kind("uniform", type.dtype, Kind::real, Kind::real);
  return unit(type) * (bound - least) + least;
}

// This is the Box-Muller transform. A complex number's parts share its variance.
Tensor normal(const TensorType& type, double mean, double deviation) {
  pointwise::require_kind("normal", type.dtype, Kind::real, Kind::complex);
  const TensorType wide{promote(part_dtype(type.dtype), DType::f32), type.shape};
  const Tensor radius = sqrt(-log(1 - unit(wide))) * deviation;
  const Tensor turn = unit(wide) * (2 * std::numbers::pi);
  if (kind_of(type.dtype) == Kind::complex)
    return make_complex(radius * cos(turn), radius * sin(turn)) + mean;
  return cast(radius * cos(turn) * std::numbers::sqrt2 + mean, type.dtype);
}

Tensor integers(const Shape& shape, int64_t least, int64_t bound) {
  int64_t span = 0;
  if (__builtin_sub_overflow(bound, least, &span) || span <= 0)
    throw InputError("integers: cannot draw from {} up to {}", least, bound);
  return remainder(bits(shape), span) + least;
}

Tensor permutation(int64_t count) {
  return argsort(bits({count}), 0);
}

// The running sum is float64, so that each class of a large vocabulary keeps its own chance.
Tensor categorical(const Tensor& logits, std::optional<int64_t> count) {
  pointwise::require_ordered("categorical", logits.dtype());
  if (logits.rank() == 0 || logits.extent(-1) == 0 || count.value_or(0) < 0) {
    throw InputError("categorical: cannot draw {} from logits {}", count.value_or(1),
                     to_string(logits.shape()));
  }
  const int64_t classes = logits.extent(-1);
  const Tensor wide = cast(stop_gradient(logits), DType::f64);
  const Tensor totals = cumulative_sum(exp(wide - expand_dims(max(wide, {-1}), -1)), -1);
  TensorType draws = wide.type();
  draws.shape.back() = count.value_or(1);
  const Tensor chances = unit(draws) * slice(totals, -1, classes - 1, classes);
  // A row with NaN or no finite logit finds no class, and this look-up then fails.
  const Tensor drawn = take(iota(classes, DType::i64), searchsorted(totals, chances, true), 0);
  return count ? drawn : squeeze(drawn, {-1});
}

}  // namespace proa::random
