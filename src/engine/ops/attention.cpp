#include "engine/ops/attention.h"

#include "engine/graph/sharding.h"
#include "engine/ops/attention_dropout.h"
#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/matmul.h"
#include "engine/ops/movement.h"
#include "engine/ops/numeric.h"
#include "engine/ops/reduce.h"
#include "engine/ops/soft_cap.h"

namespace proa {
namespace {

Types attention_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType& q = inputs[0];
  const TensorType& v = inputs[2];
  require_real("attention", "q", q, 3, 3);
  require_real("attention", "v", v, 3, 3);
  require("attention", "k", inputs[1], {q.dtype, {v.shape[0], v.shape[1], q.shape[2]}});
  require("attention", "v", v, {q.dtype, v.shape});
  require("attention", "the mask", inputs[3], {DType::i32, {v.shape[0], 4}});
  if (v.shape[1] == 0 || q.shape[1] % v.shape[1] != 0) {
    throw InputError("attention: {} heads do not divide into {} groups", q.shape[1], v.shape[1]);
  }
  return {{q.dtype, {q.shape[0], q.shape[1], v.shape[2]}}, {q.dtype, {q.shape[1], q.shape[0]}}};
}

// [tokens, heads, size] -> [groups, heads in a group, tokens, size]
Tensor by_group(const Tensor& x, int64_t groups) {
  return reshape(permute(x, {1, 0, 2}), {groups, x.extent(1) / groups, x.extent(0), x.extent(2)});
}

Tensor by_token(const Tensor& x) {
  return permute(reshape(x, {x.extent(0) * x.extent(1), x.extent(2), x.extent(3)}), {1, 0, 2});
}

// bool [queries, keys]
Tensor dense_mask(const Tensor& mask, int64_t queries) {
  const Tensor query = expand_dims(iota(queries), 1);
  const auto bound = [&](int64_t column) { return transpose(slice(mask, 1, column, column + 1)); };
  const auto within = [&](int64_t column) {
    return logical_and(logical_not(less(query, bound(column))), less(query, bound(column + 1)));
  };
  return logical_or(within(0), within(2));
}

// [heads, queries, keys]: 1 for each weight that dropout leaves, and 0 for the others.
Tensor dropout_factors(const Tensor& seeds, const Tensor& positions, double rate) {
  const auto low_bits = [](const Tensor& x) { return bitwise_and(x, int64_t{UINT32_MAX}); };
  Tensor hash = low_bits(expand_dims(transpose(cast(seeds, DType::i64)), 2) +
                         cast(positions, DType::i64) * int64_t{kDropoutFactors[0]});
  for (const int64_t factor : std::span(kDropoutFactors).subspan(1))
    hash = low_bits(bitwise_xor(hash, bitwise_right_shift(hash, 16)) * factor);
  return cast(logical_not(less(hash, int64_t{dropout_threshold(rate)})), DType::f32);
}

// Attention with the whole matrix of weights in hand.
struct DenseAttention {
  DenseAttention(const Tensors& inputs, const Attributes& attributes)
      : groups(inputs[1].extent(1)),
        q(by_group(inputs[0], groups)),
        k(by_group(inputs[1], groups)),
        v(by_group(inputs[2], groups)) {
    const Tensor visible = dense_mask(inputs[3], inputs[0].extent(0));
    capped = soft_cap(linear(q, k) * attributes[attr::scale], soft_cap_of(attributes));
    const Tensor scores = where(visible, capped, -1e30);
    const Tensor top = stop_gradient(max(scores, {-1}));
    weights = where(visible, exp(log_softmax(scores)), 0);
    log_sum = top + log(sum(exp(scores - expand_dims(top, -1)), {-1}));
    if (!attributes[attr::has_dropout]) return;
    const double rate = attributes[attr::dropout_rate];
    const Tensor stays = dropout_factors(inputs.end()[-2], inputs.back(), rate);
    factors = reshape(cast(stays, q.dtype()), weights.shape()) / (1 - rate);
  }

  Tensor dropped(const Tensor& x) const { return factors ? x * factors : x; }

  int64_t groups;
  Tensor q, k, v, capped, weights, log_sum, factors;
};

Tensors attention_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const DenseAttention dense(inputs, attributes);
  return {by_token(matmul(dense.dropped(dense.weights), dense.v)),
          reshape(dense.log_sum, {inputs[0].extent(1), inputs[0].extent(0)})};
}

Tensors attention_vjp(const Backward& b) {
  Tensors inputs = sublist(b.inputs, 0, 4);
  inputs.insert(inputs.end(), b.outputs.begin(), b.outputs.end());
  inputs.push_back(b.cotangents[0] ? b.cotangents[0] : zeros(b.outputs[0].type()));
  if (b.cotangents[1]) inputs.push_back(b.cotangents[1]);
  if (!b.attributes[attr::has_dropout]) return emit(op::attention_grad, inputs, b.attributes);
  if (!b.cotangents[1]) inputs.push_back(zeros(b.outputs[1].type()));
  return emit(op::dropout_attention_grad, joined_lists({inputs, sublist(b.inputs, 4)}),
              b.attributes);
}

Types attention_grad_type(const Types& inputs, const Attributes& /*attributes*/) {
  return {inputs[0], inputs[1], inputs[2]};
}

// This ignores the saved results, so that higher derivatives reach q, k and v by one path only.
// With attr::some_keys it needs them, since they come from attention to more keys than these.
Tensors attention_grad_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const double scale = attributes[attr::scale];
  DenseAttention dense(inputs, attributes);
  const Tensor d_result = by_group(inputs[6], dense.groups);
  const Tensor d_weights = dense.dropped(linear(d_result, dense.v));
  Tensor mean = sum(d_weights * dense.weights, {-1});
  if (attributes[attr::some_keys]) {
    const Tensor share = exp(dense.log_sum - reshape(inputs[5], mean.shape()));
    dense.weights = dense.weights * expand_dims(share, -1);
    mean = sum(d_result * by_group(inputs[4], dense.groups), {-1});
  }
  if (inputs.size() > 7) mean = mean - reshape(inputs[7], mean.shape());
  const Tensor d_capped = dense.weights * (d_weights - expand_dims(mean, -1));
  const Tensor d_scores = through_soft_cap(d_capped, dense.capped, soft_cap_of(attributes)) * scale;
  const auto over_queries = [](const Tensor& left, const Tensor& right) {
    return permute(sum(matmul(transpose(left), right), {1}), {1, 0, 2});
  };
  return {by_token(matmul(d_scores, dense.k)), over_queries(d_scores, dense.q),
          over_queries(dense.dropped(dense.weights), d_result)};
}

// The mask is data, so this takes it to be causal.
double attention_flops(const Types& inputs, const Attributes& attributes) {
  const Shape& q = inputs[0].shape;
  const Shape& v = inputs[2].shape;
  const auto at_most = [&](const AttributeKey<int64_t>& key, double limit) {
    const int64_t known = attributes.value_or(key, 0);
    return known != 0 ? std::min<double>(known, limit) : limit;
  };
  const double row = at_most(attr::typical_row, v[0]);
  const double reach = at_most(attr::reach, row);
  const double pairs = row > 0 ? q[0] * reach * (1 - 0.5 * reach / row) : 0;
  return 2 * pairs * q[1] * (q[2] + v[2]);
}

double attention_grad_flops(const Types& inputs, const Attributes& attributes) {
  return 2.5 * attention_flops(inputs, attributes);
}

// Attention splits by heads. A single group of keys serves all heads, so it is replicated.
Splits attention_splits(const Node& node) {
  const int64_t keys = node.inputs[1].extent(1) == 1 ? kUnsharded : 1;
  return {{{1, keys, keys, kUnsharded, 1, kUnsharded}, {1, 0}}};
}

Splits attention_grad_splits(const Node& node) {
  const bool shares_keys = node.inputs[1].extent(1) == 1;
  const int64_t keys = shares_keys ? kUnsharded : 1;
  const int64_t d_keys = shares_keys ? kPartialSum : 1;
  return {{{1, keys, keys, kUnsharded, 1, 0, 1, 0, 1, kUnsharded}, {1, d_keys, d_keys}}};
}

// The ops with dropout have names of their own, so that a device can lack kernels for them.
Op attention_op(std::string_view name) {
  return {.name = name,
          .infer = attention_type,
          .vjp = attention_vjp,
          .decompose = attention_decomposition,
          .flops = attention_flops,
          .narrow_inputs = 0b111,
          .narrow_outputs = 0b1,
          .shard = attention_splits,
          .is_storable = true};
}

Op attention_grad_op(std::string_view name) {
  return {.name = name,
          .infer = attention_grad_type,
          .decompose = attention_grad_decomposition,
          .flops = attention_grad_flops,
          .narrow_inputs = 0b1010111,
          .narrow_outputs = 0b111,
          .shard = attention_grad_splits,
          .is_storable = true};
}

}  // namespace

const Op op::attention = attention_op("attention");
const Op op::attention_grad = attention_grad_op("attention_grad");
const Op op::dropout_attention = attention_op("dropout_attention");
const Op op::dropout_attention_grad = attention_grad_op("dropout_attention_grad");

Attended attention_with_log_sum(const Tensor& q, const Tensor& k, const Tensor& v,
                                const Tensor& mask, double scale, const AttentionPattern& pattern) {
  return attention_with_log_sum(q, k, v, mask, scale, pattern, {});
}

Attended attention_with_log_sum(const Tensor& q, const Tensor& k, const Tensor& v,
                                const Tensor& mask, double scale, const AttentionPattern& pattern,
                                const AttentionDropout& dropout, double cap) {
  if (pattern.reach > 0 && q.extent(0) != k.extent(0)) {
    throw InputError("attention: a reach needs as many queries as keys, not {} and {}", q.extent(0),
                     k.extent(0));
  }
  Tensors inputs{q, k, v, mask};
  Attributes attributes{attr::scale(scale), attr::typical_row(pattern.typical_row),
                        attr::reach(pattern.reach)};
  if (dropout.rate > 0) {
    require("attention", "the seeds", dropout.seeds.type(),
            {DType::i32, {q.extent(0), q.extent(1)}});
    require("attention", "the positions", dropout.positions.type(), {DType::i32, {k.extent(0)}});
    inputs.insert(inputs.end(), {dropout.seeds, dropout.positions});
    attributes.set(attr::has_dropout, true).set(attr::dropout_rate, dropout.rate);
  }
  const Tensors results = emit(dropout.rate > 0 ? op::dropout_attention : op::attention, inputs,
                               with_soft_cap(attributes, cap));
  return {results[0], results[1]};
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                 double scale, const AttentionPattern& pattern) {
  return attention_with_log_sum(q, k, v, mask, scale, pattern).result;
}

}  // namespace proa
