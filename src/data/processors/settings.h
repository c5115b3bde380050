// The files in which transformers keeps a model's preprocessing of images and sounds.
#pragma once

#include <optional>

#include "core/config.h"
#include "data/processors/processor.h"

namespace proa {

// Older models have a file for one processor, and newer ones a section in a file for all.
inline constexpr const char* kOwnProcessorFile = "preprocessor_config.json";
inline constexpr const char* kJointProcessorFile = "processor_config.json";
inline constexpr const char* kVideoProcessorFile = "video_preprocessor_config.json";
inline constexpr const char* kVideoSection = "video_processor";
inline constexpr const char* kImageSection = "image_processor";
inline constexpr const char* kSoundSection = "feature_extractor";

// One processor's settings; nothing if the folder has none.
std::optional<Config> processor_settings(const fs::path& folder, const char* section);

// Reads the resampling filter, and what a byte becomes. `processor` comes with the defaults.
void read_pixel_settings(const Config& settings, ImageProcessor& processor);

}  // namespace proa
