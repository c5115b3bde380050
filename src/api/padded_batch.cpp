#include "api/padded_batch.h"

#include "engine/ops/ops.h"
#include "proa/array.h"

namespace proa {
namespace {

Tensor as_counts(const Tensor& flags) {
  return cast(flags, DType::i32);
}

// How many of the flags up to and with each one are set.
Tensor counted(const Tensor& flags, int64_t axis) {
  return as_counts(cumulative_sum(as_counts(flags), axis));
}

void require_shape_of_ids(std::string_view name, const Tensor& given, const Tensor& ids) {
  if (!given || given.shape() == ids.shape()) return;
  throw InputError("{} is {}, but the ids are {}", name, to_string(given.shape()),
                   to_string(ids.shape()));
}

}  // namespace

Tensor as_ids(std::string_view name, const Tensor& given, int64_t vocabulary) {
  if (given.rank() != 2 || kind_of(given.dtype()) != Kind::integer)
    throw InputError("the {} are {}; expected integers [batch, length]", name,
                     to_string(given.type()));
  const Tensor wide = cast(given, DType::i64);
  return cast(where(less(wide, 0), vocabulary, minimum(wide, vocabulary)), DType::i32);
}

PaddedBatch::PaddedBatch(const pretrained::Inputs& inputs, const ModelSpec& spec) : spec_(spec) {
  if (spec.takes_tokens() != static_cast<bool>(inputs.ids))
    throw InputError("this model {} ids", inputs.ids ? "takes no" : "needs");
  if (static_cast<bool>(spec.encoder) != static_cast<bool>(inputs.media)) {
    throw InputError("this model {} {}", inputs.media ? "takes no" : "needs",
                     !spec.encoder         ? "pixel_values or input_features"
                     : spec.takes_tokens() ? "input_features"
                                           : "pixel_values");
  }
  if (inputs.ids) add_text(inputs);
  if (inputs.media) add_media(inputs.media);
}

void PaddedBatch::add_text(const pretrained::Inputs& inputs) {
  ids_ = as_ids("ids", inputs.ids, spec_.vocabulary);
  const int64_t rows = ids_.extent(0);
  const int64_t length = ids_.extent(1);
  if (rows * length == 0) throw InputError("the ids {} hold no token", to_string(ids_.shape()));
  if (spec_.longest_row > 0 && length > spec_.longest_row)
    throw InputError("a row has {} tokens, but the model has {} positions", length,
                     spec_.longest_row);
  require_shape_of_ids("attention_mask", inputs.attention_mask, ids_);
  require_shape_of_ids("token_type_ids", inputs.token_type_ids, ids_);

  Tensor positions = broadcast_to(iota(length), ids_.shape());
  Tensor lengths = full({DType::i32, {rows}}, length);
  Tensor ends = (iota(rows) + 1) * length;
  if (inputs.attention_mask) {
    mask_ = cast(inputs.attention_mask, DType::boolean);
    ids_ = where(mask_, ids_, 0);
    positions = where(mask_, counted(mask_, 1) - 1, 0);
  }
  // Attention with a bias holds a score for every two tokens, so it keeps the rows apart.
  if (spec_.attention_bias) {
    tokens.is_padding = logical_not(presence());
  } else if (mask_) {
    lengths = as_counts(sum(mask_, {1}));
    ends = counted(lengths, 0);
    pack(lengths);
  }
  if (spec_.positions_follow_padding) {
    const Tensor counts = logical_and(presence(), not_equal(ids_, *spec_.padding_id));
    positions = where(counts, counted(counts, 1), 0) + *spec_.padding_id;
  }
  row_bounds_ = stack({ends - lengths, ends}, 1);

  const auto bound = [&](const Tensor& of_row) {
    return by_token(broadcast_to(expand_dims(of_row, 1), ids_.shape()));
  };
  const Tensor none = zeros({DType::i32, {rows * length}});
  const Tensor first = spec_.is_causal ? iota(rows * length) : bound(ends - lengths);
  tokens.mask = stack({first, bound(ends), none, none}, 1);
  if (mask_) tokens.mask = where(expand_dims(by_token(mask_), 1), tokens.mask, 0);
  tokens.ids = by_token(ids_);
  tokens.positions = by_token(positions);
  tokens.pattern = {length, length};
  if (inputs.token_type_ids && spec_.token_types > 1)
    tokens.types = by_token(as_ids("token_type_ids", inputs.token_type_ids, spec_.token_types));
}

void PaddedBatch::pack(const Tensor& lengths) {
  const Tensor is_token = reshape(mask_, {-1});
  const Tensor all = iota(is_token.extent(0));
  const Tensor tokens_so_far = counted(is_token, 0);
  places_ = where(is_token, tokens_so_far - 1, as_counts(sum(lengths)) + all - tokens_so_far);
  origins_ = scatter(zeros(all.type()), places_, all);
}

void PaddedBatch::add_media(const Tensor& media) {
  Shape wanted = spec_.media.shape;
  std::rotate(wanted.begin(), wanted.end() - 1, wanted.end());
  const int64_t rows = ids_ ? ids_.extent(0) : media.rank() > 0 ? media.extent(0) : 1;
  wanted.insert(wanted.begin(), rows);
  if (media.shape() != wanted)
    throw InputError("the media are {}; expected {}", to_string(media.shape()), to_string(wanted));
  tokens.media = moveaxis(cast(media, DType::f32), 1, -1);
  if (!ids_) return;
  const Tensor seen_by = expand_dims(pad(row_bounds_, 1, 0, 2), 1);
  tokens.cross_mask = reshape(broadcast_to(seen_by, {rows, media_tokens(spec_), 4}), {-1, 4});
}

Tensor PaddedBatch::presence() const {
  return mask_ ? mask_ : full({DType::boolean, ids_.shape()}, true);
}

Tensor PaddedBatch::by_token(const Tensor& x) const {
  const Tensor flat = reshape(x, {-1});
  return origins_ ? gather(flat, origins_) : flat;
}

Tensor PaddedBatch::by_row(const Tensor& x) const {
  Shape shape = ids_.shape();
  shape.insert(shape.end(), x.shape().begin() + 1, x.shape().end());
  if (!mask_) return reshape(x, shape);
  const Tensor flat = reshape(places_ ? gather(x, places_) : x, {x.extent(0), -1});
  return reshape(where(reshape(mask_, {-1, 1}), flat, 0), shape);
}

Tensor PaddedBatch::pooled(const Tensor& states) const {
  const Tensor is_token = presence();
  if (spec_.head.pooling == Pooling::mean)
    return sum(states, {1}) / expand_dims(maximum(sum(is_token, {1}), 1), 1);
  Tensor chosen = argmax(as_counts(is_token), 1);
  if (spec_.head.pooling == Pooling::last_token) {
    // As in transformers, that is the last one that is not the padding token.
    const Tensor counts = logical_and(is_token, not_equal(ids_, spec_.padding_id.value_or(-1)));
    chosen = maximum(chosen, max(where(counts, iota(ids_.extent(1), DType::i64), 0), {1}));
  }
  return index(states, {iota(ids_.extent(0), DType::i64), chosen});
}

}  // namespace proa
