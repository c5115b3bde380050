#include "engine/ops/dropout.h"

#include <bit>

#include "engine/graph/sharding.h"
#include "engine/ops/attention_dropout.h"
#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/matmul.h"
#include "engine/ops/movement.h"

namespace proa {
namespace {

constexpr size_t kMaskOperands = 3;

// Emits one of these ops with the same mask as in `b`.
Tensor with_same_mask(const Op& op, const Backward& b, const Tensors& operands) {
  return emit(op, joined_lists({sublist(b.inputs, 0, kMaskOperands), operands}), b.attributes)[0];
}

Tensor dropped(const Tensor& x, const Tensors& inputs, const Attributes& attributes) {
  const double rate = attributes[attr::dropout_rate];
  const Tensor hash = inputs[0] * inputs[2] + inputs[1];
  return where(less(hash, lowest_kept_hash(rate)), 0, x * dropout_gain(rate));
}

// Returns the type of x, as its keys and operand 3 give it.
TensorType masked_type(const Types& inputs) {
  require_real("dropout", "an operand", inputs.at(3), 2, 2);
  const int64_t rows = inputs[3].shape[0];
  require("dropout", "the factors", inputs[0], {DType::i32, {rows, 1}});
  require("dropout", "the offsets", inputs[1], inputs[0]);
  require("dropout", "the columns' keys", inputs[2], {DType::i32, {inputs[2].elements()}});
  return {inputs[3].dtype, {rows, inputs[2].elements()}};
}

TensorType weight_type(const TensorType& x, int64_t outputs) {
  return {x.dtype, {outputs, x.shape[1]}};
}

Types dropout_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType x = masked_type(inputs);
  require("dropout", "x", inputs[3], x);
  return {x};
}

Types dropout_linear_type(const Types& inputs, const Attributes& attributes) {
  const TensorType x = dropout_type(inputs, attributes)[0];
  require_real("dropout", "the weight", inputs.at(4), 2, 2);
  require("dropout", "the weight", inputs[4], weight_type(x, inputs[4].shape[0]));
  return {{x.dtype, {x.shape[0], inputs[4].shape[0]}}};
}

Types dropout_input_grad_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType x = masked_type(inputs);
  require("dropout", "the weight", inputs.at(4), weight_type(x, inputs[3].shape[1]));
  return {x};
}

Types dropout_weight_grad_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType x = masked_type(inputs);
  require("dropout", "x", inputs.at(4), x);
  return {weight_type(x, inputs[3].shape[1])};
}

Tensors dropout_vjp(const Backward& b) {
  return {{}, {}, {}, with_same_mask(op::dropout, b, b.cotangents)};
}

Tensors dropout_linear_vjp(const Backward& b) {
  return {{},
          {},
          {},
          with_same_mask(op::dropout_linear_input_grad, b, {b.cotangents[0], b.inputs[4]}),
          with_same_mask(op::dropout_linear_weight_grad, b, {b.cotangents[0], b.inputs[3]})};
}

Tensors dropout_decomposition(const Tensors& inputs, const Attributes& attributes) {
  return {dropped(inputs[3], inputs, attributes)};
}

Tensors dropout_linear_decomposition(const Tensors& inputs, const Attributes& attributes) {
  return {linear(dropped(inputs[3], inputs, attributes), inputs[4])};
}

Tensors dropout_input_grad_decomposition(const Tensors& inputs, const Attributes& attributes) {
  return {dropped(matmul(inputs[3], inputs[4]), inputs, attributes)};
}

Tensors dropout_weight_grad_decomposition(const Tensors& inputs, const Attributes& attributes) {
  return {matmul(transpose(inputs[3]), dropped(inputs[4], inputs, attributes))};
}

double dropout_linear_flops(const Types& inputs, const Attributes& /*attributes*/) {
  return 2.0 * inputs[3].elements() * inputs[4].shape[0];
}

double dropout_grad_flops(const Types& inputs, const Attributes& /*attributes*/) {
  return 2.0 * inputs[3].elements() * inputs[4].shape[1];
}

// Each op splits by the rows of x or by its columns. The products also split by the weight's rows,
// and the backward ones are linear in the cotangent.
Splits dropout_splits(const Node& /*node*/) {
  return {{{0, 0, kUnsharded, 0}, {0}}, {{kUnsharded, kUnsharded, 0, 1}, {1}}};
}

Splits dropout_linear_splits(const Node& /*node*/) {
  return {{{0, 0, kUnsharded, 0, kUnsharded}, {0}},
          {{kUnsharded, kUnsharded, 0, 1, 1}, {kPartialSum}},
          {{kUnsharded, kUnsharded, kUnsharded, kUnsharded, 0}, {1}}};
}

Splits dropout_input_grad_splits(const Node& /*node*/) {
  return {{{0, 0, kUnsharded, 0, kUnsharded}, {0}},
          {{kUnsharded, kUnsharded, 0, kUnsharded, 1}, {1}},
          {{kUnsharded, kUnsharded, kUnsharded, 1, 0}, {kPartialSum}},
          {{kUnsharded, kUnsharded, kUnsharded, kPartialSum, kUnsharded}, {kPartialSum}}};
}

Splits dropout_weight_grad_splits(const Node& /*node*/) {
  return {{{0, 0, kUnsharded, 0, 0}, {kPartialSum}},
          {{kUnsharded, kUnsharded, 0, kUnsharded, 1}, {1}},
          {{kUnsharded, kUnsharded, kUnsharded, 1, kUnsharded}, {0}},
          {{kUnsharded, kUnsharded, kUnsharded, kPartialSum, kUnsharded}, {kPartialSum}}};
}

constexpr uint32_t kOperandsAfterKeys = 0b11 << kMaskOperands;

}  // namespace

const Op op::dropout{.name = "dropout",
                     .infer = dropout_type,
                     .vjp = dropout_vjp,
                     .decompose = dropout_decomposition,
                     .is_composite = true,
                     .accumulated_output = 0,
                     .shard = dropout_splits,
                     .is_storable = true};

const Op op::dropout_linear{.name = "dropout_linear",
                            .infer = dropout_linear_type,
                            .vjp = dropout_linear_vjp,
                            .decompose = dropout_linear_decomposition,
                            .is_composite = true,
                            .flops = dropout_linear_flops,
                            .narrow_inputs = kOperandsAfterKeys,
                            .shard = dropout_linear_splits,
                            .is_storable = true};

const Op op::dropout_linear_input_grad{.name = "dropout_linear_input_grad",
                                       .infer = dropout_input_grad_type,
                                       .decompose = dropout_input_grad_decomposition,
                                       .is_composite = true,
                                       .flops = dropout_grad_flops,
                                       .accumulated_output = 0,
                                       .narrow_inputs = kOperandsAfterKeys,
                                       .shard = dropout_input_grad_splits,
                                       .is_storable = true};

const Op op::dropout_linear_weight_grad{.name = "dropout_linear_weight_grad",
                                        .infer = dropout_weight_grad_type,
                                        .decompose = dropout_weight_grad_decomposition,
                                        .is_composite = true,
                                        .flops = dropout_grad_flops,
                                        .accumulated_output = 0,
                                        .narrow_inputs = kOperandsAfterKeys,
                                        .shard = dropout_weight_grad_splits,
                                        .is_storable = true};

Tensor dropout_column_keys(int64_t columns) {
  const Tensor column = iota(columns, DType::i64);
  const auto span = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(columns)));
  return cast(random_bits(0, column) * span + column, DType::i32);
}

Tensor dropout(const Tensor& x, const DropoutMask& mask) {
  return emit(op::dropout, {mask.factors, mask.offsets, mask.column_keys, x},
              {attr::dropout_rate(mask.rate)})[0];
}

Tensor dropout_linear(const Tensor& x, const DropoutMask& mask, const Tensor& weight) {
  const DType dtype = promote(x.dtype(), weight.dtype());
  return emit(op::dropout_linear,
              {mask.factors, mask.offsets, mask.column_keys, cast(x, dtype), cast(weight, dtype)},
              {attr::dropout_rate(mask.rate)})[0];
}

}  // namespace proa
