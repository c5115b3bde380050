// The public activations, linear layer, dropout and attention. They check a user's arguments, and
// call the layers and ops that the built-in models use.

#include <cmath>
#include <limits>

#include "core/error.h"
#include "engine/ops/ops.h"
#include "engine/ops/softmax.h"
#include "nn/layers.h"
#include "proa/array.h"
#include "proa/nn.h"

namespace proa::nn {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The mask of the engine's attention, for whole rows.
Tensor visibility(int64_t queries, int64_t keys, bool is_causal) {
  const Tensor none = zeros({DType::i32, {keys}});
  return stack({is_causal ? minimum(iota(keys), queries) : none, none + queries, none, none}, 1);
}

// The batch is folded into the heads.
Tensor fused_attention(const Tensor& q, const Tensor& k, const Tensor& v, bool is_causal,
                       double scale) {
  const auto by_token = [](const Tensor& x) {
    return reshape(permute(x, {2, 0, 1, 3}), {x.extent(2), x.extent(0) * x.extent(1), x.extent(3)});
  };
  const Tensor result = proa::attention(by_token(q), by_token(k), by_token(v),
                                        visibility(q.extent(2), k.extent(2), is_causal), scale);
  return permute(reshape(result, {q.extent(2), q.extent(0), q.extent(1), v.extent(3)}),
                 {1, 2, 0, 3});
}

}  // namespace

Tensor relu(const Tensor& x) {
  return activate(Activation::relu, x);
}

Tensor leaky_relu(const Tensor& x, double slope) {
  return where(less(0, x), x, x * slope);
}

Tensor silu(const Tensor& x) {
  return activate(Activation::silu, x);
}

Tensor gelu(const Tensor& x, bool by_tanh) {
  return activate(by_tanh ? Activation::gelu_tanh : Activation::gelu, x);
}

Tensor softplus(const Tensor& x) {
  return proa::softplus(x);
}

Tensor softmax(const Tensor& x, int64_t axis) {
  return proa::softmax(x, axis, false);
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  return proa::softmax(x, axis, true);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (weight.rank() != 2 || x.rank() == 0 || x.extent(-1) != weight.extent(1)) {
    throw InputError("linear: the input {} does not fit the weight {}, which is [out, in]",
                     to_string(x.shape()), to_string(weight.shape()));
  }
  const Tensor product = x.rank() == 1
                             ? matmul(weight, x)
                             : proa::linear(cast(x, promote(x.dtype(), Kind::real)), weight);
  return bias ? product + bias : product;
}

Tensor embedding(const Tensor& ids, const Tensor& table) {
  if (kind_of(ids.dtype()) != Kind::integer)
    throw TypeError("embedding: the ids are {}; expected integers", name_of(ids.dtype()));
  // A negative id is a fault, and does not count from the end.
  return take(table, where(less(ids, 0), table.extent(0), cast(ids, DType::i64)), 0);
}

Tensor dropout(const Tensor& x, double rate) {
  if (!(rate >= 0 && rate <= 1)) throw InputError("dropout: the rate {} is not from 0 to 1", rate);
  if (rate == 0) return x;
  return apply_dropout(x, less(random::uniform({DType::f32, x.shape()}), rate), rate);
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                 bool is_causal, std::optional<double> scale) {
  const bool fit = q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && k.extent(1) > 0 &&
                   q.extent(0) == k.extent(0) && q.extent(1) % k.extent(1) == 0 &&
                   q.extent(3) == k.extent(3) &&
                   std::equal(k.shape().begin(), k.shape().end() - 1, v.shape().begin());
  if (!fit) {
    throw InputError("attention: q {}, k {} and v {} do not fit as [batch, heads, tokens, size]",
                     to_string(q.shape()), to_string(k.shape()), to_string(v.shape()));
  }
  if (q.type().elements() == 0 || v.type().elements() == 0)
    return zeros({q.dtype(), {q.extent(0), q.extent(1), q.extent(2), v.extent(3)}});
  const double factor = scale.value_or(1 / std::sqrt(q.extent(3)));
  if (!mask && q.dtype() == DType::f32) return fused_attention(q, k, v, is_causal, factor);
  if (mask && mask.dtype() != DType::boolean && kind_of(mask.dtype()) != Kind::real)
    throw TypeError("attention: the mask is {}; expected booleans or reals", name_of(mask.dtype()));
  const int64_t sharing = q.extent(1) / k.extent(1);
  Tensor scores = matmul(q, transpose(repeat(k, sharing, 1))) * factor;
  if (mask)
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -kInfinity) : scores + mask;
  if (is_causal)
    scores = where(tril(ones({DType::boolean, {q.extent(2), k.extent(2)}})), scores, -kInfinity);
  const Tensor is_blind = expand_dims(equal(max(scores, {-1}), -kInfinity), -1);
  const Tensor weights = where(is_blind, 0, softmax(where(is_blind, 0, scores)));
  return matmul(weights, repeat(v, sharing, 1));
}

}  // namespace proa::nn
