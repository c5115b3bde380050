// A separable convolution in fixed point, rounded to bytes after each axis. To equal Pillow's, the
// bounds of a window, the rounding and the order of the axes all matter.
#include "io/media/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace proa {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double radius_of(Filter filter) {
  return filter == Filter::bilinear ? 1 : filter == Filter::bicubic ? 2 : 3;
}

double weight_at(Filter filter, double distance) {
  const double x = std::fabs(distance);
  if (filter == Filter::bilinear) return std::max(1 - x, 0.0);
  if (filter == Filter::lanczos) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  // Keys' cubic, with a = -1/2.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The old pixels along an axis that make a new one.
struct Window {
  int64_t first;
  std::vector<int32_t> weights;
};

// To shrink, the filter is widened, so that every old pixel counts.
Window window_for(int32_t pixel, int32_t from, int32_t to, Filter filter) {
  const double step = 1.0 * from / to;
  const double widening = std::max(step, 1.0);
  const double radius = radius_of(filter) * widening;
  const double centre = (pixel + 0.5) * step;
  const auto bound = [&](double place) {
    return std::clamp<int64_t>(static_cast<int64_t>(std::floor(place + 0.5)), 0, from);
  };
  Window window{bound(centre - radius)};
  std::vector<double> exact;
  for (int64_t old = window.first; old < bound(centre + radius); ++old)
    exact.push_back(weight_at(filter, (old - centre + 0.5) * (1 / widening)));
  const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
  for (const double weight : exact)
    window.weights.push_back(static_cast<int32_t>(std::lround(weight / total * 2 * kHalf)));
  return window;
}

uint8_t to_byte(int32_t sum) {
  return static_cast<uint8_t>(std::clamp((sum + kHalf) >> kFractionBits, 0, 255));
}

Image with_width(Image image, int32_t width, Filter filter) {
  if (width == image.size.width) return image;
  std::vector<Window> windows;
  windows.reserve(width);
  for (int32_t x = 0; x < width; ++x)
    windows.push_back(window_for(x, image.size.width, width, filter));
  Image result({width, image.size.height});
  auto to = result.bytes.begin();
  for (int32_t y = 0; y < image.size.height; ++y) {
    for (const Window& window : windows) {
      std::array<int32_t, Image::kChannels> sums{};
      const uint8_t* from = image.at(window.first, y);
      for (const int32_t weight : window.weights) {
        for (int32_t& sum : sums) sum += weight * *from++;
      }
      to = std::ranges::transform(sums, to, to_byte).out;
    }
  }
  return result;
}

Image with_height(Image image, int32_t height, Filter filter) {
  if (height == image.size.height) return image;
  Image result({image.size.width, height});
  std::vector<int32_t> sums(image.size.width * Image::kChannels);
  for (int32_t y = 0; y < height; ++y) {
    const Window window = window_for(y, image.size.height, height, filter);
    std::ranges::fill(sums, 0);
    const uint8_t* from = image.at(0, window.first);
    for (const int32_t weight : window.weights) {
      for (int32_t& sum : sums) sum += weight * *from++;
    }
    std::ranges::transform(sums, result.at(0, y), to_byte);
  }
  return result;
}

}  // namespace

Image resize(Image image, ImageSize size, Filter filter) {
  const int32_t fewer_rows = image.size.height - size.height;
  if (fewer_rows > std::max(2 * (image.size.width - size.width), 0))
    image = with_height(std::move(image), size.height, filter);
  return with_height(with_width(std::move(image), size.width, filter), size.height, filter);
}

Image crop(const Image& image, int32_t left, int32_t top, ImageSize size) {
  Image part(size);
  for (int32_t y = 0; y < size.height; ++y)
    std::copy_n(image.at(left, top + y), size.width * Image::kChannels, part.at(0, y));
  return part;
}

}  // namespace proa
