#include "engine/autodiff/delta_rule.h"

#include "engine/autodiff/grad.h"
#include "engine/graph/sharding.h"
#include "engine/ops/checks.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

constexpr double kNever = -1e30;  // As a log of decay.

// The inverse of 1 + the part of `a` below its diagonal. Inverted diagonal blocks are joined in
// pairs; a power series would take as many products, but its terms grow huge and cancel.
Tensor unit_lower_inverse(const Tensor& a) {
  const int64_t size = a.extent(-1);
  const auto corners = [&](int64_t block) {
    const Tensor column = floor_divide(iota(size), block);
    const Tensor row = expand_dims(column, 1);
    return a * cast(logical_and(equal(remainder(row, 2), 1), equal(column, row - 1)), a.dtype());
  };
  Tensor inverse = cast(equal(expand_dims(iota(size), 1), iota(size)), a.dtype()) - corners(1);
  for (int64_t block = 2; block < size; block *= 2) {
    inverse = inverse - exact_matmul(inverse, exact_matmul(corners(block), inverse));
  }
  return inverse;
}

// [tokens, heads, size] -> [chunks, heads, chunk, size], padded with zeros.
Tensor in_chunks(const Tensor& x, int64_t chunk) {
  const int64_t padding = round_up(x.extent(0), chunk) - x.extent(0);
  const Tensor padded =
      padding == 0 ? x : concat({x, zeros({x.dtype(), {padding, x.extent(1), x.extent(2)}})}, 0);
  return permute(reshape(padded, {-1, chunk, x.extent(1), x.extent(2)}), {0, 2, 1, 3});
}

// [chunks, 1, chunk, 1]. Padding continues the last row.
Tensor positions_in_chunks(const Tensor& positions, int64_t chunk) {
  const int64_t tokens = positions.extent(0);
  const Tensor further =
      slice(positions, 0, tokens - 1, tokens) + 1 + iota(round_up(tokens, chunk) - tokens);
  return reshape(concat({positions, further}, 0), {-1, 1, chunk, 1});
}

Tensors each_chunk(const Tensor& x) {
  return split(x, 0, Shape(x.extent(0), 1));
}

Tensors delta_rule_decomposition(const Tensors& operands, const Attributes& attributes) {
  const DeltaRuleInputs inputs{operands[0], operands[1], operands[2], operands[3],
                               operands[4], operands[5], operands[6]};
  const int64_t tokens = inputs.q.extent(0);
  const int64_t chunk = std::min(attributes[attr::count], tokens);
  const Tensor q = in_chunks(inputs.q, chunk);
  const Tensor k = in_chunks(inputs.k, chunk);
  const Tensor strength = in_chunks(expand_dims(inputs.strength, 2), chunk);
  const Tensor log_decay = in_chunks(expand_dims(inputs.log_decay, 2), chunk);
  const Tensor positions = positions_in_chunks(inputs.positions, chunk);

  // What is left, at each token, of the chunk's first state and of each earlier token's write.
  const Tensor place = expand_dims(iota(chunk), 1);
  const Tensor distance = place - iota(chunk);
  const Tensor is_unseen = logical_or(less(distance, 0), less(positions, distance));
  const Tensor total = expand_dims(sum(where(is_unseen, 0, transpose(log_decay)), {3}), 3);
  const Tensor of_state = exp(where(less(place, positions), total, kNever));
  const Tensor of_write = exp(where(is_unseen, kNever, total - transpose(total)));

  // A chunk writes `wanted - recalled S`, where S is its first state.
  const Tensor solve = unit_lower_inverse(exact_linear(k * strength, k) * of_write);
  const Tensors wanted = each_chunk(matmul(solve, in_chunks(inputs.v, chunk) * strength));
  const Tensors recalled = each_chunk(matmul(solve, k * (strength * of_state)));
  const Tensors kept = each_chunk(slice(of_state, 2, chunk - 1, chunk));
  const Tensors keys = each_chunk(k * transpose(slice(of_write, 2, chunk - 1, chunk)));

  Tensors states{expand_dims(inputs.state, 0)};
  Tensors writes;
  for (size_t i = 0; i < wanted.size(); ++i) {
    writes.push_back(wanted[i] - exact_matmul(recalled[i], states[i]));
    states.push_back(states[i] * kept[i] + exact_matmul(transpose(keys[i]), writes[i]));
  }
  const Tensor last = reshape(states.back(), inputs.state.shape());
  states.pop_back();
  const Tensor written = concat(writes, 0);
  const Tensor values =
      matmul(q * of_state, concat(states, 0)) + matmul(linear(q, k) * of_write, written);
  const auto by_token = [&](const Tensor& x) {
    return slice(reshape(permute(x, {0, 2, 1, 3}), {-1, x.extent(1), x.extent(3)}), 0, 0, tokens);
  };
  return {by_token(values), last, by_token(written)};
}

Types delta_rule_type(const Types& inputs, const Attributes& attributes) {
  const TensorType& state = inputs.at(6);
  const TensorType& q = inputs[0];
  require_real("delta_rule", "q", q, 3, 3);
  require_real("delta_rule", "v", inputs[2], 3, 3);
  const int64_t tokens = q.shape[0];
  const int64_t heads = q.shape[1];
  const int64_t value_size = inputs[2].shape[2];
  if (tokens == 0 || attributes[attr::count] < 1)
    throw InputError("delta_rule: a chunk needs at least one token");
  require("delta_rule", "k", inputs[1], q);
  require("delta_rule", "v", inputs[2], {q.dtype, {tokens, heads, value_size}});
  require("delta_rule", "the decay", inputs[3], {q.dtype, {tokens, heads}});
  require("delta_rule", "the strength", inputs[4], inputs[3]);
  require("delta_rule", "the positions", inputs[5], {DType::i32, {tokens}});
  require("delta_rule", "the state", state, {q.dtype, {heads, q.shape[2], value_size}});
  return {inputs[2], state, inputs[2]};
}

constexpr size_t kPositionsOperand = 5;

// The first seven operands, but for the positions.
template <class List>
List real_operands(List operands) {
  operands.resize(7);
  operands.erase(operands.begin() + kPositionsOperand);
  return operands;
}

Types delta_rule_grad_type(const Types& inputs, const Attributes& attributes) {
  const Types results = delta_rule_type(inputs, attributes);
  require("delta_rule", "the writes", inputs.at(7), results[2]);
  require("delta_rule", "a cotangent", inputs.at(8), results[0]);
  if (inputs.size() > 9) require("delta_rule", "a cotangent", inputs[9], results[1]);
  return real_operands(inputs);
}

Tensors delta_rule_vjp(const Backward& b) {
  Tensors inputs = b.inputs;
  inputs.push_back(b.outputs[2]);
  inputs.push_back(b.cotangents[0] ? b.cotangents[0] : zeros(b.outputs[0].type()));
  if (b.cotangents[1]) inputs.push_back(b.cotangents[1]);
  Tensors found = emit(op::delta_rule_grad, inputs, b.attributes);
  found.insert(found.begin() + kPositionsOperand, Tensor());
  return found;
}

// This repeats the forward ops, which the compiler then shares with the forward pass.
Tensors delta_rule_grad_decomposition(const Tensors& inputs, const Attributes& attributes) {
  // Fresh nodes keep the operands independent, even if one was computed from another.
  Tensors operands = sublist(inputs, 0, 7);
  for (Tensor& operand : operands) operand = copy(operand);
  const Tensors cotangents = sublist(inputs, 8);
  return vjp(sublist(delta_rule_decomposition(operands, attributes), 0, cotangents.size()),
             cotangents, real_operands(operands));
}

// A pass over the state takes four multiplications or multiply-adds for each element and token.
template <int Passes>
double delta_rule_flops(const Types& inputs, const Attributes& /*attributes*/) {
  return 8.0 * Passes * inputs[0].elements() * inputs[2].shape[2];
}

// Both ops split by heads.
Splits delta_rule_splits(const Node& /*node*/) {
  return {{{1, 1, 1, 1, 1, kUnsharded, 0}, {1, 0, 1}}};
}

Splits delta_rule_grad_splits(const Node& /*node*/) {
  return {{{1, 1, 1, 1, 1, kUnsharded, 0, 1, 1, 0}, {1, 1, 1, 1, 1, 0}}};
}

}  // namespace

const Op op::delta_rule{.name = "delta_rule",
                        .infer = delta_rule_type,
                        .vjp = delta_rule_vjp,
                        .decompose = delta_rule_decomposition,
                        .is_composite = true,
                        .flops = delta_rule_flops<1>,
                        .shard = delta_rule_splits,
                        .is_storable = true};

const Op op::delta_rule_grad{.name = "delta_rule_grad",
                             .infer = delta_rule_grad_type,
                             .decompose = delta_rule_grad_decomposition,
                             .is_composite = true,
                             .flops = delta_rule_flops<3>,
                             .shard = delta_rule_grad_splits,
                             .is_storable = true};

DeltaRuleResult gated_delta_rule(const DeltaRuleInputs& inputs, int64_t chunk) {
  const auto& [q, k, v, log_decay, strength, positions, state] = inputs;
  const Tensors results =
      emit(op::delta_rule, {q, k, v, log_decay, strength, positions, state}, {attr::count(chunk)});
  return {results[0], results[1]};
}

}  // namespace proa
