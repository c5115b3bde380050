#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/spec.h"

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

}  // namespace

// transformers 4 writes rope_theta and rope_scaling; version 5 writes rope_parameters.
Rotary rotary_of(const Config& config, int64_t head_size) {
  const Config rope =
      config.object(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const Config* place : {&config, &rope}) {
    if (place->number("partial_rotary_factor", 1) != 1) {
      place->reject("partial_rotary_factor", "this family rotates whole heads");
    }
  }
  if (head_size % 2 != 0) config.reject("head_dim", "rotary embeddings need an even head size");
  const double base = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  Rotary rotary;
  for (int64_t channel = 0; channel < head_size; channel += 2) {
    rotary.frequencies.push_back(std::pow(base, -static_cast<double>(channel) / head_size));
  }

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const auto context = [&] {
    if (config.has(kOriginal)) return config.positive(kOriginal);
    return rope.has(kOriginal) ? rope.positive(kOriginal)
                               : config.positive("max_position_embeddings");
  };
  const std::string_view type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type == "linear") {
    stretch(rotary, rope.positive("factor"),
            [](double /*pair*/, double /*frequency*/) { return 0.0; });
  } else if (type == "llama3") {
    apply_llama3(rotary, rope, context());
  } else if (type == "yarn") {
    const double factor = rope.has("factor")
                              ? rope.positive("factor")
                              : config.positive("max_position_embeddings") / context();
    apply_yarn(rotary, rope, factor, context(), base);
  } else if (type != "default") {
    rope.reject(type_key, "Proa supports default, linear, llama3 or yarn");
  }
  return rotary;
}

}  // namespace proa
