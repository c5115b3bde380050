// Reading config.json's quantization_config, which says how a checkpoint is quantized.
#include <nlohmann/json.hpp>

#include "models/families/family.h"

namespace proa {
namespace {

// The extent of a block that spans its axis. No size in a config is larger.
constexpr int64_t kWholeAxis = 1 << 24;

void read_fp8_block(StorageSpec& storage, const Config& settings, std::string_view key) {
  storage.fp8_block = settings.counts(key);
  if (storage.fp8_block.size() != 2 || element_count(storage.fp8_block) == 0)
    settings.reject(key, "expected two sizes");
}

void read_compressed_floats(StorageSpec& storage, const Config& weights) {
  weights.require("type", R"("float")");
  weights.require("num_bits", "8");
  weights.require("symmetric", "true");
  storage.linears = storage.experts = QuantFormat::fp8;
  storage.fp8_block = weights.choice<Shape>(
      "strategy", weights.text("strategy"),
      {{"tensor", {kWholeAxis, kWholeAxis}}, {"channel", {1, kWholeAxis}}, {"block", {}}});
  if (storage.fp8_block.empty()) read_fp8_block(storage, weights, "block_structure");
}

// Proa reads two of this format's many schemes, FP8 and symmetric integers, if all layers have one.
void read_compressed_tensors(StorageSpec& storage, const Config& settings) {
  const Config groups = settings.object("config_groups");
  if (groups.json().size() != 1) settings.reject("config_groups", "Proa supports one");
  const bool has_floats = settings.choice<bool>(
      "format", settings.text("format"),
      {{"pack-quantized", false}, {"int-quantized", false}, {"float-quantized", true}});
  for (const char* key : {"kv_cache_scheme", "sparsity_config", "transform_config"}) {
    if (settings.is_set(key)) settings.reject(key, "Proa does not support it");
  }
  const Config scheme = groups.object(groups.json().begin().key());
  scheme.require("output_activations", "null");
  const Config weights = scheme.object("weights");
  if (has_floats) return read_compressed_floats(storage, weights);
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
      weights.choice<QuantFormat>("num_bits", std::to_string(weights.size("num_bits")),
                                  {{"4", QuantFormat::whole4}, {"8", QuantFormat::whole8}});
  if (weights.choice<bool>("strategy", weights.text("strategy"),
                           {{"group", true}, {"channel", false}}))
    storage.group = weights.size("group_size");
}

void read_bitsandbytes(StorageSpec& storage, const Config& settings) {
  if (!settings.flag("load_in_4bit", false))
    settings.reject("load_in_4bit", "Proa supports only bitsandbytes' 4-bit checkpoints");
  storage.packer = Packer::bitsandbytes;
  storage.linears = storage.experts = settings.choice<QuantFormat>(
      "bnb_4bit_quant_type", settings.text("bnb_4bit_quant_type", "fp4"),
      {{"nf4", QuantFormat::nf4}, {"fp4", QuantFormat::fp8}});
  storage.group = storage.fp8_block[1] = 64;  // For plans. Each tensor says its own.
}

void read_integer_groups(StorageSpec& storage, const Config& settings) {
  storage.linears = storage.experts =
      settings.choice<QuantFormat>("bits", std::to_string(settings.size("bits", 4)),
                                   {{"4", QuantFormat::whole4}, {"8", QuantFormat::whole8}});
  if (settings.number("group_size", 128) != -1) storage.group = settings.size("group_size", 128);
}

void read_gptq(StorageSpec& storage, const Config& settings) {
  read_integer_groups(storage, settings);
  settings.require("is_marlin_format", "false");
  settings.require("rotation", "null");
  settings.require("adapter", "null");
  const std::string_view key = settings.either("checkpoint_format", "format");
  storage.packer = settings.choice<Packer>(key, lower_case(settings.text(key, "gptq")),
                                           {{"gptq", Packer::gptq}, {"gptq_v2", Packer::gptq_v2}});
}

void read_awq(StorageSpec& storage, const Config& settings) {
  settings.require("bits", "4");
  settings.require("zero_point", "true");
  read_integer_groups(storage, settings);
  const std::string_view key = settings.either("version", "format");
  storage.packer =
      settings.choice<Packer>(key, lower_case(settings.text(key, "gemm")), {{"gemm", Packer::awq}});
}

void read_mxfp4(StorageSpec& storage, const Config& /*settings*/) {
  storage.experts = QuantFormat::fp4;
}

void read_fp8(StorageSpec& storage, const Config& settings) {
  storage.linears = storage.experts = QuantFormat::fp8;
  settings.require("fmt", R"("e4m3")");
  constexpr std::string_view kBlock = "weight_block_size";
  if (settings.has(kBlock)) return read_fp8_block(storage, settings, kBlock);
  if (settings.json().contains(kBlock)) storage.fp8_block = {kWholeAxis, kWholeAxis};
}

}  // namespace

void read_quantization(StorageSpec& storage, const Config& config) {
  if (!config.is_set("quantization_config")) return;
  const Config settings = config.object("quantization_config");
  const auto read = settings.choice<void (*)(StorageSpec&, const Config&)>(
      "quant_method", lower_case(settings.text("quant_method")),
      {{"fp8", read_fp8},
       {"mxfp4", read_mxfp4},
       {"compressed-tensors", read_compressed_tensors},
       {"bitsandbytes", read_bitsandbytes},
       {"gptq", read_gptq},
       {"awq", read_awq}});
  read(storage, settings);
  if (read == read_fp8 && config.text("expert_dtype", settings.text("expert_dtype", "")) == "fp4")
    storage.experts = QuantFormat::fp4;
}

}  // namespace proa
