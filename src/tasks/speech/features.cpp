#include "tasks/speech/features.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "models/config.h"

namespace proa {
namespace {

// transformers 5 keeps them in a section of another file.
Config settings_in(const fs::path& folder) {
  const Config joint = Config::read_if_present(folder / "processor_config.json");
  return joint.is_set("feature_extractor") ? joint.object("feature_extractor")
                                           : Config::read(folder / "preprocessor_config.json");
}

}  // namespace

SpeechFeatures::SpeechFeatures(const fs::path& folder, int64_t frames, int64_t bands) {
  const Config settings = settings_in(folder);
  settings.require("dither", "0.0");
  settings.require("padding_value", "0.0");
  settings.require("padding_side", R"("right")");
  rate_ = static_cast<int32_t>(settings.size("sampling_rate", 16000));
  window_samples_ = settings.size("chunk_length", 30) * rate_;
  mel_ = {settings.size("n_fft", 400), settings.size("hop_length", 160),
          settings.size("feature_size", 80)};
  if (mel_.bands != bands)
    settings.reject("feature_size", fmt::format("config.json has {} mel bins", bands));
  if (window_samples_ != frames * mel_.hop || window_samples_ > kMaxSoundSamples)
    settings.reject("chunk_length", fmt::format("the model in config.json takes {} hops", frames));
  if (mel_.window > window_samples_ || mel_.window % 2 != 0)
    settings.reject("n_fft", "expected an even number of samples, within a chunk");
}

std::vector<float> SpeechFeatures::operator()(const TaskInput& input) const {
  Sound sound = resample(decode_sound(input.bytes, input.name), rate_, input.name);
  sound.samples.resize(std::max(std::ssize(sound.samples), window_samples_));
  std::vector<float> levels = mel_spectrogram(sound, mel_);
  for (float& level : levels) level = std::log10(std::max(level, 1e-10F));
  const float quietest = std::ranges::max(levels) - 8;  // 80 dB below the loudest.
  if (!std::isfinite(quietest))
    throw InputError("{}: the samples are far beyond full scale; the file is damaged", input.name);
  for (float& level : levels) level = (std::max(level, quietest) + 4) / 4;
  return levels;
}

}  // namespace proa
