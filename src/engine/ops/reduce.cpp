#include "engine/ops/reduce.h"

#include <algorithm>

#include "engine/graph/sharding.h"
#include "engine/ops/creation.h"
#include "engine/ops/extremes.h"
#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/softmax.h"

namespace proa {
namespace {

Types without_axis(const Types& inputs, const Attributes& attributes) {
  TensorType type = inputs[0];
  type.shape.erase(type.shape.begin() + attributes[attr::axis]);
  return {type};
}

Types max_type(const Types& inputs, const Attributes& attributes) {
  if (inputs[0].shape[attributes[attr::axis]] == 0) {
    throw InputError("an empty axis of {} has no largest or smallest element",
                     to_string(inputs[0].shape));
  }
  return without_axis(inputs, attributes);
}

Types argmax_type(const Types& inputs, const Attributes& attributes) {
  return {{DType::i64, max_type(inputs, attributes)[0].shape}};
}

// Turns the order of numbers around, without overflow.
Tensor reversed(const Tensor& x) {
  if (x.dtype() == DType::boolean) return logical_not(x);
  return kind_of(x.dtype()) == Kind::real ? -x : bitwise_xor(x, x.dtype() == DType::u8 ? 255 : -1);
}

Tensors min_decomposition(const Tensors& inputs, const Attributes& attributes) {
  return {reversed(max(reversed(inputs[0]), {attributes[attr::axis]}))};
}

Tensors argmax_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const Tensor x = attributes[attr::smallest] ? reversed(inputs[0]) : inputs[0];
  const Tensor is_top = where(equal(x, x), equal(x, expand_dims(max(x, {-1}), -1)), true);
  return {smallest_along(where(is_top, iota(x.extent(-1), DType::i64), x.extent(-1)), {-1})};
}

Tensors sum_vjp(const Backward& b) {
  const int64_t axis = b.attributes[attr::axis];
  return {broadcast_to(expand_dims(b.cotangents[0], axis), b.inputs[0].shape())};
}

// Tied extremes share the cotangent.
Tensors max_vjp(const Backward& b) {
  const int64_t axis = b.attributes[attr::axis];
  const Tensor& x = b.inputs[0];
  const Tensor is_top = cast(equal(x, expand_dims(b.outputs[0], axis)), x.dtype());
  return {is_top * expand_dims(b.cotangents[0] / sum(is_top, {axis}), axis)};
}

// Innermost first: that axis is contiguous, and a long sum becomes a sum of short ones.
Tensor reduce(const Op& op, Tensor x, Shape axes) {
  for (int64_t& axis : axes) axis = normalize_axis(op.name, axis, x.shape());
  std::ranges::sort(axes, std::greater());
  if (std::ranges::adjacent_find(axes) != axes.end()) {
    throw InputError("{}: the axes {} name one twice", op.name, to_string(axes));
  }
  for (const int64_t axis : axes) x = emit(op, {x}, {attr::axis(axis)})[0];
  return x;
}

// Any reduction splits along the axes that it keeps.
Splits kept_axis_splits(const Node& node) {
  Splits splits;
  for (int64_t axis = 0; axis < result_rank(node); ++axis)
    splits.push_back({{axis < node.attributes[attr::axis] ? axis : axis + 1}, {axis}});
  return splits;
}

Splits sum_splits(const Node& node) {
  return joined_splits(kept_axis_splits(node), {{{node.attributes[attr::axis]}, {kPartialSum}},
                                                uniform_split(node, kPartialSum)});
}

}  // namespace

const Op op::sum{
    .name = "sum", .infer = without_axis, .vjp = sum_vjp, .shard = sum_splits, .is_storable = true};
const Op op::max{.name = "max",
                 .infer = max_type,
                 .vjp = max_vjp,
                 .shard = kept_axis_splits,
                 .is_storable = true};
const Op op::min{.name = "min",
                 .infer = max_type,
                 .vjp = max_vjp,
                 .decompose = min_decomposition,
                 .is_composite = true,
                 .shard = kept_axis_splits,
                 .is_storable = true};
const Op op::argmax{.name = "argmax",
                    .infer = argmax_type,
                    .decompose = argmax_decomposition,
                    .is_composite = true,
                    .shard = kept_axis_splits,
                    .is_storable = true};

Tensor sum(const Tensor& x, const Shape& axes) {
  if (kind_of(x.dtype()) < Kind::real) return reduce(op::sum, cast(x, DType::i64), axes);
  return cast(reduce(op::sum, cast(x, promote(x.dtype(), DType::f32)), axes), x.dtype());
}

Tensor max(const Tensor& x, const Shape& axes) {
  pointwise::require_ordered("max", x.dtype());
  return reduce(op::max, x, axes);
}

Tensor smallest_along(const Tensor& x, const Shape& axes) {
  pointwise::require_ordered("min", x.dtype());
  return reduce(op::min, x, axes);
}

Tensor place_in_rows(const Tensor& x, bool of_smallest) {
  pointwise::require_ordered(of_smallest ? "argmin" : "argmax", x.dtype());
  return emit(op::argmax, {x}, {attr::axis(x.rank() - 1), attr::smallest(of_smallest)})[0];
}

Tensor mean(const Tensor& x, const Shape& axes) {
  int64_t count = 1;
  for (const int64_t axis : axes) count *= x.extent(axis);
  if (kind_of(x.dtype()) != Kind::real) return sum(x, axes) / count;
  return cast(sum(cast(x, promote(x.dtype(), DType::f32)), axes) / count, x.dtype());
}

Tensor sum(const Tensor& x) {
  return sum(x, identity_axes(x.rank()));
}

Tensor log_softmax(const Tensor& x) {
  return softmax(x, -1, true);
}

}  // namespace proa
