#include "engine/ops/log_prob.h"

#include "engine/graph/sharding.h"
#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/matmul.h"
#include "engine/ops/movement.h"
#include "engine/ops/reduce.h"
#include "engine/ops/soft_cap.h"

namespace proa {
namespace {

Types log_prob_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType& hidden = inputs[0];
  const TensorType& weight = inputs[1];
  require_real("log_prob", "hidden", hidden, 2, 2);
  require_real("log_prob", "the weight", weight, 2, 2);
  require("log_prob", "the weight", weight, {weight.dtype, {weight.shape[0], hidden.shape[1]}});
  require("log_prob", "targets", inputs[2], {DType::i32, {hidden.shape[0]}});
  return {{hidden.dtype, {hidden.shape[0]}}};
}

// bool [tokens, classes]
Tensor is_target(const Tensors& inputs) {
  return equal(expand_dims(inputs[2], 1), iota(inputs[1].extent(0)));
}

Tensor all_logits(const Tensors& inputs, const Attributes& attributes) {
  return soft_cap(linear(inputs[0], inputs[1]), soft_cap_of(attributes));
}

Tensors log_prob_decomposition(const Tensors& inputs, const Attributes& attributes) {
  return {sum(where(is_target(inputs), log_softmax(all_logits(inputs, attributes)), 0), {1})};
}

Tensors log_prob_vjp(const Backward& b) {
  const Tensors results =
      emit(op::log_prob_grad, {b.inputs[0], b.inputs[1], b.inputs[2], b.cotangents[0]},
           Attributes(b.attributes).set(attr::weight_grad, b.needed[1]));
  return {results[1], b.needed[1] ? cast(results[2], b.inputs[1].dtype()) : Tensor()};
}

Types log_prob_grad_type(const Types& inputs, const Attributes& attributes) {
  Types types{inputs[3], inputs[0]};
  if (attributes[attr::weight_grad]) types.push_back({inputs[0].dtype, inputs[1].shape});
  return types;
}

Tensors log_prob_grad_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& hidden = inputs[0];
  const Tensor logits = all_logits(inputs, attributes);
  const Tensor d_capped = expand_dims(where(less(inputs[2], 0), 0, inputs[3]), 1) *
                          (cast(is_target(inputs), hidden.dtype()) - exp(log_softmax(logits)));
  const Tensor d_logits = through_soft_cap(d_capped, logits, soft_cap_of(attributes));
  Tensors results{log_prob_decomposition(inputs, attributes)[0], matmul(d_logits, inputs[1])};
  if (attributes[attr::weight_grad]) results.push_back(matmul(transpose(d_logits), hidden));
  return results;
}

// The targets are data, so this counts as many as may be labelled.
double log_prob_flops(const Types& inputs, const Attributes& attributes) {
  return 2.0 * most_labelled_of(inputs[0].shape[0], attributes) * inputs[1].elements();
}

double log_prob_grad_flops(const Types& inputs, const Attributes& attributes) {
  return (attributes[attr::weight_grad] ? 3 : 2) * log_prob_flops(inputs, attributes);
}

// These split by tokens. A sharded vocabulary needs communication; see distributed/algorithms.h.
Splits log_prob_splits(const Node& /*node*/) {
  return {{{0, kUnsharded, 0}, {0}}};
}

Splits log_prob_grad_splits(const Node& /*node*/) {
  return {{{0, kUnsharded, 0, 0}, {0, 0, kPartialSum}}};
}

}  // namespace

const Op op::log_prob{.name = "log_prob",
                      .infer = log_prob_type,
                      .vjp = log_prob_vjp,
                      .decompose = log_prob_decomposition,
                      .flops = log_prob_flops,
                      .narrow_inputs = 0b11,
                      .shard = log_prob_splits,
                      .is_storable = true};
const Op op::log_prob_grad{.name = "log_prob_grad",
                           .infer = log_prob_grad_type,
                           .decompose = log_prob_grad_decomposition,
                           .flops = log_prob_grad_flops,
                           .accumulated_output = 2,
                           .repeats = &op::log_prob,
                           .narrow_inputs = 0b11,
                           .narrow_outputs = 0b010,
                           .shard = log_prob_grad_splits,
                           .is_storable = true};

int64_t most_labelled_of(int64_t tokens, const Attributes& attributes) {
  const int64_t promised = attributes.value_or(attr::most_labelled, 0);
  return promised != 0 ? std::min(promised, tokens) : tokens;
}

Tensor linear_log_prob(const Tensor& hidden, const Tensor& weight, const Tensor& targets,
                       int64_t most_labelled, double cap) {
  Attributes attributes = with_soft_cap({}, cap);
  if (most_labelled > 0) attributes.set(attr::most_labelled, most_labelled);
  return emit(op::log_prob,
              {cast(hidden, promote(hidden.dtype(), weight.dtype())), weight, targets},
              attributes)[0];
}

}  // namespace proa
