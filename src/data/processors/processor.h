// Preprocessing images and videos for a vision-language model.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "io/media/resize.h"

namespace proa {

// How a model chooses the size at which it reads an image.
enum class Sizing {
  near_own,       // Near its own, within the least and the most pixels.
  within_square,  // Its own, or less if it would not fit in a square of the most pixels.
  largest,        // The largest within the most pixels.
  one_tile,       // Stretched to a tile.
  // Stretched to fill a square of the most pixels along its longer side, and cut into tiles. The
  // whole image follows those as one more.
  tiles,
};

// What a prompt has around an image's tokens, besides what the chat template writes.
struct ImageMarks {
  std::optional<int32_t> placeholder;  // What the template writes, if not the cells' own token.
  std::vector<int32_t> opening, closing;
  std::string margin;     // Text outside those, on both sides.
  std::string row_break;  // The token after each row of cells but the last.
  std::string last_break;
};

// How a model takes a video. Two frames at a time make one grid of cells.
struct VideoProcessor {
  int32_t token = 0;
  int64_t least_pixels = 0;
  int64_t most_pixels = 0;
  // With this, M-RoPE tells the time, and the limits are for a frame. Without it, each grid follows
  // its time as text, between these two tokens, and the limits are for all frames together.
  double positions_per_second = 0;
  int32_t opening = 0;
  int32_t closing = 0;
  std::string fault;  // If set, why the model's settings cannot be followed.
};

// The rate at which the makers' tools sample a video, and so that of frames which state none.
inline constexpr double kUsualFramesPerSecond = 2;

// How a model takes an image: as a grid of cells. A cell is a square of patches, and becomes one
// token.
struct ImageProcessor {
  int32_t token = 0;  // The id that stands for each cell.
  int32_t patch = 0;  // Pixels along a patch's side.
  int32_t merge = 0;  // Patches along a cell's side.
  Sizing sizing = Sizing::near_own;
  int64_t least_pixels = 56 * int64_t{56};
  int64_t most_pixels = 1280 * int64_t{28} * 28;
  bool raises_short_side = false;  // An image thinner than a cell is first scaled up as a whole.
  int32_t tile = 0;    // Pixels along a tile's side. Those after its last cell go unseen.
  bool splits = true;  // Whether Sizing::tiles makes more than the last one.
  Filter filter = Filter::bicubic;
  // A byte becomes (byte * scale - mean) / deviation. These are CLIP's.
  double scale = 1.0 / 255;
  std::array<double, 3> mean{0.48145466, 0.4578275, 0.40821073};
  std::array<double, 3> deviation{0.26862954, 0.26130258, 0.27577711};
  ImageMarks marks;
  std::optional<VideoProcessor> video;
  // The model is also used for text alone. Its template then takes plain strings, and a job without
  // images leaves its tower unread.
  bool is_optional = false;
  std::string missing_file;  // If set, the model lacks these settings, and can take no image.

  int32_t cell() const { return patch * merge; }
  int32_t placeholder() const { return marks.placeholder.value_or(token); }

  // The side of the largest square within the most pixels.
  int32_t longest_side() const;

  // A bound on the cells of a tile, or of an image with Sizing::largest.
  int64_t most_cells() const;

  // The cells across and down for an image of this size, or for each of its tiles. An InputError
  // starts with `name`.
  ImageSize grid_for(ImageSize size, std::string_view name) const;

  // The same for each frame of a video.
  ImageSize grid_for_video(ImageSize size, int64_t frames, std::string_view name) const;

  // The tiles across and down that an image is cut into; none if it stays whole.
  ImageSize tiles_for(ImageSize size) const;

  // Resizes an image to its grid. It returns any tiles in reading order, and then the whole.
  std::vector<Image> fit(Image image, ImageSize grid) const;

  // All that decides a prompt's tokens, for a cache's key.
  std::string key() const;
};

}  // namespace proa
