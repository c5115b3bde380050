// Rotary position embedding (RoPE).
#pragma once

#include <vector>

#include "engine/graph/tensor.h"

namespace proa {

// One layout of RoPE. Channels beyond the rotated pairs are left as they are.
struct Rotary {
  std::vector<double> frequencies;  // Radians a position, for each pair of channels.
  double gain = 1;
  bool adjacent = false;      // A pair is two neighbours, and not a channel from each half.
  bool trailing = false;      // The pairs are a head's last channels, and not its first.
  std::vector<int32_t> axes;  // If a position has several, the one that each pair turns with.
  // LongRoPE: a row of more tokens turns by the long frequencies.
  int64_t longest_short_row = INT64_MAX;
  std::vector<double> long_frequencies;
  int64_t blocks = 1;  // The channels are so many blocks, and a pair lies within one.

  struct Angles {
    Tensor cos, sin;  // float32 [tokens, pairs]
  };

  int64_t channels() const { return 2 * std::ssize(frequencies); }

  // The angles of positions [tokens], or [tokens, axes]. They are computed in float64, which keeps
  // neighbouring positions apart in any context. `is_long`, bool [tokens], marks those of long
  // rows.
  Angles at(const Tensor& positions, const Tensor& is_long = {}) const;

  // Rotates x [tokens, heads, size]. Adjacent pairs come out as halves, which no dot product of two
  // results can tell.
  Tensor apply(const Tensor& x, const Angles& angles) const;

  // Turns back by the same angles, and restores the channels' order.
  Tensor undo(const Tensor& x, const Angles& angles) const;

  bool operator==(const Rotary&) const = default;
};

}  // namespace proa
