#include "models/batch.h"

#include <algorithm>
#include <bit>

#include "core/random.h"
#include "core/threads.h"
#include "data/media_files.h"
#include "engine/distributed/partition.h"
#include "engine/ops/ops.h"
#include "models/vision/batch_images.h"

namespace proa {
namespace {

void share_buffer(const Variable& variable, MediaBuffers& buffers) {
  BufferPtr& own = variable.node().values[0];
  const auto bytes = static_cast<int64_t>(std::bit_ceil<uint64_t>(own->size()));
  own = buffers.try_emplace(bytes, std::make_shared<Buffer>(bytes)).first->second;
}

template <class T>
void fill_if_present(const Variable& variable, const T& value) {
  if (variable) std::ranges::fill(variable.data<T>(), value);
}

}  // namespace

int64_t padded_length(int64_t tokens) {
  return round_up(
      tokens, std::max<int64_t>(16, static_cast<int64_t>(std::bit_floor<uint64_t>(tokens)) / 32));
}

BatchShape BatchShape::of(const ModelSpec& spec, int64_t tokens, int64_t rows) {
  if (spec.encoder) return {.tokens = spec.takes_tokens() ? tokens : 0, .rows = rows};
  if (spec.head.pooling == Pooling::none) return {tokens};
  return {.tokens = tokens, .rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(rows))};
}

Batch::Batch(const Network& network, const BatchShape& shape, MediaBuffers& buffers,
             const ProcessGroup& group)
    : spec_(network.spec()), shape_(shape), context_(group.context), tower_(network.tower()) {
  const auto [tokens, cells, rows, pads_media] = shape;
  if (tokens > 0) {
    for (Variable* each : {&ids_, &positions_, &targets_, &sequences_})
      *each = Variable({DType::i32, {tokens}});
    // An encoder without types may have a teacher that reads them.
    if (spec_.token_types > 1 || !spec_.is_causal) types_ = Variable(ids_.type());
    if (longest_short_row(spec_) < INT32_MAX) row_lengths_ = Variable(ids_.type());
    mask_ = Variable({DType::i32, {tokens, 4}});
    noise_ = Variable({DType::i64, {tokens}});
  }
  if (rows > 0) {
    row_targets_ = Variable({DType::f32, {rows, spec_.head.labels.target_width()}});
    row_presence_ = Variable({DType::f32, {rows}});
    row_noise_ = Variable({DType::i64, {rows}});
  }
  if (spec_.encoder) {
    Shape all = spec_.media.shape;
    all.insert(all.begin(), rows);
    media_ = Variable({DType::f32, all});
    if (tokens > 0) cross_mask_ = Variable({DType::i32, {rows * media_tokens(spec_), 4}});
  } else if (rows > 0) {
    pooling_ = spec_.head.pooling == Pooling::mean ? Variable({DType::f32, {rows, tokens}})
                                                   : Variable({DType::i32, {rows}});
  }
  if (cells > 0 && !spec_.vision) {
    throw InputError(
        "some rows have images, but the model's tower is not loaded; it is only if the checkpoint "
        "has one and, for training, if a training row has an image");
  }
  if (cells > 0 && context_ != nullptr)
    throw InputError("context_parallel_size is not implemented for rows with images");
  if (cells > 0) images_ = std::make_shared<BatchImages>(*spec_.vision, tokens, cells);

  Annotations annotations;
  for (Axis* axis : group.axes())
    annotations.push_back({axis, axis->use.batches ? kOwn : kReplicate});
  for (const Variable& input : variables()) shard_tensor(input, annotations);
  if (images_) share_buffer(images_->pixels(), buffers);
  if (media_) share_buffer(media_, buffers);
}

std::vector<Variable> Batch::variables() const {
  std::vector<Variable> all = images_ ? images_->variables() : std::vector<Variable>();
  for (const Variable* each :
       {&ids_, &positions_, &types_, &targets_, &sequences_, &mask_, &noise_, &row_lengths_,
        &row_targets_, &row_presence_, &row_noise_, &media_, &pooling_, &cross_mask_}) {
    if (*each) all.push_back(*each);
  }
  return all;
}

int64_t Batch::media_bytes() const {
  if (!images_ && !media_) return 0;
  return (images_ ? images_->pixels() : media_).node().values[0]->size();
}

void Batch::clear() {
  used_tokens_ = used_rows_ = 0;
  files_.clear();
  for (const Variable* each : {&ids_, &positions_, &types_, &mask_, &cross_mask_, &row_targets_,
                               &row_presence_, &pooling_})
    fill_if_present(*each, std::byte{0});
  fill_if_present(targets_, kIgnoreLabel);
  if (images_) images_->clear();
}

void Batch::add(const Example& example, int64_t row, uint64_t noise_key) {
  last_begin_ = used_tokens_;
  if (ids_) add_tokens(example, 0, row, noise_key);
  if (shape_.rows == 0) return;
  const int32_t fork = example.is_pair() ? last_begin_ + input_lengths(example)[0] : used_tokens_;
  add_row(example, last_begin_, fork, noise_key);
  if (example.is_pair()) add_row(example, fork, used_tokens_, noise_key);
}

void Batch::add_continuation(const Example& example, int32_t shared, int64_t row,
                             uint64_t noise_key) {
  add_tokens(example, shared, row, noise_key);
  for (Visibility& seen_by : mask_.data<Visibility>().subspan(last_begin_, shared))
    seen_by.end = used_tokens_;
}

void Batch::add_tokens(const Example& example, int32_t skipped, int64_t row, uint64_t noise_key) {
  std::array<int32_t, 2> lengths = input_lengths(example);
  lengths[0] -= skipped;
  const int32_t shift = example.target == Target::next_token ? 1 : 0;
  for (int side = 0; side < 2; ++side) {
    auto next_position = static_cast<int32_t>(spec_.first_position());
    const int32_t begin = used_tokens_;
    const int32_t end = used_tokens_ + lengths[side];
    if (row_lengths_) {
      const int64_t first_row = example.is_pair() ? example.fork : std::ssize(example.ids);
      std::fill_n(row_lengths_.data<int32_t>().begin() + begin, lengths[side],
                  side == 0 ? first_row : std::ssize(example.ids) - first_row + example.shared);
    }
    if (images_) {
      const int32_t first = skipped + side * example.shared;
      images_->add(example.is_pair() ? rows_of(example)[side] : example, first,
                   first + lengths[side], used_tokens_, noise_key);
    }
    for (int32_t i = skipped; used_tokens_ < end; ++used_tokens_, ++i) {
      const int32_t at = used_tokens_;
      const int32_t index = i + side * example.fork;
      const int32_t id = example.ids[index];
      const int32_t place = i + side * example.shared;
      ids_.data<int32_t>()[at] = id;
      positions_.data<int32_t>()[at] = !spec_.positions_follow_padding ? place
                                       : id == spec_.padding_id        ? id
                                                                       : next_position++;
      if (types_ && example.second_segment > 0 && i >= example.second_segment)
        types_.data<int32_t>()[at] = 1;
      targets_.data<int32_t>()[at] = example.labels[index + shift];
      sequences_.data<int32_t>()[at] = static_cast<int32_t>(2 * row + side);
      Visibility& seen_by = mask_.data<Visibility>()[at] = {spec_.is_causal ? at : begin, end};
      if (place < example.shared) seen_by = {at, end, end, end + lengths[1]};
      noise_.data<uint64_t>()[at] = random_bits(noise_key, place);
    }
  }
}

void Batch::add_row(const Example& example, int32_t begin, int32_t end, uint64_t noise_key) {
  const int64_t slot = used_rows_++;
  row_presence_.data<float>()[slot] = 1;
  row_noise_.data<uint64_t>()[slot] = named_key(noise_key, "media");
  std::ranges::copy(example.row_targets,
                    &row_targets_.data<float>()[slot * row_targets_.extent(1)]);
  if (media_) files_.push_back(example.media);
  if (cross_mask_) {
    const int64_t states = media_tokens(spec_);
    std::fill_n(&cross_mask_.data<Visibility>()[slot * states], states, Visibility{begin, end});
  }
  if (!pooling_) return;
  if (spec_.head.pooling == Pooling::mean) {
    std::fill_n(&pooling_.data<float>()[slot * shape_.tokens + begin], end - begin,
                1 / static_cast<float>(end - begin));
    return;
  }
  int32_t token = spec_.head.pooling == Pooling::last_token ? end - 1 : begin;
  while (token > begin && ids_.data<int32_t>()[token] == spec_.padding_id) --token;
  pooling_.data<int32_t>()[slot] = token;
}

std::span<float> Batch::media_of(int64_t slot) {
  const int64_t each = element_count(spec_.media.shape);
  return media_.data<float>().subspan(slot * each, each);
}

void Batch::load_media(bool augments) {
  if (images_) images_->load();
  if (!media_) return;
  const std::span<float> all = media_.data<float>().first(media_.type().elements());
  const int64_t each = element_count(spec_.media.shape);
  const std::span<const uint64_t> keys = row_noise_.data<const uint64_t>();
  parallel_for(used_rows_, [&](int64_t slot) {
    const MediaFile& file = files_[slot];
    const auto key = augments ? std::optional(named_key(keys[slot], "augment")) : std::nullopt;
    std::copy_n(spec_.media.prepare(file.source, read_unchanged(file), key).begin(), each,
                &all[slot * each]);
  });
  std::ranges::fill(all.subspan(used_rows_ * each), 0);
}

Tokens Batch::tokens(bool training, const Tower* tower) const {
  Tokens run{.ids = ids_,
             .positions = positions_,
             .mask = mask_,
             .noise = training ? Tensor(noise_) : Tensor(),
             .types = types_};
  if (row_lengths_) run.is_long = less(longest_short_row(spec_), row_lengths_);
  if (context_ != nullptr) run.ids = reshard(ids_, *context_, shard(0));
  if (images_) images_->encode(tower != nullptr ? *tower : *tower_, run);
  if (media_) {
    run.media = media_;
    run.cross_mask = cross_mask_;
    if (training) run.media_noise = row_noise_;
    if (shape_.pads_media) run.media_presence = row_presence_;
  }
  if (pooling_) {
    run.pool = [by = pooling_](const Tensor& all) {
      return by.rank() == 2 ? matmul(by, all) : gather(all, by);
    };
  }
  return run;
}

}  // namespace proa
