#include "data/processors/image_preprocessor.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/random.h"
#include "data/processors/settings.h"

namespace proa {
namespace {

using Style = ImagePreprocessor::Kind;

constexpr int64_t kMaxSide = 4096;
constexpr int32_t kStretchedFrom = 384;  // ConvNeXt's processor crops only for smaller sizes.

Style kind_in(const Config& settings, Style usual) {
  const std::string_view key = settings.either("image_processor_type", "feature_extractor_type");
  if (!settings.has(key)) return usual;
  if (settings.text(key).starts_with("ConvNext")) return Style::convnext;
  if (settings.text(key).starts_with("ViT")) return Style::vit;
  settings.reject(key, "Proa supports ConvNextImageProcessor and ViTImageProcessor");
}

// Older files give one number as the size.
int32_t side_in(const Config& settings, const char* key, int64_t usual) {
  const bool is_plain = !settings.has("size") || settings.json().at("size").is_number();
  const int64_t side = is_plain ? settings.size("size", usual) : settings.object("size").size(key);
  if (side > kMaxSide) settings.reject("size", fmt::format("expected at most {}", kMaxSide));
  return static_cast<int32_t>(side);
}

// The part of this size that leaves these shares of the rest to its left and above it.
Image crop(const Image& image, ImageSize size, double across, double down) {
  const auto left = static_cast<int32_t>((image.size.width - size.width) * across);
  const auto top = static_cast<int32_t>((image.size.height - size.height) * down);
  return crop(image, left, top, size);
}

// Each side is 3/4 to all of that of the largest part with the target's proportions. Nothing is
// mirrored, which would change the class of a digit, a letter or a road sign.
Image random_part(const Image& image, ImageSize target, uint64_t key) {
  const double room =
      std::min(1.0 * image.size.width / target.width, 1.0 * image.size.height / target.height);
  const auto side = [&](int32_t full, uint64_t counter) {
    return std::max(1, static_cast<int32_t>(full * room * (1 - random_unit(key, counter) / 4)));
  };
  return crop(image, {side(target.width, 0), side(target.height, 1)}, random_unit(key, 2),
              random_unit(key, 3));
}

}  // namespace

ImagePreprocessor::ImagePreprocessor(const Config& settings, Style usual) {
  settings.require("do_resize", "true");
  settings.require("do_center_crop", "false");
  settings.require("do_pad", "false");
  const Style kind = kind_in(settings, usual);
  if (kind == Style::vit) {
    size_ = {side_in(settings, "width", 224), side_in(settings, "height", 224)};
  } else {
    const int32_t side = side_in(settings, "shortest_edge", kStretchedFrom);
    const double kept = settings.positive("crop_pct", 0.875);
    if (kept < 0.1 || kept > 1) settings.reject("crop_pct", "expected 0.1 to 1");
    size_ = {side, side};
    if (side < kStretchedFrom) short_side_ = static_cast<int32_t>(side / kept);
  }
  ImageProcessor pixels{.filter = kind == Style::vit ? Filter::bilinear : Filter::bicubic,
                        .mean = {0.5, 0.5, 0.5},
                        .deviation = {0.5, 0.5, 0.5}};
  read_pixel_settings(settings, pixels);
  filter_ = pixels.filter;
  for (size_t c = 0; c < levels_.size(); ++c) {
    for (size_t byte = 0; byte < levels_[c].size(); ++byte) {
      levels_[c][byte] =
          static_cast<float>((byte * pixels.scale - pixels.mean[c]) / pixels.deviation[c]);
    }
  }
}

Image ImagePreprocessor::scaled(std::string_view name, std::string_view bytes) const {
  Image image = decode_image(bytes, name);
  if (short_side_ == 0) return resize(std::move(image), size_, filter_);
  const auto [width, height] = image.size;
  const int64_t long_side =
      int64_t{short_side_} * std::max(width, height) / std::min(width, height);
  if (long_side * short_side_ > kMaxImagePixels)
    throw InputError("{}: an image of {} x {} pixels is too thin; crop it", name, width, height);
  ImageSize size{static_cast<int32_t>(long_side), short_side_};
  if (width < height) std::swap(size.width, size.height);
  return resize(std::move(image), size, filter_);
}

std::vector<float> ImagePreprocessor::operator()(std::string_view name, std::string_view bytes,
                                                 std::optional<uint64_t> augmentation) const {
  const Image whole = scaled(name, bytes);
  const Image image =
      augmentation ? resize(random_part(whole, size_, *augmentation), size_, Filter::bilinear)
                   : crop(whole, size_, 0.5, 0.5);
  std::vector<float> values(image.bytes.size());
  for (size_t at = 0; at < values.size();) {
    for (const auto& level : levels_) {
      values[at] = level[image.bytes[at]];
      ++at;
    }
  }
  return values;
}

}  // namespace proa
