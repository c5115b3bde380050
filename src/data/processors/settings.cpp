#include "data/processors/settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace proa {
namespace {

void read_channels(const Config& settings, const char* key, std::array<double, 3>& values) {
  if (!settings.has(key)) return;
  const Json& given = settings.json().at(key);
  for (size_t i = 0; i < values.size(); ++i) {
    const Json& value = given.is_array() && given.size() == values.size() ? given[i] : given;
    if (!value.is_number())
      settings.reject(key, "expected a number, or one for each of 3 channels");
    values[i] = value;
  }
}

}  // namespace

std::optional<Config> processor_settings(const fs::path& folder, const char* section) {
  if (folder.empty()) return std::nullopt;
  const Config joint = Config::read_if_present(folder / kJointProcessorFile);
  if (joint.is_set(section)) return joint.object(section);
  if (section == std::string_view(kVideoSection) && fs::exists(folder / kVideoProcessorFile))
    return Config::read(folder / kVideoProcessorFile);
  if (fs::exists(folder / kOwnProcessorFile)) return Config::read(folder / kOwnProcessorFile);
  return std::nullopt;
}

void read_pixel_settings(const Config& settings, ImageProcessor& processor) {
  processor.filter = settings.choice<Filter>(
      "resample", std::to_string(settings.count("resample", static_cast<int>(processor.filter))),
      {{"1", Filter::lanczos}, {"2", Filter::bilinear}, {"3", Filter::bicubic}});
  processor.scale =
      settings.flag("do_rescale", true) ? settings.positive("rescale_factor", processor.scale) : 1;
  read_channels(settings, "image_mean", processor.mean);
  read_channels(settings, "image_std", processor.deviation);
  if (!settings.flag("do_normalize", true)) {
    processor.mean.fill(0);
    processor.deviation.fill(1);
  }
  if (std::ranges::min(processor.deviation) <= 0)
    settings.reject("image_std", "expected numbers above 0");
}

}  // namespace proa
