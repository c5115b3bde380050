#include "engine/ops/paged.h"

#include "engine/graph/sharding.h"
#include "engine/ops/attention_dropout.h"
#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/indexing.h"
#include "engine/ops/movement.h"
#include "engine/ops/reduce.h"
#include "engine/ops/soft_cap.h"

namespace proa {
namespace {

constexpr std::string_view kPagedAttention = "paged_attention";

Types paged_attention_type(const Types& inputs, const Attributes& attributes) {
  const TensorType& q = inputs[0];
  const TensorType& v = inputs[2];
  require_real(kPagedAttention, "q", q, 3, 3);
  const int64_t slots = inputs[4].elements();
  if (v.shape.size() != 3 || q.shape[1] % v.shape[1] != 0 || q.shape[0] % slots != 0 ||
      v.shape[0] % attributes[attr::page_size] != 0) {
    throw InputError("{}: q {} and values {} do not divide into groups, {} batch slots and pages",
                     kPagedAttention, to_string(q), to_string(v), slots);
  }
  require(kPagedAttention, "keys", inputs[1], {v.dtype, {v.shape[0], v.shape[1], q.shape[2]}});
  require(kPagedAttention, "pages", inputs[3], {DType::i32, {slots, inputs[3].elements() / slots}});
  require(kPagedAttention, "starts", inputs[4], {DType::i32, {slots}});
  require(kPagedAttention, "counts", inputs[5], {DType::i32, {slots}});
  for (size_t i = 6; i < inputs.size(); ++i)
    require(kPagedAttention, "scales", inputs[i], {DType::f32, {v.shape[0], v.shape[1], 1}});
  return {{q.dtype, {q.shape[0], q.shape[1], v.shape[2]}}, {q.dtype, {q.shape[1], q.shape[0]}}};
}

// Returns a Visibility for each of `keys` keys in each batch slot.
Tensor mask_of(const BatchSlots& slots, int64_t places, int64_t keys, int64_t window) {
  const Tensor first = expand_dims(iota(slots.starts.extent(0)) * places, 1);
  const Tensor own = iota(keys) - expand_dims(slots.starts, 1);
  const Tensor begin = first + maximum(own, 0);
  const Tensor end =
      first + minimum(expand_dims(slots.counts, 1), own + (window > 0 ? window : keys));
  const Tensor none = zeros({DType::i32, {begin.type().elements(), 2}});
  return concat({reshape(begin, {-1, 1}), reshape(end, {-1, 1}), none}, 1);
}

Tensors paged_attention_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& q = inputs[0];
  const BatchSlots slots{inputs[3], inputs[4], inputs[5]};
  const int64_t page_size = attributes[attr::page_size];
  const auto view = [&](size_t i) {
    const Tensor scales = inputs.size() > 6 ? inputs[i + 5] : Tensor();
    return rows_of_pages({inputs[i], scales}, slots.pages, page_size, q.dtype());
  };
  const Tensor mask = mask_of(slots, q.extent(0) / slots.pages.extent(0),
                              slots.pages.extent(1) * page_size, attributes[attr::window]);
  const auto [result, log_sum] = attention_with_log_sum(
      q, view(1), view(2), mask, attributes[attr::scale], {}, {}, soft_cap_of(attributes));
  return {result, log_sum};
}

// The op splits by heads. A single group of keys serves all heads, so it is replicated.
Splits paged_attention_splits(const Node& node) {
  const int64_t keys = node.inputs[1].extent(1) == 1 ? kUnsharded : 1;
  return {{{1, keys, keys, kUnsharded, kUnsharded, kUnsharded, keys, keys}, {1, 0}}};
}

}  // namespace

const Op op::paged_attention{.name = kPagedAttention,
                             .infer = paged_attention_type,
                             .decompose = paged_attention_decomposition,
                             .narrow_inputs = 1,
                             .narrow_outputs = 1,
                             .shard = paged_attention_splits};

StoredRows store_as(DType dtype, const Tensor& rows) {
  if (dtype != DType::u8) return {cast(rows, dtype)};
  const Tensor scales = expand_dims(maximum(max(abs(rows), {-1}), 1e-20), -1) / 127;
  return {cast(rows / scales + 128.5, DType::u8), cast(scales, DType::f32)};
}

Tensor rows_of_pages(const StoredRows& pool, const Tensor& pages, int64_t page_size, DType dtype) {
  const auto read = [&](const Tensor& all) {
    Shape flat = all.shape();
    flat[0] = -1;
    Shape paged = flat;
    paged.insert(paged.begin() + 1, page_size);
    return cast(reshape(gather(reshape(all, paged), reshape(pages, {-1})), flat), dtype);
  };
  return pool.scales ? (read(pool.rows) - 128) * read(pool.scales) : read(pool.rows);
}

Attended paged_attention(const Tensor& q, const StoredRows& keys, const StoredRows& values,
                         const BatchSlots& slots, int64_t page_size, double scale, int64_t window,
                         double cap) {
  Tensors inputs{q, keys.rows, values.rows, slots.pages, slots.starts, slots.counts};
  if (keys.scales) inputs.insert(inputs.end(), {keys.scales, values.scales});
  const Tensors results = emit(
      op::paged_attention, inputs,
      with_soft_cap({attr::page_size(page_size), attr::scale(scale), attr::window(window)}, cap));
  return {results[0], results[1]};
}

}  // namespace proa
