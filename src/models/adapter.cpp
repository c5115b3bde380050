#include "models/adapter.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/strings.h"
#include "models/stored.h"

namespace proa {
namespace {

std::string tensor_name(const Linear& layer, char matrix) {
  return fmt::format("base_model.model.{}.lora_{}.weight", layer.name, matrix);
}

bool matches(const Linear& layer, const std::string& target) {
  return layer.name == target || layer.name.ends_with("." + target);
}

// "q_proj", "k_proj", ...: the names that select every linear layer.
std::vector<std::string> short_names(const Decoder& decoder) {
  std::vector<std::string> names;
  for (const Linear& layer : decoder.linears) {
    std::string name = layer.name.substr(layer.name.rfind('.') + 1);
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

void attach(Model& model, LoraSettings settings, std::string_view targets_key) {
  const std::vector<std::string> all = short_names(model.decoder);
  if (settings.targets.empty()) settings.targets = all;
  for (const std::string& target : settings.targets) {
    if (std::ranges::none_of(model.decoder.linears,
                             [&](const Linear& layer) { return matches(layer, target); })) {
      const std::vector<std::string_view> choices(all.begin(), all.end());
      throw InputError("{}: \"{}\" is not a layer that LoRA can adapt in this model; expected {}",
                       targets_key, target, list_choices(choices));
    }
  }
  const auto rank = static_cast<double>(settings.rank);
  const double scale = settings.alpha / (settings.rank_stabilized ? std::sqrt(rank) : rank);
  for (Linear& layer : model.decoder.linears) {
    if (std::ranges::none_of(settings.targets,
                             [&](const std::string& target) { return matches(layer, target); })) {
      continue;
    }
    const Initial uniform{Initial::Law::uniform, 1 / std::sqrt(layer.inputs())};
    Parameters& into = model.lora_parameters;
    const Parameter& a = into.emplace_back(
        Parameter{tensor_name(layer, 'A'), {settings.rank, layer.inputs()}, uniform});
    const Parameter& b =
        into.emplace_back(Parameter{tensor_name(layer, 'B'), {layer.outputs(), settings.rank}});
    layer.lora = {&a, &b, scale, settings.dropout};
  }
  model.lora = std::move(settings);
}

void refuse_other_maths(const Config& config) {
  if (config.text("peft_type", "LORA") != "LORA") config.reject("peft_type", "Proa supports LORA");
  if (config.text("bias", "none") != "none") config.reject("bias", "Proa supports none");
  for (const char* key :
       {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "rank_pattern", "alpha_pattern",
        "modules_to_save", "layer_replication", "trainable_token_indices", "target_parameters",
        "alora_invocation_tokens", "arrow_config"}) {
    if (config.is_set(key))
      config.reject(key, "that is not implemented; merge the adapter with PEFT");
  }
  // The other methods also change the base weights when PEFT loads the adapter.
  static const std::set<std::string> harmless{"gaussian", "eva", "orthogonal"};
  const Json method = config.json().value("init_lora_weights", Json());
  if (method.is_string() && !harmless.contains(method.get<std::string>())) {
    config.reject("init_lora_weights", "convert the adapter to plain LoRA with PEFT");
  }
}

// A list of targets is checked against the tensors. With a pattern or a filter, the tensors decide.
std::vector<std::string> targets_of(const Config& config, const TensorMap& tensors,
                                    const Decoder& decoder) {
  if (config.json().value("target_modules", Json()).is_array() && config.is_set("target_modules") &&
      !config.is_set("layers_to_transform") && !config.is_set("exclude_modules")) {
    return config.texts("target_modules");
  }
  std::vector<std::string> targets;
  for (const Linear& layer : decoder.linears) {
    if (tensors.contains(tensor_name(layer, 'A'))) targets.push_back(layer.name);
  }
  return targets;
}

}  // namespace

void add_adapter(Model& model, LoraSettings settings) {
  attach(model, std::move(settings), "lora_target");
}

void load_adapter(Model& model, const fs::path& folder) {
  const fs::path config_file = folder / kAdapterConfigFile;
  const fs::path weights_file = folder / kAdapterWeightsFile;
  const Config config = Config::read(config_file);
  refuse_other_maths(config);
  TensorMap tensors = read_safetensors(weights_file);
  const double dropout = config.number("lora_dropout", 0);
  if (dropout < 0 || dropout >= 1) config.reject("lora_dropout", "expected at least 0 and below 1");
  attach(model,
         {.rank = config.size("r", 8),
          .alpha = config.number("lora_alpha", 8),
          .dropout = dropout,
          .rank_stabilized = config.flag("use_rslora", false),
          .targets = targets_of(config, tensors, model.decoder)},
         config_file.string() + ": target_modules");
  for (Parameter& parameter : model.lora_parameters) {
    const auto entry = tensors.extract(parameter.name);
    if (entry.empty()) {
      throw InputError(
          "{}: tensor {} is missing; the adapter is incomplete or belongs to another model",
          weights_file.string(), parameter.name);
    }
    parameter.stored = view_of(parameter.name, entry.mapped(), parameter.shape,
                               "the base model with the adapter's rank");
    parameter.file_bytes = entry.mapped().bytes;
  }
  if (!tensors.empty()) {
    throw InputError("{}: tensor {} adapts no layer that Proa can adapt in this model",
                     weights_file.string(), tensors.begin()->first);
  }
}

void save_adapter(const Model& model, const fs::path& folder) {
  std::vector<TensorSource> tensors;
  for (const Parameter& parameter : model.lora_parameters) {
    tensors.push_back(source_of(parameter.name, {DType::f32, parameter.shape},
                                [&parameter] { return parameter.value(); }));
  }
  write_safetensors(folder / kAdapterWeightsFile, tensors);
  const LoraSettings& lora = *model.lora;
  const bool is_whole = lora.alpha == std::floor(lora.alpha);
  write_json(folder / kAdapterConfigFile,
             {{"peft_type", "LORA"},
              {"task_type", "CAUSAL_LM"},
              {"base_model_name_or_path", model.source.name},
              {"r", lora.rank},
              {"lora_alpha", is_whole ? Json(static_cast<int64_t>(lora.alpha)) : Json(lora.alpha)},
              {"lora_dropout", lora.dropout},
              {"use_rslora", lora.rank_stabilized},
              {"target_modules", lora.targets},
              {"fan_in_fan_out", model.decoder.spec().in_by_out},
              {"bias", "none"},
              {"inference_mode", true}});
}

}  // namespace proa
