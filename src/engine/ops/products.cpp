#include "engine/ops/products.h"

#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"

namespace proa {
namespace {

Types reduced_product_type(const Types& inputs, const Attributes& attributes) {
  TensorType type = inputs[0];
  type.shape.erase(type.shape.begin() + normalize_axis("prod", attributes[attr::axis], type.shape));
  return {type};
}

Tensor after_ones(const Tensor& x, int64_t axis, int64_t count) {
  TensorType ones = x.type();
  ones.shape[axis] = count;
  return count == 0 ? x : concat({full(ones, 1), x}, axis);
}

Tensors product_by_halves(const Tensors& inputs, const Attributes& attributes) {
  const int64_t axis = attributes[attr::axis];
  Tensor rest = inputs[0];
  while (rest.extent(axis) != 1) {
    const int64_t half = std::max<int64_t>(ceil_div(rest.extent(axis), 2), 1);
    const Tensors halves =
        split(after_ones(rest, axis, 2 * half - rest.extent(axis)), axis, {half, half});
    rest = halves[0] * halves[1];
  }
  return {reshape(rest, reduced_product_type({rest.type()}, attributes)[0].shape)};
}

Tensors running_product_by_doubling(const Tensors& inputs, const Attributes& /*attributes*/) {
  Tensor products = inputs[0];
  const int64_t axis = products.rank() - 1;
  const int64_t extent = products.extent(axis);
  for (int64_t span = 1; span < extent; span *= 2)
    products = products * after_ones(slice(products, axis, 0, extent - span), axis, span);
  return {products};
}

}  // namespace

const Op op::product{.name = "product",
                     .infer = reduced_product_type,
                     .decompose = product_by_halves,
                     .is_composite = true,
                     .is_storable = true};
const Op op::running_product{.name = "running_product",
                             .infer = pointwise::like_last,
                             .decompose = running_product_by_doubling,
                             .is_composite = true,
                             .is_storable = true};

Tensor product_along(const Tensor& x, int64_t axis) {
  return emit(op::product, {x}, {attr::axis(normalize_axis("prod", axis, x.shape()))})[0];
}

Tensor running_product(const Tensor& x) {
  return emit(op::running_product, {x})[0];
}

}  // namespace proa
