#include "models/spec.h"

#include <map>

#include "core/error.h"
#include "core/strings.h"

namespace proa {
namespace {

constexpr int64_t kMaxLayers = 4096;

template <class T>
T choose(const Config& config, std::string_view key, const std::string& name,
         const std::map<std::string_view, T>& table) {
  if (const auto found = table.find(name); found != table.end()) return found->second;
  std::vector<std::string_view> names;
  names.reserve(table.size());
  for (const auto& entry : table) names.push_back(entry.first);
  config.reject(key, "Proa supports " + list_choices(names));
}

}  // namespace

DecoderSpec describe(const Config& config) {
  static const std::map<std::string_view, DecoderSpec (*)(const Config&)> families{
      {"gpt2", family::gpt2},
      {"llama", family::llama},
      {"qwen2", family::qwen2},
      {"qwen3", family::qwen3},
  };
  const auto family = choose(config, "model_type", config.text("model_type"), families);
  if (config.is_set("quantization_config")) {
    config.reject("quantization_config", "quantized models are not supported; use the original");
  }
  DecoderSpec spec = family(config);
  spec.initial_deviation = config.number("initializer_range", spec.initial_deviation);
  std::erase_if(spec.dropout_keys,
                [&](const std::string& key) { return config.number(key, 0) <= 0; });
  return spec;
}

size_t layer_count(const Config& config, std::string_view key) {
  if (config.size(key) > kMaxLayers) config.reject(key, fmt::format("the limit is {}", kMaxLayers));
  return config.size(key);
}

Activation activation_of(const Config& config, std::string_view key, const std::string& fallback) {
  static const std::map<std::string_view, Activation> activations{
      {"silu", Activation::silu},
      {"swish", Activation::silu},
      {"relu", Activation::relu},
      {"gelu", Activation::gelu},
      {"gelu_new", Activation::gelu_tanh},
      {"gelu_fast", Activation::gelu_tanh},
      {"gelu_pytorch_tanh", Activation::gelu_tanh},
  };
  return choose(config, key, config.text(key, fallback), activations);
}

}  // namespace proa
