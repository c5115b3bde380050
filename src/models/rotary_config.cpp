// Reading RoPE's settings from config.json, with linear, Llama 3, YaRN, LongRoPE and proportional
// scaling.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/families/family.h"

namespace proa {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Divides each frequency by `factor`, except for the share of it that `kept` gives.
template <class Share>
void stretch(Rotary& rotary, double factor, const Share& kept) {
  for (size_t pair = 0; pair < rotary.frequencies.size(); ++pair) {
    double& frequency = rotary.frequencies[pair];
    const double share = std::clamp(kept(static_cast<double>(pair), frequency), 0.0, 1.0);
    frequency *= share + (1 - share) / factor;
  }
}

// Pairs that turn often within the original context keep their frequency.
void apply_llama3(Rotary& rotary, const Config& rope, double context) {
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high < low) rope.reject("high_freq_factor", "expected at least low_freq_factor");
  stretch(rotary, rope.positive("factor"), [&](double /*pair*/, double frequency) {
    return (context * frequency / kTurn - low) / (high - low);
  });
}

void apply_yarn(Rotary& rotary, const Config& rope, double factor, double context, double base) {
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(context / (times * kTurn)) / std::log(base);
  };
  double low = pair_that_turns(rope.positive("beta_fast", 32));
  double high = pair_that_turns(rope.positive("beta_slow", 1));
  if (rope.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  const double ramp = high == low ? 0.001 : high - low;
  stretch(rotary, factor,
          [&](double pair, double /*frequency*/) { return 1 - (pair - low) / ramp; });

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double weight = rope.number("mscale", 0);
  const double weight_everywhere = rope.number("mscale_all_dim", 0);
  const bool has_both = weight != 0 && weight_everywhere != 0;
  rotary.gain = rope.positive("attention_factor",
                              has_both ? gain(weight) / gain(weight_everywhere) : gain(1));
}

void apply_longrope(Rotary& rotary, const Config& rope, double factor, double context) {
  const auto divided_by = [&](std::string_view key) {
    std::vector<double> result = rope.positives(key);
    if (result.size() != rotary.frequencies.size())
      rope.reject(key, "expected a factor for each pair of rotary channels");
    std::ranges::transform(rotary.frequencies, result, result.begin(), std::divides());
    return result;
  };
  rotary.long_frequencies = divided_by("long_factor");
  rotary.frequencies = divided_by("short_factor");
  rotary.gain = rope.positive("attention_factor",
                              std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(context)));
  rotary.longest_short_row = static_cast<int64_t>(context);
}

}  // namespace

Config rope_settings(const Config& config) {
  return config.object(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

std::string rope_type(const Config& rope) {
  const std::string_view key = rope.either("rope_type", "type");
  if (!rope.has(key) && rope.has("factor")) rope.reject(key, "a factor needs a type of scaling");
  const std::string type = rope.text(key, "default");
  // Phi-3's first configs have other names for LongRoPE.
  return rope.has("short_factor") && (type == "su" || type == "yarn") ? "longrope" : type;
}

Rotary rotary_of(const Config& config, int64_t head_size, Rotated rotated) {
  constexpr std::string_view kShare = "partial_rotary_factor";
  const Config rope = rope_settings(config);
  const Config& place = rope.has(kShare) ? rope : config;
  const double share = place.positive(kShare, 1);
  if (share != 1 && rotated == Rotated::whole_head) {
    place.reject(kShare, "this family rotates whole heads");
  }
  if (share > 1) place.reject(kShare, "expected at most 1");
  return rotary_of(config, rope, rope.positive("rope_theta", config.positive("rope_theta", 10000)),
                   static_cast<int64_t>(head_size * share));
}

void rotate_by_layer_type(ModelSpec& spec, const Config& config, double sliding_base,
                          double full_base) {
  const Config by_type = config.object("rope_parameters");
  if (by_type.is_set("rope_theta") || by_type.is_set("rope_type"))
    config.reject("rope_parameters", "expected settings for full_attention and sliding_attention");
  const Config sliding = by_type.object("sliding_attention");
  const Config full = config.is_set("rope_scaling") ? config.object("rope_scaling")
                                                    : by_type.object("full_attention");
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = layer.attention();
    const Config& rope = attention.window > 0 ? sliding : full;
    const double base =
        rope.positive("rope_theta", attention.window > 0 ? sliding_base : full_base);
    attention.rotary = rotary_of(config, rope, base, attention.head_size);
  }
}

Rotary rotary_of(const Config& config, const Config& rope, double base, int64_t channels) {
  if (channels == 0 || channels % 2 != 0) {
    config.reject(
        config.either("head_dim", "qk_rope_head_dim"),
        fmt::format("rotary embeddings need an even number of channels, not {}", channels));
  }
  Rotary rotary;
  for (int64_t channel = 0; channel < channels; channel += 2) {
    rotary.frequencies.push_back(std::pow(base, -static_cast<double>(channel) / channels));
  }

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const auto context = [&] {
    if (config.has(kOriginal)) return config.positive(kOriginal);
    return rope.has(kOriginal) ? rope.positive(kOriginal)
                               : config.positive("max_position_embeddings");
  };
  const auto factor = [&] {
    return rope.has("factor") ? rope.positive("factor")
                              : config.positive("max_position_embeddings") / context();
  };
  const std::string type = rope_type(rope);
  if (type == "linear") {
    stretch(rotary, rope.positive("factor"),
            [](double /*pair*/, double /*frequency*/) { return 0.0; });
  } else if (type == "proportional") {  // The slowest pairs stand still.
    const double turning = std::floor(rope.positive("partial_rotary_factor", 1) * channels / 2);
    for (int64_t pair = 0; double& frequency : rotary.frequencies)
      frequency = pair++ < turning ? frequency / rope.positive("factor", 1) : 0;
  } else if (type == "llama3") {
    apply_llama3(rotary, rope, context());
  } else if (type == "yarn") {
    // Its ramp divides by the logarithm of the base.
    if (base <= 1)
      (rope.has("rope_theta") ? rope : config).reject("rope_theta", "YaRN needs a base above 1");
    apply_yarn(rotary, rope, factor(), context(), base);
  } else if (type == "longrope") {
    apply_longrope(rotary, rope, factor(), context());
  } else if (type != "default" && type != "mrope") {  // The family reads the sections.
    rope.reject(rope.either("rope_type", "type"),
                "Proa supports default, linear, llama3, longrope, proportional or yarn");
  }
  return rotary;
}

}  // namespace proa
