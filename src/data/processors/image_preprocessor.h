// Preprocessing images for an image classifier.
#pragma once

#include <optional>

#include "core/config.h"
#include "io/media/resize.h"

namespace proa {

// Takes an image file to a classifier's input, as the model's image processor does in transformers.
class ImagePreprocessor {
 public:
  enum class Kind {
    convnext,  // Scales the short side, and keeps the centre.
    vit,       // Stretches the whole.
  };

  // Reads the settings. `usual` applies if they name no processor.
  ImagePreprocessor(const Config& settings, Kind usual);

  ImageSize size() const { return size_; }

  // Whether both make the same number of each byte.
  bool scales_like(const ImagePreprocessor& other) const { return levels_ == other.levels_; }

  // Returns an image's input, [height, width, 3]. With an `augmentation` key, it is a random crop.
  std::vector<float> operator()(std::string_view name, std::string_view bytes,
                                std::optional<uint64_t> augmentation) const;

 private:
  Image scaled(std::string_view name, std::string_view bytes) const;

  ImageSize size_;
  int32_t short_side_ = 0;  // Before the crop, if there is one.
  Filter filter_;
  std::array<std::array<float, 256>, Image::kChannels> levels_{};  // What each byte becomes.
};

}  // namespace proa
