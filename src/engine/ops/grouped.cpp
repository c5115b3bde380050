#include "engine/ops/grouped.h"

#include <utility>

#include "engine/graph/sharding.h"
#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/indexing.h"
#include "engine/ops/matmul.h"
#include "engine/ops/movement.h"
#include "engine/ops/reduce.h"

namespace proa {
namespace {

Shape weight_shape(const Types& inputs, const Attributes& attributes) {
  if (attributes[attr::quant_format] == QuantFormat::none) return inputs[1].shape;
  return decoded_shape("grouped_matmul", inputs[1], inputs[3], attributes[attr::quant_format],
                       attributes[attr::block]);
}

Types grouped_matmul_type(const Types& inputs, const Attributes& attributes) {
  const TensorType& x = inputs[0];
  const Shape weights = weight_shape(inputs, attributes);
  const bool transposed = attributes[attr::weights_transposed];
  require_real("grouped_matmul", "x", x, 2, 2);
  if (weights.size() != 3 || weights[transposed ? 2 : 1] != x.shape[1]) {
    throw InputError("grouped_matmul: the rows of {} do not fit the{} weights {}", to_string(x),
                     transposed ? " transposed" : "", to_string(weights));
  }
  require("grouped_matmul", "the offsets", inputs[2], {DType::i32, {weights[0] + 1}});
  return {{x.dtype, {x.shape[0], weights[transposed ? 1 : 2]}}};
}

Tensors grouped_matmul_vjp(const Backward& b) {
  const Tensor& x = b.inputs[0];
  const Tensor& offsets = b.inputs[2];
  const Tensor& g = b.cotangents[0];
  const bool transposed = b.attributes[attr::weights_transposed];
  Tensors result(2);
  if (b.needed[0]) {
    Tensors inputs = b.inputs;
    inputs[0] = g;
    result[0] = emit(op::grouped_matmul, inputs,
                     Attributes(b.attributes).set(attr::weights_transposed, !transposed))[0];
  }
  if (b.needed[1]) {
    result[1] = cast(transposed ? grouped_outer(g, x, offsets) : grouped_outer(x, g, offsets),
                     b.inputs[1].dtype());
  }
  return result;
}

Tensors grouped_matmul_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  const bool transposed = attributes[attr::weights_transposed];
  if (const QuantFormat quant_format = attributes[attr::quant_format];
      quant_format != QuantFormat::none) {
    const Tensor weights =
        dequantize({inputs[1], inputs[3], quant_format, attributes[attr::block]});
    return {grouped_matmul(x, weights, inputs[2], transposed)};
  }
  const Tensor own = gather(inputs[1], group_of_each_row(inputs[2], x.extent(0)));
  const Tensor y = (transposed ? linear : matmul)(expand_dims(x, 1), own);
  return {reshape(y, {x.extent(0), y.extent(2)})};
}

double grouped_matmul_flops(const Types& inputs, const Attributes& attributes) {
  const Shape weights = weight_shape(inputs, attributes);
  return 2.0 * inputs[0].shape[0] * weights[1] * weights[2];
}

Types grouped_outer_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType& a = inputs[0];
  const TensorType& b = inputs[1];
  require_real("grouped_outer", "a", a, 2, 2);
  require_real("grouped_outer", "b", b, 2, 2);
  require("grouped_outer", "b", b, {a.dtype, {a.shape[0], b.shape[1]}});
  require("grouped_outer", "the offsets", inputs[2], {DType::i32, {inputs[2].elements()}});
  return {{a.dtype, {inputs[2].elements() - 1, a.shape[1], b.shape[1]}}};
}

Tensors grouped_outer_vjp(const Backward& b) {
  return {grouped_matmul(b.inputs[1], b.cotangents[0], b.inputs[2], true),
          grouped_matmul(b.inputs[0], b.cotangents[0], b.inputs[2], false)};
}

Tensors grouped_outer_decomposition(const Tensors& inputs, const Attributes& /*attributes*/) {
  const Tensor& offsets = inputs[2];
  return {scatter_add(expand_dims(inputs[0], 2) * expand_dims(inputs[1], 1),
                      group_of_each_row(offsets, inputs[0].extent(0)), offsets.extent(0) - 1)};
}

double grouped_outer_flops(const Types& inputs, const Attributes& /*attributes*/) {
  return 2.0 * inputs[0].elements() * inputs[1].shape[1];
}

Attributes settings(bool transposed, QuantFormat quant_format, int64_t block) {
  return {attr::weights_transposed(transposed), attr::quant_format(quant_format),
          attr::block(block)};
}

Attributes with_exactness(Attributes attributes, bool exact) {
  if (exact) attributes.set(attr::exact, true);
  return attributes;
}

Tensor at_least_float(const Tensor& x) {
  return cast(x, promote(x.dtype(), DType::f32));
}

// When the rows are sharded, the partitioner also moves the offsets.
Splits grouped_matmul_splits(const Node& node) {
  const int64_t in = node.attributes[attr::weights_transposed] ? 2 : 1;
  const int64_t out = 3 - in;
  Splits splits{{{0, kUnsharded, kUnsharded, kUnsharded}, {0}},
                {{kPartialSum, kUnsharded, kUnsharded, kUnsharded}, {kPartialSum}},
                {{kUnsharded, out, kUnsharded, out}, {1}},
                {{1, in, kUnsharded, in}, {kPartialSum}}};
  // A quantized weight whose last block is short cannot be split along its last axis.
  const int64_t block = node.attributes[attr::block];
  const int64_t columns = in == 2 ? node.inputs[0].extent(1) : node.types[0].shape[1];
  if (block > 0 && columns % block != 0)
    std::erase_if(splits, [](const Split& split) { return split.inputs[1] == 2; });
  return splits;
}

Splits grouped_outer_splits(const Node& /*node*/) {
  return {{{1, kUnsharded, kUnsharded}, {1}},
          {{kUnsharded, 1, kUnsharded}, {2}},
          {{0, 0, kUnsharded}, {kPartialSum}},
          {{kPartialSum, kUnsharded, kUnsharded}, {kPartialSum}},
          {{kUnsharded, kPartialSum, kUnsharded}, {kPartialSum}}};
}

// The kernels know only codes and scales. So x is put in the codes' order, and the blocks' offsets
// make a thin product with the sums of its blocks.
Tensor product_by_parts(Tensor x, Quantized weights, const Tensor& offsets, bool transposed) {
  if (!transposed) return grouped_matmul(x, dequantize(weights), offsets, false);
  const Tensor order = std::exchange(weights.order, {});
  const Tensor shifts = std::exchange(weights.offsets, {});
  x = at_least_float(x);
  if (order) x = transpose(gather(transpose(x), order));
  Tensor y = grouped_matmul(x, weights, offsets, true);
  if (!shifts) return y;
  const int64_t blocks = shifts.extent(-1);
  if (const int64_t lack = blocks * weights.block - x.extent(1); lack > 0)
    x = concat({x, zeros({x.dtype(), {x.extent(0), lack}})}, 1);
  const Tensor sums = sum(reshape(x, {x.extent(0), blocks, weights.block}), {2});
  return y + grouped_matmul(sums, shifts, offsets, true);
}

}  // namespace

const Op op::grouped_matmul{.name = "grouped_matmul",
                            .infer = grouped_matmul_type,
                            .vjp = grouped_matmul_vjp,
                            .decompose = grouped_matmul_decomposition,
                            .flops = grouped_matmul_flops,
                            .accumulated_output = 0,
                            .narrow_inputs = 0b11,
                            .narrow_outputs = 1,
                            .shard = grouped_matmul_splits,
                            .is_storable = true};
const Op op::grouped_outer{.name = "grouped_outer",
                           .infer = grouped_outer_type,
                           .vjp = grouped_outer_vjp,
                           .decompose = grouped_outer_decomposition,
                           .flops = grouped_outer_flops,
                           .accumulated_output = 0,
                           .narrow_inputs = 0b11,
                           .shard = grouped_outer_splits,
                           .is_storable = true};

Tensor grouped_matmul(const Tensor& x, const Tensor& weights, const Tensor& offsets,
                      bool transposed, bool exact) {
  require_real("grouped_matmul", "the weights", weights.type(), 3, 3);
  const Tensor rows = at_least_float(cast(x, promote(x.dtype(), weights.dtype())));
  return emit(op::grouped_matmul, {rows, weights, offsets},
              with_exactness(settings(transposed, QuantFormat::none, 0), exact))[0];
}

Tensor grouped_matmul(const Tensor& x, const Quantized& weights, const Tensor& offsets,
                      bool transposed) {
  if (weights.offsets || weights.order) return product_by_parts(x, weights, offsets, transposed);
  Attributes attributes = settings(transposed, weights.quant_format, weights.block);
  if (weights.rounds_inputs && transposed) attributes.set(attr::allow_int8, true);
  return emit(op::grouped_matmul, {at_least_float(x), weights.codes, offsets, weights.scales},
              attributes)[0];
}

Tensor grouped_outer(const Tensor& a, const Tensor& b, const Tensor& offsets, bool exact) {
  return emit(op::grouped_outer, {at_least_float(a), at_least_float(b), offsets},
              with_exactness({}, exact))[0];
}

Tensor group_of_each_row(const Tensor& offsets, int64_t rows) {
  const Tensor starts = slice(offsets, 0, 0, offsets.extent(0) - 1);
  return cast(sum(less(starts, expand_dims(iota(rows) + 1, 1)), {1}), DType::i32) - 1;
}

}  // namespace proa
