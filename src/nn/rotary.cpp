#include "nn/rotary.h"

#include "ops/ops.h"

namespace proa {

Rotary::Angles Rotary::at(const Tensor& positions) const {
  const Tensor angles =
      expand_dims(cast(positions, DType::f64), 1) * tensor(frequencies, {std::ssize(frequencies)});
  return {cast(cos(angles) * gain, DType::f32), cast(sin(angles) * gain, DType::f32)};
}

}  // namespace proa
