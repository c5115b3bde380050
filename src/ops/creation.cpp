#include "ops/creation.h"

namespace proa {
namespace {

Types stated_type(const Types& /*inputs*/, const Attributes& attributes) {
  return {{attributes.dtype("dtype"), attributes.list("shape")}};
}

}  // namespace

const Op op::full{.name = "full", .infer = stated_type, .elementwise = true};
const Op op::iota{.name = "iota", .infer = stated_type};

Tensor full(const TensorType& type, const Scalar& value) {
  return emit(op::full, {},
              {{"dtype", type.dtype}, {"shape", type.shape}, {"value", value.value}})[0];
}

Tensor zeros(const TensorType& type) {
  return full(type, 0);
}

Tensor iota(int64_t count, DType dtype) {
  return emit(op::iota, {}, {{"dtype", dtype}, {"shape", Shape{count}}})[0];
}

}  // namespace proa
