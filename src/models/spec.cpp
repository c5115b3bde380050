#include <fmt/core.h>
#include <algorithm>
#include <nlohmann/json.hpp>

#include "models/family.h"

namespace proa {
namespace {

// Of this format's many schemes: one for all layers, of symmetric whole numbers.
void read_compressed_tensors(StorageSpec& storage, const Config& settings) {
  const Config groups = settings.object("config_groups");
  if (groups.json().size() != 1) settings.reject("config_groups", "Proa supports one");
  settings.choice<bool>("format", settings.text("format"),
                        {{"pack-quantized", true}, {"int-quantized", false}});
  for (const char* key : {"kv_cache_scheme", "sparsity_config", "transform_config"}) {
    if (settings.is_set(key)) settings.reject(key, "Proa does not support it");
  }
  const Config scheme = groups.object(groups.json().begin().key());
  scheme.require("output_activations", "null");
  const Config weights = scheme.object("weights");
  const Config inputs = scheme.object("input_activations");
  for (const Config* part : {&weights, &inputs}) {
    part->require("type", R"("int")");
    part->require("symmetric", "true");
  }
  inputs.require("num_bits", "8");
  inputs.require("dynamic", "true");
  storage.rounds_inputs = scheme.is_set("input_activations");
  if (settings.text("format") == "int-quantized") weights.require("num_bits", "8");
  storage.linears = storage.experts =
      weights.choice<Coding>("num_bits", std::to_string(weights.size("num_bits")),
                             {{"4", Coding::whole4}, {"8", Coding::whole8}});
  if (weights.choice<bool>("strategy", weights.text("strategy"),
                           {{"group", true}, {"channel", false}}))
    storage.group = weights.size("group_size");
}

void read_quantization(StorageSpec& storage, const Config& config) {
  if (!config.is_set("quantization_config")) return;
  const Config settings = config.object("quantization_config");
  storage.experts = settings.choice<Coding>(
      "quant_method", settings.text("quant_method"),
      {{"fp8", Coding::fp8}, {"mxfp4", Coding::fp4}, {"compressed-tensors", Coding::whole8}});
  if (storage.experts == Coding::whole8) return read_compressed_tensors(storage, settings);
  if (storage.experts == Coding::fp4) return;
  storage.linears = Coding::fp8;
  if (config.text("expert_dtype", settings.text("expert_dtype", "")) == "fp4") {
    storage.experts = Coding::fp4;
  }
  settings.require("fmt", R"("e4m3")");
  if (!settings.has("weight_block_size")) return;
  storage.fp8_block = settings.counts("weight_block_size");
  if (storage.fp8_block.size() != 2 || element_count(storage.fp8_block) == 0) {
    settings.reject("weight_block_size", "expected two sizes");
  }
}

int64_t longest_row(const AttentionSpec& mixer) {
  return mixer.rotary ? mixer.rotary->longest_row : 0;
}

int64_t longest_row(const DeltaNetSpec& /*mixer*/) {
  return 0;
}

int64_t longest_row(const auto& mixer) {
  return mixer.rotary.longest_row;
}

}  // namespace

DecoderSpec describe(const Config& config) {
  static const std::map<std::string_view, DecoderSpec (*)(const Config&)> families{
#define PROA_FAMILY(NAME) {#NAME, family::NAME},
#include "families.inc"
#undef PROA_FAMILY
  };
  DecoderSpec spec = config.choice("model_type", config.text("model_type"), families)(config);
  read_quantization(spec.storage, config);
  spec.initial_deviation = config.number("initializer_range", spec.initial_deviation);
  std::erase_if(spec.dropout_keys,
                [&](const std::string& key) { return config.number(key, 0) <= 0; });
  spec.longest_row = spec.learned_positions;
  for (const LayerSpec& layer : spec.layers) {
    const int64_t limit = std::visit([](const auto& m) { return longest_row(m); }, layer.mixer);
    if (limit > 0) spec.longest_row = limit;
  }
  for (int64_t i = 0; i < spec.stored_predictors; ++i) {
    spec.storage.unread.push_back(
        fmt::format(".{}.{}.", spec.names.layers, spec.layers.size() + i));
  }
  return spec;
}

bool allows_forks(const DecoderSpec& spec) {
  return std::ranges::all_of(spec.layers, [](const LayerSpec& layer) {
    const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
    return std::holds_alternative<AttentionSpec>(layer.mixer) ||
           (latent != nullptr && !latent->indexer);
  });
}

}  // namespace proa
