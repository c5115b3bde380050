// Makes a config.json from a GGUF file's metadata, by its architecture's description.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "core/error.h"
#include "io/gguf/architectures.h"

namespace proa {
namespace {

constexpr std::string_view kLlamaKeys = R"({"hidden_size": "$embedding_length",
    "intermediate_size": "$feed_forward_length|null", "hidden_act": "silu",
    "num_attention_heads": "$attention.head_count",
    "num_key_value_heads": "$attention.head_count_kv|null",
    "max_position_embeddings": "$context_length",
    "rms_norm_eps": "$attention.layer_norm_rms_epsilon|null",
    "num_experts_per_tok": "$expert_used_count|null",
    "moe_intermediate_size": "$expert_feed_forward_length|null"})";

Config own_metadata(const GgufFile& file, std::string_view architecture) {
  const std::string prefix = fmt::format("{}.", architecture);
  auto own = std::make_shared<Json>(Json::object());
  for (const auto& [key, value] : file.metadata.json().items()) {
    if (key.starts_with(prefix)) (*own)[key.substr(prefix.size())] = value;
  }
  return {own, fmt::format("{}: {}", file.path, prefix)};
}

Json looked_up(const Json& value, const GgufFile& file, const Config& own) {
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  if (text.starts_with('?')) {
    return std::ranges::any_of(file.tensors, [ending = "." + text.substr(1)](const auto& tensor) {
      return tensor.first.ends_with(ending);
    });
  }
  if (!text.starts_with('$')) return value;
  const size_t bar = text.find('|');
  const std::string key = text.substr(1, bar - 1);
  if (own.has(key)) return own.json()[key];
  if (bar == std::string::npos) own.reject(key, "this architecture needs it");
  return Json::parse(text.substr(bar + 1));
}

// Gemma 4's or Llama 3's settings, if they give these divisors, or else LongRoPE, which lists any.
Json rope_with_divisors(const std::vector<float>& divisors, double base, int64_t context) {
  constexpr double kOriginal = 8192, kLow = 1, kHigh = 4;
  const double factor = divisors.back();
  if (factor > kStillPair / 2) {
    const double turning = std::ranges::count(divisors, 1.0F);
    return {{"rope_type", "proportional"}, {"partial_rotary_factor", turning / divisors.size()}};
  }
  bool is_llama3 = true;
  for (size_t pair = 0; pair < divisors.size(); ++pair) {
    const double turns =
        kOriginal * std::pow(base, -1.0 * pair / divisors.size()) / 2 / std::numbers::pi;
    const double kept = std::clamp((turns - kLow) / (kHigh - kLow), 0.0, 1.0);
    is_llama3 &= std::fabs(divisors[pair] * (kept + (1 - kept) / factor) - 1) < 1e-5;
  }
  if (is_llama3) {
    return {{"rope_type", "llama3"},
            {"factor", factor},
            {"low_freq_factor", kLow},
            {"high_freq_factor", kHigh},
            {"original_max_position_embeddings", static_cast<int64_t>(kOriginal)}};
  }
  return {{"rope_type", "longrope"}, {"short_factor", divisors},
          {"long_factor", divisors}, {"factor", 1.0},
          {"attention_factor", 1.0}, {"original_max_position_embeddings", context}};
}

Json rope_from(const GgufFile& file, const Config& own, const GgufArchitecture& architecture,
               int64_t head_size) {
  const double base = own.positive("rope.freq_base", 10000);
  Json rope{{"rope_type", "default"}, {"rope_theta", base}};
  const int64_t channels = own.size("rope.dimension_count", head_size);
  // The share is multiplied by the head's size and cut off, so it must not be rounded down.
  const double share = 1.0 * channels / head_size;
  rope["partial_rotary_factor"] = share * head_size < channels ? std::nextafter(share, 2) : share;
  const int64_t context = own.size("context_length");
  const int64_t original = own.size("rope.scaling.original_context_length", context);
  const auto values = [&](const std::string& name) {
    const auto found = file.tensors.find(name + ".weight");
    return found == file.tensors.end() ? std::vector<float>() : found->second.values();
  };
  const double factor = own.number("rope.scaling.factor", own.number("rope.scale_linear", 0));
  const std::string type = own.text("rope.scaling.type", "linear");
  if (const std::vector<float> divisors = values("rope_freqs");
      architecture.has_rope_divisors && !divisors.empty()) {
    rope.update(rope_with_divisors(divisors, base, context));
  } else if (const std::vector<float> usual = values("rope_factors_short"); !usual.empty()) {
    rope.update({{"rope_type", "longrope"},
                 {"short_factor", usual},
                 {"long_factor", values("rope_factors_long")},
                 {"attention_factor", own.positive("rope.scaling.attn_factor", 1)},
                 {"original_max_position_embeddings", original}});
  } else if (factor != 0 && type != "none") {
    rope.update({{"rope_type", type}, {"factor", factor}});
    if (own.choice<bool>("rope.scaling.type", type, {{"linear", false}, {"yarn", true}})) {
      rope.update({{"original_max_position_embeddings", original},
                   {"beta_fast", own.positive("rope.scaling.yarn_beta_fast", 32)},
                   {"beta_slow", own.positive("rope.scaling.yarn_beta_slow", 1)}});
    }
  }
  return rope;
}

// The pattern is a period, or a flag for each layer.
Json layer_types_from(const Config& own, int64_t layers, int64_t usual_period) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const Json flags = own.json().value(kPattern, Json());
  Json types = Json::array();
  for (int64_t i = 0; i < layers; ++i) {
    const bool slides = flags.is_array() ? i < flags.size() && flags[i] == true
                                         : (i + 1) % own.size(kPattern, usual_period) != 0;
    types.push_back(slides && own.count("attention.sliding_window", 0) > 0 ? "sliding_attention"
                                                                           : "full_attention");
  }
  return types;
}

}  // namespace

const GgufArchitecture& architecture_of(const GgufFile& file) {
  std::map<std::string_view, const GgufArchitecture*> all;
  for (const GgufArchitecture& each : gguf_architectures()) all[each.name] = &each;
  constexpr std::string_view kKey = "general.architecture";
  return *file.metadata.choice(kKey, file.metadata.text(kKey), all);
}

Json config_from_gguf(const GgufFile& file) {
  if (file.metadata.text("general.type", "model") != "model")
    file.metadata.reject("general.type", "expected a whole language model");
  const GgufArchitecture& architecture = architecture_of(file);
  const Config own = own_metadata(file, architecture.name);
  const auto embedding = file.tensors.find("token_embd.weight");
  if (embedding == file.tensors.end())
    throw InputError("{}: tensor token_embd.weight is missing", file.path);
  const int64_t layers = own.size("block_count") - own.count("nextn_predict_layers", 0);
  if (layers < 1 || layers > std::ssize(file.tensors))
    own.reject("block_count", "expected the number of layers that have tensors");
  const int64_t head_size = own.size(
      "attention.key_length", own.size("embedding_length") / own.size("attention.head_count"));
  Json config{{"model_type", architecture.model_types[0]},
              {"vocab_size", embedding->second.shape[0]},
              {"num_hidden_layers", layers},
              {"head_dim", head_size},
              {"tie_word_embeddings", !file.tensors.contains("output.weight")},
              {"rope_parameters", rope_from(file, own, architecture, head_size)}};
  Json keys = Json::parse(kLlamaKeys);
  keys.update(Json::parse(architecture.config));
  for (Json& value : keys) value = looked_up(value, file, own);
  config.merge_patch(keys);
  if (architecture.window_period > 0) {
    config["layer_types"] = layer_types_from(own, layers, architecture.window_period);
    if (const int64_t window = own.count("attention.sliding_window", 0); window > 0)
      config["sliding_window"] = window;
  }
  // Phi-3 reads this key before RoPE's own.
  if (const Json rope = config.value("rope_parameters", Json()); rope.contains("short_factor"))
    config["original_max_position_embeddings"] = rope["original_max_position_embeddings"];
  if (architecture.finish != nullptr) architecture.finish(config, own, file);
  return config;
}

}  // namespace proa
