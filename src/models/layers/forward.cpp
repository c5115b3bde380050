#include "models/layers/forward.h"

#include "engine/ops/ops.h"
#include "models/layers/bidirectional.h"

namespace proa {
namespace {

// Ends each key's runs of queries `window` positions after the key.
Tensor within_window(const Tokens& tokens, int64_t window) {
  Tensors bounds = split(tokens.mask, 1, {1, 1, 1, 1});
  bounds[1] = minimum(bounds[1], bounds[0] + window);
  if (tokens.has_forks) {
    const Tensor gap = gather(tokens.positions, reshape(bounds[2], {-1})) - tokens.positions;
    bounds[3] = minimum(bounds[3], bounds[2] + window - expand_dims(gap, 1));
  }
  return concat(bounds, 1);
}

// Attention to the keys of both.
Attended merged(const Attended& a, const Attended& b) {
  const Tensor lead = b.log_sum - a.log_sum;
  const Tensor share = expand_dims(transpose(sigmoid(lead)), 2);
  return {a.result + (b.result - a.result) * share,
          maximum(a.log_sum, b.log_sum) - log(sigmoid(abs(lead)))};
}

}  // namespace

Tensor Tokens::presence() const {
  return cast(reshape(less(slice(mask, 1, 0, 1), slice(mask, 1, 1, 2)), {-1}), DType::f32);
}

Tensor Tokens::row_lengths() const {
  return reshape(slice(mask, 1, 1, 2) - slice(mask, 1, 0, 1), {-1}) + positions;
}

const Rotary::Angles& Forward::angles(const Rotary& rotary) {
  for (const auto& [known, result] : angles_) {
    if (known == rotary) return result;
  }
  const OriginScope outside_any_layer({});
  Tensor is_long = tokens.is_long;
  if (!is_long && tokens.mask && !rotary.long_frequencies.empty())
    is_long = less(rotary.longest_short_row, tokens.row_lengths());
  const Tensor& places = tokens.places ? tokens.places : tokens.positions;
  return angles_.emplace_back(rotary, rotary.at(places, is_long)).second;
}

Tensor Forward::gates_of(const Units* units) const {
  return tokens.gates != nullptr && units != nullptr ? tokens.gates->units(*units) : Tensor();
}

Tensor Forward::gated(const Units* units, const Tensor& x) const {
  const Tensor gates = gates_of(units);
  if (!gates) return x;
  return reshape(reshape(x, {x.extent(0), units->count, -1}) * expand_dims(gates, 2), x.shape());
}

int64_t Forward::longest_row() const {
  if (cache != nullptr) return cache->batch_slots().pages.extent(1) * cache->page_size();
  return tokens.pattern.reach > 0 ? tokens.pattern.reach : tokens.count();
}

KeysAndValues Forward::keep(const std::string& name, const Tensor& k, const Tensor& v,
                            int64_t window) const {
  if (cache == nullptr) return {{k}, {v ? v : k}, k, v ? v : k};
  const StoredRows keys = cache->write(name + "keys", k, 1, window);
  return {keys, v ? cache->write(name + "values", v, 1, window) : keys, k, v ? v : k};
}

Attended Forward::attend(const std::string& name, const Tensor& q, const KeysAndValues& kept,
                         const AttentionScores& scores) const {
  Attended earlier = attend_causally(name, q, kept, scores);
  if (!tokens.image_mask || (tokens.image_mask_needs_window && scores.window == 0)) return earlier;
  const AttentionDropout dropped =
      attention_dropout(dropout.attention, tokens.noise, tokens.positions, q.extent(1), name);
  return merged(earlier,
                attention_with_log_sum(q, kept.new_keys, kept.new_values, tokens.image_mask,
                                       scores.scale, {}, dropped, scores.soft_cap));
}

Attended Forward::attend_causally(const std::string& name, const Tensor& q,
                                  const KeysAndValues& kept, const AttentionScores& scores) const {
  const auto [scale, window, cap] = scores;
  if (cache != nullptr) {
    return paged_attention(q, kept.keys, kept.values, cache->batch_slots(window),
                           cache->page_size(), scale, window, cap);
  }
  const Tensor& k = kept.keys.rows;
  const Tensor& v = kept.values.rows;
  const AttentionDropout dropped =
      attention_dropout(dropout.attention, tokens.noise, tokens.positions, q.extent(1), name);
  if (tokens.is_padding || attention_bias)
    return {dense_attention(q, k, v, scale, tokens, attention_bias, dropped)};
  if (tokens.interleaved_rows > 0)
    return {interleaved_attention(q, k, v, scale, tokens.interleaved_rows, dropped)};
  AttentionPattern pattern = tokens.pattern;
  if (!is_causal) pattern.reach = 0;
  if (window > 0 && !tokens.has_forks) pattern.reach = std::min(window, pattern.reach);
  const Tensor mask = window > 0 ? within_window(tokens, window) : tokens.mask;
  return attention_with_log_sum(q, k, v, mask, scale, pattern, dropped, cap);
}

Tensor Forward::attend_to_encoder(const std::string& name, const Tensor& q, const Tensor& k,
                                  const Tensor& v, double scale) const {
  if (cache == nullptr) {
    const Tensor places =
        broadcast_to(iota(encoder_length), {tokens.media.extent(0), encoder_length});
    const Tensor positions = reshape(places, {-1});
    return attention_with_log_sum(
               q, k, v, tokens.cross_mask, scale, {},
               attention_dropout(dropout.attention, tokens.noise, positions, q.extent(1), name))
        .result;
  }
  const Shape row{q.extent(1), q.extent(2)};
  const StoredRows keys = cache->encoder_rows(name + "keys", k, row, encoder_length);
  const StoredRows values = cache->encoder_rows(name + "values", v, row, encoder_length);
  return paged_attention(q, keys, values, cache->over_encoder_rows(q.extent(0), encoder_length),
                         encoder_length, scale)
      .result;
}

SparseAttention Forward::attend_sparsely(const Tensor& q, const Tensor& entries,
                                         const Tensor& chosen, double scale) const {
  if (dropout.attention > 0) {
    throw InputError(
        "config.json sets attention_dropout, which sparse attention does not implement; set "
        "disable_dropout=true");
  }
  return sparse_attention(q, entries, chosen, scale);
}

Tensor Forward::with_all_earlier(const std::string& name, const Tensor& rows, int64_t rate) const {
  if (cache == nullptr) return rows;
  return rows_of_pages(cache->write(name, rows, rate), cache->batch_slots().pages,
                       ceil_div(cache->page_size(), rate), rows.dtype());
}

Tensor Forward::row_starts() const {
  return cache != nullptr ? slot_starts() : iota(tokens.count()) - tokens.positions;
}

Tensor Forward::slot_starts(int64_t rate) const {
  return quotient(iota(tokens.count()), slot_length()) * (longest_row() / rate);
}

Tensor Forward::with_last(int64_t count, const std::string& name, const Tensor& rows) const {
  if (count == 0) return rows;
  const int64_t width = rows.extent(1);
  if (cache == nullptr) return concat({zeros({rows.dtype(), {count, width}}), rows}, 0);
  const Tensor before =
      reshape(cache->read_state(name, {count * width}), {batch_slots(), count, width});
  Tensor all = reshape(concat({before, reshape(rows, {batch_slots(), -1, width})}, 1), {-1, width});
  const Tensor first = iota(batch_slots()) * (count + slot_length()) + cache->batch_slots().counts;
  const Tensor last = reshape(expand_dims(first, 1) + iota(count), {-1});
  cache->write_state(name, reshape(gather(all, last), {batch_slots(), -1}));
  return all;
}

Tensor Forward::start_of_last(int64_t count, const Tensor& places) const {
  return batch_slots() == 1 ? places : places + quotient(places, slot_length()) * count;
}

// Rounding to the nearest gives the result or one more, whatever the last bits of the division.
Tensor quotient(const Tensor& x, int64_t divisor) {
  const Tensor near = cast(x / divisor + 0.5, DType::i32);
  return where(less(x, near * divisor), near - 1, near);
}

}  // namespace proa
