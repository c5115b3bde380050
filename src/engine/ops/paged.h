// Attention over a paged KV cache: a pool of rows that is handed out in pages. The op works on
// batch slots, each of which holds one sequence and has room for the same number of new tokens.
#pragma once

#include "engine/ops/attention.h"

namespace proa {

namespace op {
// (q, keys, values, pages, starts, counts), then the keys' and values' scales if those are bytes.
// The results are those of op::attention.
extern const Op paged_attention;
}  // namespace op

namespace attr {

// The number of rows in a page, and the sliding window or 0. The op also takes attr::scale.
inline constexpr AttributeKey<int64_t> page_size{"page_size"};
inline constexpr AttributeKey<int64_t> window{"window"};

}  // namespace attr

// The block tables of the batch slots. Each tensor is int32.
struct BatchSlots {
  Tensor pages;   // [slots, pages of each], in the sequence's order.
  Tensor starts;  // [slots]: the position of the first new token.
  Tensor counts;  // [slots]: the number of new tokens, which padding follows.
};

// Keys or values as the cache stores them: as reals, or as bytes that stand for (byte - 128) *
// scale, with an absmax scale for each head of each token.
struct StoredRows {
  Tensor rows;
  Tensor scales;
};

// Converts rows to the cache's type, which is a real type or u8.
StoredRows store_as(DType dtype, const Tensor& rows);

// Gathers the rows of each slot's pages, end to end, and dequantizes them.
Tensor rows_of_pages(const StoredRows& pool, const Tensor& pages, int64_t page_size, DType dtype);

// Computes causal attention of q [slots * new tokens, heads, size] over pools [rows, groups, size]
// that already hold the new tokens. With a window, a query sees that many keys at most. Padding
// gives zeros. `cap`, unless it is 0, is the scores' soft cap.
Attended paged_attention(const Tensor& q, const StoredRows& keys, const StoredRows& values,
                         const BatchSlots& slots, int64_t page_size, double scale,
                         int64_t window = 0, double cap = 0);

}  // namespace proa
