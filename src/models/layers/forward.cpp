#include "models/layers/forward.h"

#include "ops/ops.h"

namespace proa {

Tensor Tokens::presence() const {
  return cast(reshape(less(slice(mask, 1, 0, 1), slice(mask, 1, 1, 2)), {-1}), DType::f32);
}

const Rotary::Angles& Forward::angles(const Rotary& rotary) {
  for (const auto& [known, result] : angles_) {
    if (known == rotary) return result;
  }
  const OriginScope outside_any_layer({});
  return angles_.emplace_back(rotary, rotary.at(tokens.positions)).second;
}

int64_t Forward::longest_row() const {
  if (cache != nullptr) return cache->cache.capacity();
  return tokens.rows.reach > 0 ? tokens.rows.reach : tokens.count();
}

AttentionPattern Forward::pattern(int64_t window) const {
  const auto [typical_row, reach] = tokens.rows;
  return {typical_row, window > 0 && !tokens.has_forks ? std::min(window, reach) : reach};
}

Tensor Forward::with_all_earlier(const std::string& name, const Tensor& rows, int64_t rate) {
  if (cache == nullptr) return rows;
  const Variable& all =
      cache->cache.rows(name, {rows.shape().begin() + 1, rows.shape().end()}, rate);
  const Tensor slots = rate == 1
                           ? cache->slots
                           : quotient(slice(cache->slots, 0, 0, 1), rate) + iota(rows.extent(0));
  return cache->updates.emplace_back(Update{all, scatter(all, slots, rows)}).value;
}

Tensor Forward::with_last(int64_t count, const std::string& name, const Tensor& rows) {
  if (count == 0) return rows;
  Shape shape = rows.shape();
  shape[0] = count;
  if (cache == nullptr) return concat({zeros({rows.dtype(), shape}), rows}, 0);
  const Variable& last = cache->cache.state(name, shape);
  Tensor all = concat({last, rows}, 0);
  cache->updates.push_back({last, gather(all, iota(count) + cache->count)});
  return all;
}

// Rounding to the nearest gives the result or one more, whatever the last bits of the division.
Tensor quotient(const Tensor& x, int64_t divisor) {
  const Tensor near = cast(x / divisor + 0.5, DType::i32);
  return where(less(x, near * divisor), near - 1, near);
}

}  // namespace proa
