#include "engine/ops/softmax.h"

#include "engine/graph/sharding.h"
#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"

namespace proa {
namespace {

Tensor sum_keeping(const Tensor& x, int64_t axis) {
  return expand_dims(sum(x, {axis}), axis);
}

Tensors softmax_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const int64_t axis = attributes[attr::axis];
  const Tensor shifted = inputs[0] - expand_dims(stop_gradient(max(inputs[0], {axis})), axis);
  const Tensor weights = exp(shifted);
  const Tensor total = sum_keeping(weights, axis);
  return {attributes[attr::logarithmic] ? shifted - log(total) : weights / total};
}

Tensors softmax_vjp(const Backward& b) {
  const int64_t axis = b.attributes[attr::axis];
  const Tensor& y = b.outputs[0];
  const Tensor& g = b.cotangents[0];
  if (b.attributes[attr::logarithmic]) return {g - exp(y) * sum_keeping(g, axis)};
  return {y * (g - sum_keeping(g * y, axis))};
}

Splits softmax_splits(const Node& node) {
  return axis_splits(node, node.attributes[attr::axis]);
}

}  // namespace

const Op op::softmax{.name = "softmax",
                     .infer = pointwise::like_last,
                     .vjp = softmax_vjp,
                     .decompose = softmax_decomposition,
                     .is_composite = true,
                     .shard = softmax_splits,
                     .is_storable = true};

Tensor softmax(const Tensor& x, int64_t axis, bool logarithmic) {
  axis = normalize_axis("softmax", axis, x.shape());
  const DType dtype = promote(pointwise::require_ordered("softmax", x.dtype()), Kind::real);
  if (x.extent(axis) == 0) return x;
  const Tensor wide = cast(x, promote(dtype, DType::f32));
  return cast(emit(op::softmax, {wide}, {attr::axis(axis), attr::logarithmic(logarithmic)})[0],
              dtype);
}

}  // namespace proa
