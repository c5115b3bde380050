#include "generate/image_reader.h"

#include <algorithm>

#include "models/vision/tower.h"

namespace proa {

ImageReader::ImageReader(const ModelSpec& spec, int64_t rows, CompileOptions options)
    : options_(std::move(options)) {
  for (size_t i = 0; spec.vision && i < spec.vision->outputs.size(); ++i)
    states_.emplace_back(TensorType{DType::f32, {rows, spec.width}});
}

void ImageReader::fill(int64_t row, const Network& network, const PromptImage& image,
                       int64_t cell) {
  if (&network != network_ || image.pixels != image_) read(network, image);
  const int64_t width = network.spec().width;
  for (size_t i = 0; i < states_.size(); ++i) {
    std::copy_n(&results_[i].data<const float>()[cell * width], width,
                &states_[i].data<float>()[row * width]);
  }
}

// A tower takes far longer to run than to compile, so no program is kept for another size.
void ImageReader::read(const Network& network, const PromptImage& image) {
  image_.reset();
  if (std::exchange(network_, nullptr) != &network || patches_->order.extent(0) != image.cells()) {
    patches_ = std::make_shared<Patches>(*network.spec().vision, image.cells());
    results_.clear();
    for (size_t i = 0; i < states_.size(); ++i)
      results_.emplace_back(TensorType{DType::f32, {image.cells(), network.spec().width}});
    const auto trace = [this, &network] {
      Updates updates;
      for (const Tensor& result : (*network.tower())(*patches_))
        updates.push_back({results_[updates.size()], result});
      return updates;
    };
    run_.emplace(trace, options_);
  }
  patches_->clear();
  patches_->add(*image.pixels);
  (*run_)();
  network_ = &network;
  image_ = image.pixels;
}

}  // namespace proa
