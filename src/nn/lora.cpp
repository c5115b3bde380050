#include "nn/lora.h"

#include "engine/ops/ops.h"

namespace proa {

Tensor Lora::first() const {
  return initial_a == nullptr ? a->as_float() : concat({a->as_float(), initial_a->as_float()}, 0);
}

Tensor Lora::second() const {
  return initial_b == nullptr ? b->as_float() : concat({b->as_float(), -initial_b->as_float()}, 1);
}

Tensor Lora::offsets(int64_t rows) const {
  return cast(shares * rows + 0.5, DType::i32);
}

}  // namespace proa
