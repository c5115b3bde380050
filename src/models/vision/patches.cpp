#include "models/vision/patches.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "engine/ops/attention.h"

namespace proa {
namespace {

constexpr int kLevels = 256;

// The two entries of a table's side that a patch lies between, and their shares.
std::array<std::pair<int32_t, float>, 2> neighbours(const PositionTable& table, int32_t patch,
                                                    int32_t patches) {
  const double last = static_cast<double>(table.side) - 1;
  const double place = table.joins_corners
                           ? patch * last / std::max(patches - 1, 1)
                           : std::clamp((patch + 0.5) * table.side / patches - 0.5, 0.0, last);
  const double below = std::floor(place);
  return {{{below, 1 + below - place}, {std::min(below + 1, last), place - below}}};
}

void attend_to_each_other(const Variable& mask, int32_t begin, int32_t end) {
  std::ranges::fill(mask.data<Visibility>().subspan(begin, end - begin), Visibility{begin, end});
}

}  // namespace

Patches::Patches(const VisionSpec& spec, int64_t cells)
    : order({DType::i32, {cells}}), spec_(spec) {
  const ImageProcessor& processor = spec.processor;
  const int64_t count = cells * processor.merge * processor.merge;
  pixels = Variable({DType::f32, {count, element_count(spec.kernel)}});
  places = Variable({DType::i32, {count, 2}});
  for (Variable* each : {&image_mask, &window_mask, &entries})
    *each = Variable({DType::i32, {count, 4}});
  shares = Variable({DType::f32, {count, 4}});
  noise = Variable({DType::i64, {count}});
  for (int channel = 0; channel < Image::kChannels; ++channel) {
    for (int level = 0; level < kLevels; ++level) {
      const double value =
          (level * processor.scale - processor.mean[channel]) / processor.deviation[channel];
      levels_.push_back(static_cast<float>(spec.centres_pixels ? 2 * value - 1 : value));
    }
  }
}

std::vector<Variable> Patches::variables() const {
  return {pixels, places, image_mask, window_mask, entries, shares, noise, order};
}

void Patches::clear() {
  used_ = 0;
  for (const Variable& each : variables()) std::ranges::fill(each.data<uint8_t>(), 0);
}

void Patches::add(std::span<const Image> frames, uint64_t noise_key) {
  const Image& image = frames[0];
  const int32_t merge = spec_.processor.merge;
  const int32_t across = image.size.width / spec_.processor.cell();
  const int32_t down = image.size.height / spec_.processor.cell();
  const int32_t window = spec_.window > 0 ? spec_.window : std::max(across, down);
  const int32_t first = used_;
  const auto add_cell = [&](int32_t y, int32_t x) {
    order.data<int32_t>()[first / (merge * merge) + y * across + x] = used_ / (merge * merge);
    for (int32_t i = 0; i < merge * merge; ++i) {
      noise.data<uint64_t>()[used_] = random_bits(noise_key, used_ - first);
      add_patch(frames, y * merge + i / merge, x * merge + i % merge);
    }
  };
  for (int32_t top = 0; top < down; top += window) {
    for (int32_t left = 0; left < across; left += window) {
      const int32_t first_of_window = used_;
      for (int32_t y = top; y < std::min(top + window, down); ++y) {
        for (int32_t x = left; x < std::min(left + window, across); ++x) add_cell(y, x);
      }
      attend_to_each_other(window_mask, first_of_window, used_);
    }
  }
  attend_to_each_other(image_mask, first, used_);
}

// To a kernel with several frames, an image is a video of equal ones.
void Patches::add_patch(std::span<const Image> frames, int32_t row, int32_t column) {
  const int64_t side = spec_.processor.patch;
  const int64_t depth = pixels.extent(1) / (Image::kChannels * side * side);
  const int64_t stride = spec_.has_channels_last ? Image::kChannels : 1;
  float* const patch = &pixels.data<float>()[used_ * pixels.extent(1)];
  for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
    const float* levels = &levels_[channel * kLevels];
    int64_t to = spec_.has_channels_last ? channel : channel * depth * side * side;
    for (int64_t y = 0; y < depth * side; ++y) {
      const Image& frame = frames[std::min(y / side, std::ssize(frames) - 1)];
      const uint8_t* from = frame.at(column * side, row * side + y % side) + channel;
      for (int64_t x = 0; x < side; ++x, to += stride)
        patch[to] = levels[from[x * Image::kChannels]];
    }
  }
  places.data<std::array<int32_t, 2>>()[used_] = {row, column};
  if (spec_.positions) add_position(frames[0].size, row, column);
  ++used_;
}

void Patches::add_position(ImageSize size, int32_t row, int32_t column) {
  const PositionTable& table = *spec_.positions;
  if (table.is_by_axis) {
    entries.data<std::array<int32_t, 4>>()[used_] = {column,
                                                     static_cast<int32_t>(table.side + row)};
    shares.data<std::array<float, 4>>()[used_] = {1, 1};
    return;
  }
  const int32_t side = spec_.processor.patch;
  int64_t corner = 4 * int64_t{used_};
  for (const auto& [y, share_down] : neighbours(table, row, size.height / side)) {
    for (const auto& [x, share_across] : neighbours(table, column, size.width / side)) {
      entries.data<int32_t>()[corner] = static_cast<int32_t>(y * table.side + x);
      shares.data<float>()[corner++] = share_down * share_across;
    }
  }
}

}  // namespace proa
