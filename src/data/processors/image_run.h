// The tokens that stand for images in a sequence, and their positions for M-RoPE.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "io/media/image.h"

namespace proa {

// The tokens for what a tower reads at once: an image, one of its tiles, or two frames of a video.
// There is one for each cell of its grid, in reading order.
struct ImageRun {
  int32_t start = 0;
  ImageSize grid;
  int32_t row_gap = 0;  // The other tokens between two rows.
  int32_t part = 0;     // Which of its image's or video's runs this is.
  // Unless it is negative, the run has the M-RoPE position of the run before it, but for a time
  // that is so much after that of its video's first.
  int32_t time = -1;

  int32_t cells() const { return grid.width * grid.height; }
  int32_t token_of(int32_t cell) const { return start + cell + cell / grid.width * row_gap; }
  int32_t end() const { return token_of(cells() - 1) + 1; }
  bool operator==(const ImageRun&) const = default;
};

// A token's position for M-RoPE: in time, height and width.
using GridPlace = std::array<int32_t, 3>;

// Returns the position of the token at `index`. Text advances along all three axes at once. An
// image spreads out from where it starts, and the text goes on beyond its longest axis.
template <class Runs>
GridPlace place_of(int32_t index, const Runs& runs) {
  int32_t saved = 0;
  int32_t corner = 0;
  for (const ImageRun& run : runs) {
    if (index < run.start) break;
    if (run.time < 0) corner = run.start - saved;
    const int32_t time = std::max(run.time, 0);
    if (index < run.end()) {
      const int32_t cell = index - run.start;
      return {corner + time, corner + cell / run.grid.width, corner + cell % run.grid.width};
    }
    saved = run.end() - corner - std::max({run.grid.width, run.grid.height, time + 1});
  }
  return {index - saved, index - saved, index - saved};
}

}  // namespace proa
