#include "models/processor_files.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "data/processors/image_preprocessor.h"
#include "data/processors/settings.h"
#include "data/processors/speech_features.h"
#include "io/weights/safetensors.h"
#include "models/custom_code.h"
#include "models/families/registry.h"
#include "models/vision/spec.h"

namespace proa {
namespace {

// The numbers of tokens that transformers allows as max_soft_tokens.
constexpr auto kTokenBudgets = std::to_array<int64_t>({70, 140, 280, 560, 1120});
constexpr int64_t kLongestSide = 4096;

int64_t read_pixels(const Config& settings, const char* key, const char* size_key, int64_t usual) {
  const Config size = settings.object("size");
  const Config& owner = settings.has(key) ? settings : size;
  if (!settings.has(key) && size.has(size_key)) key = size_key;
  const double pixels = owner.number(key, usual);
  if (pixels < 1) owner.reject(key, "expected 1 or more");
  return static_cast<int64_t>(std::min<double>(pixels, kMaxImagePixels));
}

int64_t in_pixels(int64_t cells, const ImageProcessor& processor) {
  return cells * processor.cell() * processor.cell();
}

// The setting is a number, or an object of sides that all equal it.
void require_side(const Config& settings, const char* key, int64_t side) {
  if (!settings.has(key)) return;
  for (const Json& each : settings.json().at(key)) {
    if (!each.is_null() && each != side)
      settings.reject(key, fmt::format("the tower in config.json has {}", side));
  }
}

void read_size(const Config& settings, ImageProcessor& processor) {
  switch (processor.sizing) {
    case Sizing::near_own:
      require_side(settings, "merge_size", processor.merge);
      processor.least_pixels =
          read_pixels(settings, "min_pixels", "shortest_edge", processor.least_pixels);
      processor.most_pixels =
          read_pixels(settings, "max_pixels", "longest_edge", processor.most_pixels);
      return;
    case Sizing::largest: {
      require_side(settings, "pooling_kernel_size", processor.merge);
      const int64_t cells = settings.size("max_soft_tokens", processor.most_cells());
      if (std::ranges::count(kTokenBudgets, cells) == 0)
        settings.reject("max_soft_tokens", fmt::format("expected one of {}", kTokenBudgets));
      processor.most_pixels = in_pixels(cells, processor);
      return;
    }
    case Sizing::one_tile: return require_side(settings, "size", processor.tile);
    case Sizing::tiles:
      require_side(settings, "max_image_size", processor.tile);
      processor.splits = settings.flag("do_image_splitting", true);
      [[fallthrough]];
    case Sizing::within_square:
      const int64_t side = settings.is_set("size") ? settings.object("size").size("longest_edge")
                                                   : processor.longest_side();
      if (side > kLongestSide)
        settings.reject("size", fmt::format("the limit is {}", kLongestSide));
      processor.most_pixels = side * side;
  }
}

void read_settings(const Config& settings, ImageProcessor& processor) {
  settings.require("do_resize", "true");
  if (settings.is_set("do_pan_and_scan"))
    processor.fault = "the model's do_pan_and_scan is not implemented; set it to false";
  require_side(settings, "patch_size", processor.patch);
  read_size(settings, processor);
  read_pixel_settings(settings, processor);
}

void read_video_settings(const Config& settings, VideoProcessor& video) {
  const auto limit = [&](const char* key, const char* size_key, int64_t usual) {
    return settings.size(key, settings.object("size").size(size_key, usual));
  };
  video.least_pixels = limit("min_pixels", "shortest_edge", video.least_pixels);
  video.most_pixels = limit("max_pixels", "longest_edge", video.most_pixels);
  if (settings.is_set("cap_pixels_per_frame"))
    video.fault = "the model's cap_pixels_per_frame is not implemented; set it to false";
}

// A limit is rounded down to one that transformers' processor can state, but not below its least.
void lower_limit(ImageProcessor& processor, int64_t pixels) {
  if (pixels >= processor.most_pixels) return;
  processor.most_pixels = pixels;
  processor.least_pixels = std::min(processor.least_pixels, pixels);
  if (processor.sizing == Sizing::tiles) {
    const int64_t side = std::max(processor.longest_side() / processor.tile, 1) * processor.tile;
    processor.most_pixels = side * side;
  } else if (processor.sizing == Sizing::largest) {
    const auto above = std::ranges::upper_bound(kTokenBudgets, processor.most_cells());
    processor.most_pixels = in_pixels(*(std::max(above, kTokenBudgets.begin() + 1) - 1), processor);
  }
}

void write_limits(Json& settings, const ImageProcessor& processor) {
  switch (processor.sizing) {
    case Sizing::near_own:
      settings["size"] = {{"shortest_edge", processor.least_pixels},
                          {"longest_edge", processor.most_pixels}};
      if (settings.contains("min_pixels")) settings["min_pixels"] = processor.least_pixels;
      if (settings.contains("max_pixels")) settings["max_pixels"] = processor.most_pixels;
      break;
    case Sizing::largest: settings["max_soft_tokens"] = processor.most_cells(); break;
    case Sizing::one_tile: break;
    default: settings["size"] = {{"longest_edge", processor.longest_side()}};
  }
}

// A plan needs only config.json, so missing settings are an error only once a file is read.
MediaSpec without_settings(Shape shape, const fs::path& folder) {
  return {std::move(shape), [folder](auto&&...) -> std::vector<float> {
            throw InputError("{}: {} is missing; it says how the model takes its input",
                             folder.string(), kOwnProcessorFile);
          }};
}

MediaSpec speech_spec(const SpeechStemSpec& stem, const fs::path& folder) {
  const Shape shape{stem.tokens * SpeechStemSpec::kFramesPerToken, stem.bands};
  const std::optional<Config> settings = processor_settings(folder, kSoundSection);
  if (!settings) return without_settings(shape, folder);
  const SpeechFeatures features(*settings, shape[0], shape[1]);
  return {shape,
          [features](std::string_view name, std::string_view bytes, std::optional<uint64_t>) {
            return features(name, bytes);
          },
          features.window_seconds()};
}

MediaSpec media_spec(const StemSpec& stem, const fs::path& folder) {
  if (const auto* speech = std::get_if<SpeechStemSpec>(&stem)) return speech_spec(*speech, folder);
  const auto* patches = std::get_if<PatchStemSpec>(&stem);
  const int64_t side = patches != nullptr ? patches->image_side : 224;
  const std::optional<Config> settings = processor_settings(folder, kImageSection);
  if (!settings) return without_settings({side, side, Image::kChannels}, folder);
  using Style = ImagePreprocessor::Kind;
  const ImagePreprocessor images(*settings, patches != nullptr ? Style::vit : Style::convnext);
  const auto [width, height] = images.size();
  if (patches != nullptr && (width != side || height != side)) {
    Config::read(folder / "config.json")
        .reject("image_size", fmt::format("the image processor gives {} x {}", width, height));
  }
  return {{height, width, Image::kChannels}, images};
}

}  // namespace

ModelSpec with_processor(ModelSpec spec, const ModelSource& source) {
  if (spec.encoder) spec.media = media_spec(*spec.encoder->stem, source.folder);
  if (!spec.vision) return spec;
  const auto needs_tower = [&](const fs::path& adapter) { return adapts_tower(spec, adapter); };
  if (spec.vision->processor.is_optional && !source.shows_images &&
      std::ranges::none_of(source.adapters(), needs_tower))
    return without_tower(std::move(spec));
  VisionSpec vision = *spec.vision;
  ImageProcessor& processor = vision.processor;
  const auto settings_of = [&](const char* section) {
    const std::optional<Config> own = processor_settings(source.adapter, section);
    return own ? own : processor_settings(source.folder, section);
  };
  if (const std::optional<Config> settings = settings_of(kImageSection)) {
    read_settings(*settings, processor);
  } else {
    processor.fault =
        fmt::format("{} is missing, which says how the model takes an image; copy it there",
                    (source.folder / kOwnProcessorFile).string());
  }
  if (const std::optional<Config> settings = settings_of(kVideoSection);
      settings && processor.video)
    read_video_settings(*settings, *processor.video);
  processor.least_pixels =
      std::max(processor.least_pixels, std::min(source.least_image_pixels, processor.most_pixels));
  if (source.most_image_pixels > 0) lower_limit(processor, source.most_image_pixels);
  spec.vision = std::make_shared<const VisionSpec>(std::move(vision));
  return spec;
}

void save_processor_files(const ModelSource& source, const fs::path& folder) {
  const fs::path& from =
      processor_settings(source.adapter, kImageSection) ? source.adapter : source.folder;
  const auto limited =
      source.most_image_pixels + source.least_image_pixels > 0 ? source.spec().vision : nullptr;
  const auto encoder = describe(source.config()).encoder;
  for (const char* name : {kJointProcessorFile, kOwnProcessorFile, kVideoProcessorFile}) {
    if (!fs::exists(from / name)) continue;
    Json json = without_custom_code(read_json_object(from / name));
    if (limited && name == std::string_view(kOwnProcessorFile))
      write_limits(json, limited->processor);
    if (limited && json.value(kImageSection, Json()).is_object())
      write_limits(json[kImageSection], limited->processor);
    // transformers can tell the class by config.json, but an adapter's folder has none.
    if (encoder && !std::holds_alternative<SpeechStemSpec>(*encoder->stem) &&
        name == std::string_view(kOwnProcessorFile) && !json.contains("feature_extractor_type")) {
      const bool is_vit = std::holds_alternative<PatchStemSpec>(*encoder->stem);
      json.emplace("image_processor_type", is_vit ? "ViTImageProcessor" : "ConvNextImageProcessor");
    }
    write_json(folder / name, json);
  }
}

}  // namespace proa
