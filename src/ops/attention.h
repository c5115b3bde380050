#pragma once

#include "graph/tensor.h"

namespace proa {

namespace op {
// (q, k, v, mask) -> the result, and each query's log-sum-exp as [heads, queries].
extern const Op attention;
// (q, k, v, mask, result, log-sum-exp, d result) -> dq, dk, dv.
extern const Op attention_grad;
}  // namespace op

// A row of an attention mask: the two half-open runs of queries that see one key. That covers
// causal, windowed and packed rows, a cache, and two replies that share a prompt.
struct Visibility {
  int32_t begin = 0;
  int32_t end = 0;
  int32_t second_begin = 0;
  int32_t second_end = 0;
};

// softmax(scale * q k^T) v, for q [queries, heads, size], k [keys, groups, size] and
// v [keys, groups, value size]. Consecutive heads share a group. The mask is int32 [keys, 4], a
// Visibility for each key. A query that sees no key gives zeros. `row_length`, the length of
// the rows packed together, serves only to estimate the cost; 0 means one row.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                 double scale, int64_t row_length = 0);

}  // namespace proa
