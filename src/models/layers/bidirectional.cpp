#include "models/layers/bidirectional.h"

#include <cmath>

#include "engine/ops/ops.h"

namespace proa {
namespace {

// Half of a side's buckets hold one distance each. The others widen logarithmically.
int32_t bucket_of(const RelativeBiasSpec& spec, int64_t key_after_query) {
  const int64_t side = spec.buckets / 2;
  const int64_t exact = side / 2;
  int64_t bucket = std::abs(key_after_query);
  if (bucket >= exact) {
    const float share = std::log(static_cast<float>(bucket) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(1.0 * spec.max_distance / exact));
    bucket = std::min(exact + static_cast<int64_t>(share * (side - exact)), side - 1);
  }
  return static_cast<int32_t>(bucket + (key_after_query > 0 ? side : 0));
}

// Whether each key is hidden from each query: [rows, 1, queries or 1, keys].
Tensor hidden_keys(const Tokens& tokens) {
  if (tokens.is_padding) return reshape(tokens.is_padding, {tokens.is_padding.extent(0), 1, 1, -1});
  const Tensor query = reshape(iota(tokens.count()), {1, 1, -1, 1});
  const auto bound = [&](int64_t i) { return reshape(slice(tokens.mask, 1, i, i + 1), {-1}); };
  return less(minimum(query - bound(0), bound(1) - 1 - query), 0);
}

}  // namespace

Tensor interleaved_attention(const Tensor& q, const Tensor& k, const Tensor& v, double scale,
                             int64_t rows, AttentionDropout dropout) {
  const int64_t length = q.extent(0) / rows;
  const auto as_heads = [&](const Tensor& x) { return reshape(x, {length, -1, x.extent(2)}); };
  const Tensor full_mask =
      broadcast_to(tensor<int32_t>({0, static_cast<int32_t>(length), 0, 0}, {4}), {length, 4});
  if (dropout.seeds) dropout = {dropout.rate, reshape(dropout.seeds, {length, -1}), iota(length)};
  return reshape(
      attention_with_log_sum(as_heads(q), as_heads(k), as_heads(v), full_mask, scale, {}, dropout)
          .result,
      q.shape());
}

Tensor dense_attention(const Tensor& q, const Tensor& k, const Tensor& v, double scale,
                       const Tokens& tokens, const Tensor& bias, const AttentionDropout& dropout) {
  const int64_t rows = tokens.is_padding ? tokens.is_padding.extent(0) : 1;
  const auto by_head = [&](const Tensor& x) {
    return permute(reshape(x, {rows, x.extent(0) / rows, x.extent(1), x.extent(2)}), {0, 2, 1, 3});
  };
  Tensor scores = linear(by_head(q), by_head(k)) * scale;
  if (bias) scores = scores + bias;
  Tensor weights = softmax(scores + cast(hidden_keys(tokens), DType::f32) * -1e30, -1);
  if (dropout.seeds) {
    const Tensor bits = random_bits(by_head(expand_dims(cast(dropout.seeds, DType::i64), 2)),
                                    reshape(cast(tokens.positions, DType::i64), {rows, 1, 1, -1}));
    const auto threshold = static_cast<int64_t>(std::ldexp(dropout.rate - 0.5, 64));
    weights = where(less(bits, threshold), 0, weights / (1 - dropout.rate));
  }
  return reshape(permute(matmul(weights, by_head(v)), {0, 2, 1, 3}), q.shape());
}

Tensor relative_bias(const RelativeBiasSpec& spec, const Parameter& table, int64_t length) {
  const int64_t reach = spec.max_distance;
  std::vector<int32_t> buckets;
  for (int64_t offset = -reach; offset <= reach; ++offset)
    buckets.push_back(bucket_of(spec, offset));
  const Tensor by_offset =
      cast(gather(table.value(), tensor(buckets, {2 * reach + 1})), DType::f32);
  const Tensor offsets = iota(length) - expand_dims(iota(length), 1);
  const Tensor index = minimum(maximum(reshape(offsets, {-1}), -reach), reach) + reach;
  return reshape(transpose(gather(by_offset, index)), {table.shape[1], length, length});
}

}  // namespace proa
