#include "engine/ops/stepped_slice.h"

#include "engine/graph/sharding.h"
#include "engine/ops/creation.h"
#include "engine/ops/indexing.h"

namespace proa {
namespace {

Types stepped_slice_type(const Types& inputs, const Attributes& attributes) {
  TensorType type = inputs[0];
  int64_t& extent = type.shape.at(attributes[attr::axis]);
  const int64_t begin = attributes[attr::begin];
  const int64_t count = attributes[attr::count];
  const double last = begin + (count - 1.0) * attributes[attr::step];
  if (count > 0 && (begin < 0 || begin >= extent || last < 0 || last >= extent))
    throw InputError("slice: {} places from {} are outside {}", count, begin, to_string(type));
  if (extent > INT32_MAX)
    throw InputError("cannot index {} places; the limit is {}", extent, INT32_MAX);
  extent = count;
  return {type};
}

Tensors stepped_slice_decomposition(const Tensors& inputs, const Attributes& attributes) {
  Shape swap = identity_axes(inputs[0].rank());
  std::swap(swap[0], swap[attributes[attr::axis]]);
  const Tensor places =
      iota(attributes[attr::count], DType::i64) * attributes[attr::step] + attributes[attr::begin];
  return {permute(gather(permute(inputs[0], swap), cast(places, DType::i32)), swap)};
}

Splits stepped_slice_splits(const Node& node) {
  return axis_splits(node, node.attributes[attr::axis]);
}

}  // namespace

const Op op::stepped_slice{.name = "stepped_slice",
                           .infer = stepped_slice_type,
                           .decompose = stepped_slice_decomposition,
                           .is_composite = true,
                           .shard = stepped_slice_splits,
                           .is_storable = true};

Tensor stepped_slice(const Tensor& x, int64_t axis, int64_t begin, int64_t count, int64_t step) {
  return emit(op::stepped_slice, {x},
              {attr::axis(axis), attr::begin(begin), attr::count(count), attr::step(step)})[0];
}

}  // namespace proa
