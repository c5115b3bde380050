#include "engine/ops/gather_columns.h"

#include "engine/graph/sharding.h"
#include "engine/ops/creation.h"
#include "engine/ops/indexing.h"

namespace proa {
namespace {

Types gather_columns_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType& table = inputs[0];
  const TensorType& places = inputs[1];
  if (table.shape.size() != 2 || places.shape.size() != 2 || places.shape[0] != table.shape[0] ||
      places.dtype != DType::i64)
    throw InputError("gather_columns: {} are not places in {}", to_string(places),
                     to_string(table));
  if (table.elements() > INT32_MAX)
    throw InputError("cannot index {} places; the limit is {}", table.elements(), INT32_MAX);
  return {{table.dtype, places.shape}};
}

Tensors gather_columns_decomposition(const Tensors& inputs, const Attributes& /*attributes*/) {
  const Tensor& table = inputs[0];
  const int64_t width = table.extent(1);
  const Tensor columns = where(less(inputs[1], 0), inputs[1] + width, inputs[1]);
  const Tensor starts = expand_dims(iota(table.extent(0), DType::i64) * width, 1);
  const Tensor flat =
      where(logical_and(less(-1, columns), less(columns, width)), starts + columns, -1);
  return {reshape(gather(reshape(table, {table.type().elements()}),
                         reshape(cast(flat, DType::i32), {flat.type().elements()})),
                  flat.shape())};
}

Splits gather_columns_splits(const Node& node) {
  return {uniform_split(node, 0)};
}

}  // namespace

const Op op::gather_columns{.name = "gather_columns",
                            .infer = gather_columns_type,
                            .decompose = gather_columns_decomposition,
                            .is_composite = true,
                            .shard = gather_columns_splits,
                            .is_storable = true};

Tensor gather_columns(const Tensor& table, const Tensor& places) {
  return emit(op::gather_columns, {table, places})[0];
}

}  // namespace proa
