// Ties round to even, and the divisions come in transformers' order, since a last bit can add a
// row.
#include "data/processors/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace proa {
namespace {

constexpr double kMostElongation = 200;

ImageSize on_each_side(double width, double height, const auto& result_for) {
  return {static_cast<int32_t>(result_for(width)), static_cast<int32_t>(result_for(height))};
}

// The limits are for this many frames together.
ImageSize grid_near(double width, double height, int32_t cell, int64_t least, int64_t most,
                    int64_t frames = 1) {
  const auto grid = [&](const auto& cells_for) { return on_each_side(width, height, cells_for); };
  const ImageSize nearest = grid([&](double side) { return std::nearbyint(side / cell); });
  const int64_t pixels = frames * nearest.area() * cell * cell;
  if (pixels > most) {
    const double excess = std::sqrt(frames * width * height / most);
    return grid([&](double side) { return std::max(std::floor(side / excess / cell), 1.0); });
  }
  if (pixels >= least) return nearest;
  const double lack = std::sqrt(least / (frames * width * height));
  return grid([&](double side) { return std::ceil(side * lack / cell); });
}

ImageSize grid_within(double width, double height, int32_t cell, int32_t longest) {
  const double excess = std::max(std::max(width, height) / longest, 1.0);
  return on_each_side(width, height, [&](double side) {
    return std::max(std::ceil(std::floor(side / excess) / cell), 1.0);
  });
}

ImageSize largest_grid(double width, double height, int32_t cell, int64_t most) {
  const double factor = std::sqrt(most / (width * height));
  const ImageSize grid =
      on_each_side(width, height, [&](double side) { return std::floor(factor * side / cell); });
  if (grid.area() > 0) return grid;
  const double cells = most / (int64_t{cell} * cell);  // NOLINT(bugprone-integer-division)
  return on_each_side(width, height, [&](double side) {
    return std::min(std::floor(side / std::min(width, height)), cells);
  });
}

// Keeps the shape, with the shorter side rounded down.
ImageSize with_longer_side(ImageSize size, int32_t longer) {
  const double shape = 1.0 * size.width / size.height;
  if (size.width >= size.height) return {longer, static_cast<int32_t>(longer / shape)};
  return {static_cast<int32_t>(longer * shape), longer};
}

// The size that an image has before it is stretched to whole tiles.
ImageSize size_before_tiles(ImageSize size, int32_t longer) {
  ImageSize result = with_longer_side(size, longer);
  int32_t& shorter = size.width >= size.height ? result.height : result.width;
  shorter = std::max(shorter + shorter % 2, 1);
  return result;
}

void refuse_unreadable(const ImageProcessor& processor, ImageSize size, double elongation,
                       std::string_view name) {
  if (!processor.missing_file.empty()) {
    throw InputError("{}: {} is missing, which says how the model takes an image; copy it there",
                     name, processor.missing_file);
  }
  if (std::max(elongation, 1 / elongation) > kMostElongation) {
    throw InputError("{}: the image has {} x {} pixels; one side may be at most {} times the other",
                     name, size.width, size.height, kMostElongation);
  }
}

}  // namespace

int32_t ImageProcessor::longest_side() const {
  return static_cast<int32_t>(std::sqrt(most_pixels));
}

int64_t ImageProcessor::most_cells() const {
  return tile > 0 ? int64_t{tile / cell()} * (tile / cell()) : most_pixels / cell() / cell();
}

ImageSize ImageProcessor::grid_for(ImageSize size, std::string_view name) const {
  double width = size.width;
  double height = size.height;
  for (const auto& [side, other] : {std::pair(&height, &width), std::pair(&width, &height)}) {
    if (!raises_short_side || *side >= cell()) continue;
    *other = std::nearbyint(*other * cell() / *side);
    *side = cell();
  }
  refuse_unreadable(*this, size, width / height, name);
  switch (sizing) {
    case Sizing::near_own: return grid_near(width, height, cell(), least_pixels, most_pixels);
    case Sizing::within_square: return grid_within(width, height, cell(), longest_side());
    case Sizing::largest: return largest_grid(width, height, cell(), most_pixels);
    default: return {tile / cell(), tile / cell()};
  }
}

ImageSize ImageProcessor::grid_for_video(ImageSize size, int64_t frames,
                                         std::string_view name) const {
  if (!video) throw InputError("{}: video is not implemented for this model; give images", name);
  if (!video->fault.empty()) throw InputError("{}: {}", name, video->fault);
  refuse_unreadable(*this, size, 1.0 * size.width / size.height, name);
  if (video->positions_per_second > 0)
    return grid_near(size.width, size.height, cell(), video->least_pixels, video->most_pixels);
  const double growth = std::max(1.0 * cell() / std::min(size.width, size.height), 1.0);
  return grid_near(std::floor(size.width * growth), std::floor(size.height * growth), cell(),
                   video->least_pixels, video->most_pixels, frames + frames % 2);
}

ImageSize ImageProcessor::tiles_for(ImageSize size) const {
  if (sizing != Sizing::tiles || !splits || longest_side() <= tile) return {};
  const int32_t longer = (longest_side() + tile - 1) / tile * tile;
  const auto [width, height] = with_longer_side(size_before_tiles(size, longest_side()), longer);
  return on_each_side(width, height,
                      [&](double side) { return std::max(std::ceil(side / tile), 1.0); });
}

std::vector<Image> ImageProcessor::fit(Image image, ImageSize grid) const {
  std::vector<Image> parts;
  const ImageSize tiles = tiles_for(image.size);
  const auto stretch = [&](ImageSize size) { image = resize(std::move(image), size, filter); };
  if (sizing == Sizing::tiles) stretch(size_before_tiles(image.size, longest_side()));
  if (tiles.area() > 0) stretch({tiles.width * tile, tiles.height * tile});
  parts.reserve(tiles.area() + 1);
  for (int32_t i = 0; i < tiles.area(); ++i)
    parts.push_back(crop(image, i % tiles.width * tile, i / tiles.width * tile, {tile, tile}));
  stretch(tile > 0 ? ImageSize{tile, tile} : ImageSize{grid.width * cell(), grid.height * cell()});
  parts.push_back(std::move(image));
  return parts;
}

std::string ImageProcessor::key() const {
  const VideoProcessor clips = video.value_or(VideoProcessor());
  return fmt::format("{} {} {} {} {} {} {} {} {} {}; {} {} {:?} {} {}; {} {} {} {} {} {} {}", token,
                     placeholder(), cell(), static_cast<int>(sizing), least_pixels, most_pixels,
                     raises_short_side, tile, splits, is_optional, fmt::join(marks.opening, ","),
                     fmt::join(marks.closing, ","), marks.margin, marks.row_break, marks.last_break,
                     clips.token, clips.least_pixels, clips.most_pixels, clips.positions_per_second,
                     clips.opening, clips.closing, clips.fault + missing_file);
}

}  // namespace proa
