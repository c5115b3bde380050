#include "models/layers/cache.h"

#include <numeric>

#include "core/untouched.h"
#include "engine/distributed/placement.h"
#include "engine/ops/ops.h"
#include "models/layers/forward.h"

namespace proa {

Variable Cache::make(const TensorType& type) const {
  Variable entry(type);
  if (layout.heads != nullptr && type.shape.size() > 2 && type.shape[1] % layout.heads->size == 0)
    shard_tensor(entry, {{layout.heads, shard(1)}});
  BufferPtr& contents = entry.node().values[0];
  if (layout.is_on_host) contents = untouched_zeros(contents->size());
  return entry;
}

const Cache::Pool& Cache::pool(const std::string& name, Shape row, int64_t rate, int64_t window) {
  Pool& pool = pools_[name];
  if (pool.rows) return pool;
  pool.is_windowed = window > 0 && layout.window_pages > 0;
  const int64_t rows =
      (pool.is_windowed ? layout.window_pages : layout.pages) * ceil_div(layout.page_size, rate);
  row.insert(row.begin(), rows);
  pool.rows = make({layout.dtype, row});
  row.back() = 1;
  if (layout.dtype == DType::u8) pool.scales = make({DType::f32, row});
  const int64_t bytes = held_bytes(pool.rows) + (pool.scales ? held_bytes(pool.scales) : 0);
  const double per_token = static_cast<double>(bytes) / static_cast<double>(rows * rate);
  bytes_per_token_ += per_token;
  if (window > 0) window_bytes_per_token_ += per_token;
  window_ = std::max(window_, window);
  page_multiple_ = std::lcm(page_multiple_, rate);
  return pool;
}

const Variable& Cache::state(const std::string& name, Shape shape) {
  Variable& state = states_[name];
  shape.insert(shape.begin(), layout.states);
  if (!state) state = make({DType::f32, shape});
  return state;
}

const Variable& Cache::encoder_pool(const std::string& name, Shape row, int64_t length) {
  Variable& pool = states_[name];
  row.insert(row.begin(), layout.states * length);
  if (!pool) pool = make({DType::f32, row});
  return pool;
}

int64_t Cache::state_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, state] : states_) bytes += held_bytes(state);
  return bytes;
}

Updates Cache::copy_page(const Tensor& from, const Tensor& to) const {
  Updates updates;
  for (const auto& [name, pool] : pools_) {
    const int64_t rows =
        pool.rows.extent(0) / (pool.is_windowed ? layout.window_pages : layout.pages);
    const auto rows_of = [&, kind = int64_t{pool.is_windowed}](const Tensor& pages) {
      return slice(pages, 0, kind, kind + 1) * rows + iota(rows);
    };
    for (const Variable& all : {pool.rows, pool.scales}) {
      if (!all) continue;
      updates.push_back({all, scatter(all, rows_of(to), gather(all, rows_of(from)))});
    }
  }
  return updates;
}

CacheAccess::CacheAccess(Cache& cache, BatchSlots batch_slots, Tensor window_pages,
                         Tensor old_slots, Tensor new_slots)
    : cache_(cache),
      batch_slots_(std::move(batch_slots)),
      windowed_slots_{window_pages ? std::move(window_pages) : batch_slots_.pages,
                      batch_slots_.starts, batch_slots_.counts},
      old_slots_(std::move(old_slots)),
      new_slots_(std::move(new_slots)) {}

const Tensor& CacheAccess::places(int64_t rows, int64_t rate, int64_t window) {
  Tensor& known = places_[{rate, window > 0}];
  if (known) return known;
  const Tensor& pages = batch_slots(window).pages;
  const int64_t batch_slots = pages.extent(0);
  const int64_t each = ceil_div(page_size(), rate);
  const Tensor row = expand_dims(quotient(batch_slots_.starts, rate), 1) + iota(rows / batch_slots);
  const Tensor page = quotient(row, each);
  const Tensor in_table = expand_dims(iota(batch_slots) * pages.extent(1), 1) + page;
  return known = gather(reshape(pages, {-1}), reshape(in_table, {-1})) * each +
                 reshape(row - page * each, {-1});
}

StoredRows CacheAccess::write(const std::string& name, const Tensor& rows, int64_t rate,
                              int64_t window) {
  const Cache::Pool& pool =
      cache_.pool(name, {rows.shape().begin() + 1, rows.shape().end()}, rate, window);
  const StoredRows stored = store_as(cache_.layout.dtype, rows);
  const auto put = [&](const Variable& all, const Tensor& some) {
    if (!all) return Tensor();
    return updates
        .emplace_back(Update{all, scatter(all, places(rows.extent(0), rate, window), some)})
        .value;
  };
  return {put(pool.rows, stored.rows), put(pool.scales, stored.scales)};
}

StoredRows CacheAccess::encoder_rows(const std::string& name, const Tensor& rows, const Shape& row,
                                     int64_t length) {
  const Variable& pool = cache_.encoder_pool(name, row, length);
  if (!rows) return {pool};
  updates.push_back({pool, scatter(pool, new_slots_ * length + iota(length), rows)});
  return {updates.back().value};
}

// A state slot is one page. Each token is a sequence of its own, at the page's last position.
BatchSlots CacheAccess::over_encoder_rows(int64_t tokens, int64_t length) const {
  const int64_t sequences = new_slots_.extent(0);
  const Tensor slots = broadcast_to(expand_dims(new_slots_, 1), {sequences, tokens / sequences});
  const TensorType each{DType::i32, {tokens}};
  return {reshape(slots, {tokens, 1}), full(each, length - 1), full(each, 1)};
}

Tensor CacheAccess::read_state(const std::string& name, const Shape& shape) {
  Shape by_slot(shape.size() + 1, 1);
  by_slot[0] = -1;
  return where(reshape(equal(batch_slots_.starts, 0), by_slot), 0,
               gather(cache_.state(name, shape), old_slots_));
}

void CacheAccess::write_state(const std::string& name, const Tensor& states) {
  const Variable& all = cache_.state(name, {states.shape().begin() + 1, states.shape().end()});
  updates.push_back({all, scatter(all, new_slots_, states)});
}

}  // namespace proa
