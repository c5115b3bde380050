#include "models/vision/batch_images.h"

#include <algorithm>

#include "core/random.h"
#include "data/images.h"
#include "models/vision/image_tokens.h"

namespace proa {

int64_t padded_cells(const ModelSpec& spec, int64_t cells, int64_t tokens) {
  constexpr int64_t kSizes = 8;
  int64_t step = std::max<int64_t>(ceil_div(tokens, kSizes), 8);
  if (spec.vision && spec.vision->processor.tile > 0) step = spec.vision->processor.most_cells();
  return std::min(round_up(cells, step), tokens);
}

BatchImages::BatchImages(const VisionSpec& spec, int64_t tokens, int64_t cells)
    : spec_(spec), patches_(spec, cells), places_({DType::i32, {tokens, TokenPlace::kWidth}}) {}

std::vector<Variable> BatchImages::variables() const {
  std::vector<Variable> all = patches_.variables();
  all.push_back(places_);
  return all;
}

void BatchImages::clear() {
  used_ = 0;
  images_.clear();
  noise_keys_.clear();
  std::ranges::fill(places_.data<TokenPlace>(), TokenPlace());
}

void BatchImages::add(const Example& row, int32_t begin, int32_t end, int32_t first,
                      uint64_t noise_key) {
  const std::span own = places_.data<TokenPlace>().subspan(first);
  for (int32_t i = begin; spec_.has_mrope && i < end; ++i)
    own[i - begin].place = place_of(i, row.images);
  for (const ExampleImage& image : row.images) {
    if (image.start < begin || image.end() > end) continue;
    for (int32_t cell = 0; cell < image.cells(); ++cell) {
      TokenPlace& token = own[image.token_of(cell) - begin];
      token.row = used_++;
      token.earlier = image.token_of(cell) - image.start;
    }
    images_.push_back(image);
    noise_keys_.push_back(random_bits(noise_key, image.start));
  }
}

void BatchImages::load() {
  const std::vector<Frames> pixels = load_images(images_, spec_.processor);
  patches_.clear();
  for (size_t i = 0; i < pixels.size(); ++i) patches_.add(pixels[i], noise_keys_[i]);
}

void BatchImages::encode(const Tower& tower, Tokens& tokens) const {
  show_images(tokens, spec_, places_, tower(patches_, static_cast<bool>(tokens.noise)));
}

}  // namespace proa
