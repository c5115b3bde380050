// A micro-batch of examples, as the variables that a compiled program reads.
#pragma once

#include <compare>
#include <map>
#include <memory>
#include <span>

#include "data/example.h"
#include "engine/distributed/process_group.h"
#include "models/network.h"

namespace proa {

class BatchImages;

// The next token count for which a program is compiled. Padding is at most 15 tokens or 1/32.
int64_t padded_length(int64_t tokens);

// The extents of a micro-batch. There is a program for each shape, so they are rounded up.
struct BatchShape {
  int64_t tokens = 0;
  int64_t image_cells = 0;  // How many of the tokens may be a vision tower's.
  int64_t rows = 0;         // 0 if nothing has a value for each row.
  bool pads_media = false;  // Some rows may have no image or sound.

  // Returns the shape for this many tokens in up to this many rows. Rows of images or sounds are
  // not rounded up, as they cost too much.
  static BatchShape of(const ModelSpec& spec, int64_t tokens, int64_t rows);

  auto operator<=>(const BatchShape&) const = default;
};

// The buffers for pixels and sound, by their size, which is a power of two. All shapes share them,
// since only one micro-batch holds media at a time.
using MediaBuffers = std::map<int64_t, BufferPtr>;

// The inputs and targets of one micro-batch. Its rows are packed end to end in one run of tokens,
// and no row attends to another.
class Batch {
 public:
  Batch(const Network& network, const BatchShape& shape, MediaBuffers& buffers,
        const ProcessGroup& group = ProcessGroup::alone());

  // Leaves only padding, which has no target and takes no part in attention.
  void clear();

  // Appends an example. `row` is its place in the whole batch, and `noise_key` decides its dropout.
  // Where the head pools, each side of a pair takes a row.
  void add(const Example& example, int64_t row, uint64_t noise_key);

  // Appends an example whose first `shared` tokens are those that the last add() began with, and
  // hold no label. They are not computed again: its other tokens attend to them.
  void add_continuation(const Example& example, int32_t shared, int64_t row, uint64_t noise_key);

  // Reads the rows' images or sounds, on all cores. Only the first stage of a pipeline needs them.
  void load_media(bool augments);

  // Where the encoder's input for one of this batch's rows goes, for a caller that has no file.
  std::span<float> media_of(int64_t slot);

  // The memory that the pixels or sounds take.
  int64_t media_bytes() const;

  // The body's input. Images go through `tower`, if that is given in place of the network's own.
  Tokens tokens(bool training, const Tower* tower = nullptr) const;

  // int32 [tokens]: the next token, or a tagger's class, or kIgnoreLabel.
  const Tensor& targets() const { return targets_; }

  // int32 [tokens]: twice the row's place in the whole batch, plus 1 in a pair's rejected reply.
  const Tensor& sequences() const { return sequences_; }

  // float32 [rows, width]: each row's Example::row_targets.
  const Tensor& row_targets() const { return row_targets_; }

  // float32 [rows]: 1 for an example, and 0 for padding.
  const Tensor& row_presence() const { return row_presence_; }

  const BatchShape& shape() const { return shape_; }

 private:
  void add_tokens(const Example& example, int32_t skipped, int64_t row, uint64_t noise_key);
  void add_row(const Example& example, int32_t begin, int32_t end, uint64_t noise_key);
  std::vector<Variable> variables() const;

  const ModelSpec& spec_;
  BatchShape shape_;
  const Axis* context_;
  const Tower* tower_;
  Variable ids_, positions_, types_, targets_, sequences_, mask_, noise_;  // By token.
  Variable row_lengths_;  // By token, for LongRoPE. They count the tokens that are no input.
  Variable row_targets_, row_presence_, row_noise_, media_;  // By row.
  Variable pooling_;     // Each row's token, or for a mean the share of each token in each row.
  Variable cross_mask_;  // By row and state of the encoder.
  std::shared_ptr<BatchImages> images_;
  std::vector<MediaFile> files_;
  int32_t used_tokens_ = 0;
  int32_t used_rows_ = 0;
  int32_t last_begin_ = 0;  // Of the last example that add() took.
};

}  // namespace proa
