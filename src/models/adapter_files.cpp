// Reading and writing PEFT's adapter_config.json and adapter_model.safetensors.
#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/compiler/evaluate.h"
#include "engine/ops/movement.h"
#include "models/adapter.h"
#include "models/quantize.h"
#include "models/stored.h"

namespace proa {
namespace {

// Our part of adapter_config.json, which is there only if the base is changed as it loads.
constexpr const char* kBaseRecord = "proa_base";
constexpr int kBaseRecordVersion = 1;

// PEFT holds a stack's factors as matrices: A as [experts * rank, in], B as [out, rank * experts].
bool has_experts_last(const Parameter& factor) {
  return factor.shape.size() == 3 && factor.name.ends_with(kSecondFactor);
}

Shape shape_in_file(const Parameter& factor) {
  const Shape& shape = factor.shape;
  if (has_experts_last(factor)) return {shape[1], shape[2] * shape[0]};
  if (!factor.name.ends_with(kFirstFactor) || shape.size() == 4) return shape;
  return {element_count(shape) / shape.back(), shape.back()};
}

Tensor for_file(const Parameter& factor) {
  return reshape(has_experts_last(factor) ? permute(factor.value(), {1, 2, 0}) : factor.value(),
                 shape_in_file(factor));
}

Tensor from_file(const Parameter& factor, const TensorMap& tensors, const fs::path& file) {
  const auto found = tensors.find(factor.name);
  if (found == tensors.end()) {
    throw InputError(
        "{}: tensor {} is missing; the adapter is incomplete or belongs to another model",
        file.string(), factor.name);
  }
  const Tensor matrix = view_of(factor.name, found->second, shape_in_file(factor),
                                "the base model with the adapter's rank");
  const Shape& shape = factor.shape;
  if (!has_experts_last(factor)) return reshape(matrix, shape);
  const Tensor stack = permute(reshape(matrix, {shape[1], shape[2], shape[0]}), {2, 0, 1});
  return constant(stack.type(), bytes_of(stack));
}

void refuse_other_maths(const Config& config) {
  if (config.text("peft_type", "LORA") != "LORA") config.reject("peft_type", "Proa supports LORA");
  if (config.text("bias", "none") != "none") config.reject("bias", "Proa supports none");
  for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "layer_replication",
                          "trainable_token_indices", "alora_invocation_tokens", "arrow_config"}) {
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

// An adapter that was made under transformers 4 has the checkpoint's names, and one that was made
// for a body without a head lacks the body's prefix.
void rename_factors(TensorMap& tensors, const Network& network) {
  const std::string& body = network.spec().names.body;
  for (const Linear& layer : network.linears) {
    const std::string bare = layer.name.substr(layer.name.starts_with(body) ? body.size() : 0);
    for (const std::string_view factor : {kFirstFactor, kSecondFactor}) {
      auto tensor = tensors.extract(adapter_prefix(layer.name).append(factor));
      if (!tensor && network.spec().head.task == Task::embedding)
        tensor = tensors.extract(adapter_prefix(bare).append(factor));
      if (!tensor) continue;
      tensor.key() = adapter_prefix(peft_name(layer, network.spec())).append(factor);
      tensors.insert(std::move(tensor));
    }
  }
}

// A list of targets is checked against the tensors. With a pattern, a filter or renamed modules,
// and in MTP heads, the tensors decide.
std::vector<std::string> module_targets(const Config& config, const TensorMap& tensors,
                                        const Network& network) {
  const bool is_listed = config.json().value("target_modules", Json()).is_array() &&
                         config.is_set("target_modules") && !config.is_set("layers_to_transform") &&
                         !config.is_set("exclude_modules") &&
                         network.spec().storage.module_renames.empty();
  std::vector<std::string> targets;
  if (is_listed) targets = config.texts("target_modules");
  for (const Linear& layer : network.linears) {
    if ((!is_listed || layer.weight->in_mtp_head) && layer.kind == Linear::Kind::module &&
        tensors.contains(adapter_prefix(peft_name(layer, network.spec())).append(kFirstFactor))) {
      targets.push_back(layer.name);
    }
  }
  return targets;
}

// PEFT builds no MTP heads, so only their full names select them.
std::vector<Linear*> targeted_layers(Network& network, const std::vector<std::string>& modules,
                                     const std::vector<std::string>& weights,
                                     const fs::path& config_file) {
  std::set<std::string_view> used;
  std::vector<Linear*> layers;
  for (Linear& layer : network.linears) {
    if (layer.kind == Linear::Kind::fixed) continue;
    const bool is_module = layer.kind == Linear::Kind::module;
    const std::string& name = is_module ? layer.name : layer.weight->name;
    for (const std::string& target : is_module ? modules : weights) {
      if (layer.weight->in_mtp_head ? name != target : !is_named(name, target)) continue;
      used.insert(target);
      if (layer.is_adaptable() && (layers.empty() || layers.back() != &layer))
        layers.push_back(&layer);
    }
  }
  for (const auto& [key, targets] :
       {std::pair("target_modules", &modules), std::pair("target_parameters", &weights)}) {
    for (const std::string& target : *targets) {
      if (!used.contains(target)) reject_target(network, config_file.string() + ": " + key, target);
    }
  }
  return layers;
}

template <class Read>
LoraSettings::Exceptions exceptions_in(const Config& patterns, const Read& read) {
  LoraSettings::Exceptions exceptions;
  for (const auto& item : patterns.json().items()) {
    exceptions.emplace_back(item.key(), std::invoke(read, patterns, item.key(), std::nullopt));
  }
  return exceptions;
}

Json number(double value) {
  return value == std::floor(value) ? Json(static_cast<int64_t>(value)) : Json(value);
}

// In a model with experts, other towers or a classifier, PEFT takes a short name to mean more than
// it did.
void add_targets(Json& json, const Model& model) {
  const std::deque<Linear>& layers = model.network.linears;
  if (std::ranges::count(layers, Linear::Kind::stack, &Linear::kind) == 0 &&
      predicts_tokens(model.network.spec().head.task) && !model.config.has("text_config") &&
      !model.network.spec().vision) {
    json["target_modules"] = model.lora->targets;
    return;
  }
  json["target_modules"] = Json::array();
  for (const Linear& layer : layers) {
    if (!layer.lora) continue;
    const bool is_module = layer.kind == Linear::Kind::module;
    // PEFT takes a gate_proj that it cannot find for an old name of the experts', at twice the
    // rank.
    if (is_module && layer.weight->in_mtp_head) continue;
    json[is_module ? "target_modules" : "target_parameters"].push_back(
        is_module ? peft_name(layer, model.network.spec()) : layer.weight->name);
  }
}

std::array<std::string, 2> table_names(const ModelSpec& spec) {
  return {spec.names.body + spec.names.embedding + ".weight", spec.names.lm_head};
}

// PEFT also saves the tables unasked, if they have grown. Its copies of tied tables are trained
// apart, unless it is told otherwise.
std::vector<std::string> load_whole_modules(Model& model, const Config& config,
                                            TensorMap& tensors) {
  std::vector<std::string> endings = config.texts("modules_to_save");
  const bool trains_apart = !endings.empty() && !config.flag("ensure_weight_tying", false);
  std::vector<TensorMap::iterator> tables;
  for (const std::string& name : table_names(model.network.spec())) {
    const auto found = tensors.find(std::string(kAdapterRoot) + name);
    if (found == tensors.end()) continue;
    tables.push_back(found);
    endings.push_back(module_of(name));
    // With these it may write its wrapper's two members as well, which it never reads.
    for (const char* member : {"modules_to_save.weight", "original_module.weight"}) {
      tensors.erase(adapter_prefix(module_of(name)) + member);
    }
  }
  if (model.network.spec().tied_head && !tables.empty()) {
    if (tables.size() == 2 ? tables[0]->second.bytes != tables[1]->second.bytes : trains_apart) {
      model.network.untie_head();
    } else if (tables.size() == 2) {
      tables[1]->second.file->release(tables[1]->second.bytes);
      tensors.erase(tables[1]);
    }
  }
  return copy_modules(model, endings);
}

void add_base_record(Json& json, const ModelSource& source) {
  if (source.quant_format == QuantFormat::none && source.new_tokens.empty()) return;
  json[kBaseRecord] = {{"version", kBaseRecordVersion},
                       {"weight_quantize_algo", name_of(source.quant_format)},
                       {"block_size", kQuantizedBlock},
                       {"first_new_token", source.new_tokens.begin},
                       {"new_tokens", source.new_tokens.end - source.new_tokens.begin}};
}

}  // namespace

void read_base_record(ModelSource& source) {
  const Config record =
      Config::read_if_present(source.adapter / kAdapterConfigFile).object(kBaseRecord);
  if (record.json().empty()) return;
  if (record.size("version") != kBaseRecordVersion) record.reject("version", "upgrade Proa");
  record.require("block_size", std::to_string(kQuantizedBlock));
  source.quant_format = record.choice("weight_quantize_algo", record.text("weight_quantize_algo"),
                                      load_time_formats());
  const int64_t first = record.count("first_new_token");
  source.new_tokens = {first, first + record.count("new_tokens")};
  if (first == 0 && !source.new_tokens.empty())
    record.reject("first_new_token", "expected 1 or more");
}

int64_t adapted_vocabulary(const ModelSpec& spec, const fs::path& folder) {
  if (!fs::exists(adapter_weights_file(folder))) return 0;
  const TensorMap tensors = read_weights_file(adapter_weights_file(folder));
  for (const std::string& name : table_names(spec)) {
    const auto found = tensors.find(std::string(kAdapterRoot) + name);
    if (found != tensors.end() && found->second.type.shape.size() == 2)
      return found->second.type.shape[0];
  }
  return 0;
}

void load_adapter(Model& model, const fs::path& folder) {
  const fs::path config_file = folder / kAdapterConfigFile;
  const fs::path weights_file = adapter_weights_file(folder);
  const Config config = Config::read(config_file);
  refuse_other_maths(config);
  TensorMap tensors = read_weights_file(weights_file);
  rename_factors(tensors, model.network);
  const double dropout = config.number("lora_dropout", 0);
  if (dropout < 0 || dropout >= 1) config.reject("lora_dropout", "expected at least 0 and below 1");
  const LoraSettings settings{
      .rank = config.size("r", 8),
      .alpha = config.number("lora_alpha", 8),
      .dropout = dropout,
      .rank_stabilized = config.flag("use_rslora", false),
      .targets = module_targets(config, tensors, model.network),
      .ranks = exceptions_in(config.object("rank_pattern"), &Config::size),
      .alphas = exceptions_in(config.object("alpha_pattern"), &Config::number),
      .whole_modules = load_whole_modules(model, config, tensors)};
  attach_adapter(model, settings,
                 targeted_layers(model.network, settings.targets, config.texts("target_parameters"),
                                 config_file));
  for (Parameter& factor : model.lora_parameters) {
    factor.stored = from_file(factor, tensors, weights_file);
    factor.file_bytes = tensors.extract(factor.name).mapped().bytes;
  }
  if (!tensors.empty()) {
    throw InputError("{}: tensor {} adapts no layer that Proa can adapt in this model",
                     weights_file.string(), tensors.begin()->first);
  }
  if (model.lora_parameters.empty()) throw InputError("{}: has no tensors", weights_file.string());
}

void restore_adapter(const Model& model, const fs::path& folder) {
  const fs::path file = adapter_weights_file(folder);
  const TensorMap tensors = read_weights_file(file);
  for (const Parameter& factor : model.lora_parameters) {
    assign({{factor.state, cast(from_file(factor, tensors, file), DType::f32)}});
  }
}

ModelFiles adapter_files(const Model& model) {
  std::vector<SavedTensor> tensors;
  for (const Parameter& factor : model.lora_parameters) {
    tensors.push_back(source_of(factor.name, {DType::f32, shape_in_file(factor)},
                                [&factor] { return for_file(factor); }));
  }
  const ModelSpec& spec = model.network.spec();
  const bool holds_tied_tables = spec.tied_head && model.network.lm_head().replacement != nullptr;
  if (holds_tied_tables) {
    const Parameter& head = model.network.lm_head();
    tensors.push_back(source_of(std::string(kAdapterRoot) + spec.names.lm_head,
                                {DType::f32, head.shape}, [&head] { return head.value(); }));
  }
  const LoraSettings& lora = *model.lora;
  Json json{{"peft_type", "LORA"},
            {"task_type", peft_task_type(spec.head.task)},
            {"base_model_name_or_path", model.source.name},
            {"r", lora.rank},
            {"lora_alpha", number(lora.alpha)},
            {"lora_dropout", lora.dropout},
            {"use_rslora", lora.rank_stabilized},
            {"fan_in_fan_out", model.network.spec().in_by_out},
            {"bias", "none"},
            {"inference_mode", true}};
  for (const auto& [pattern, rank] : lora.ranks) json["rank_pattern"][pattern] = number(rank);
  for (const auto& [pattern, alpha] : lora.alphas) json["alpha_pattern"][pattern] = number(alpha);
  add_targets(json, model);
  if (!lora.whole_modules.empty()) json["modules_to_save"] = lora.whole_modules;
  if (holds_tied_tables) json["ensure_weight_tying"] = true;
  if (!model.source.revision.empty()) json["revision"] = model.source.revision;
  add_base_record(json, model.source);
  const std::string base = model.stored.tensors().empty() ? "" : model.fingerprint();
  return {std::string(kAdapterWeightsFile), std::move(tensors),
          [json, base, head = head_record(model)](const fs::path& folder) {
            if (!head.is_null()) write_json(folder / kHeadFile, head);
            if (!base.empty()) write_fingerprint(base, folder);
            write_json(folder / kAdapterConfigFile, json);
          }};
}

int64_t adapted_mtp_heads(const ModelSpec& spec, const fs::path& folder) {
  if (spec.stored_mtp_heads == 0) return 0;
  const TensorMap tensors = read_weights_file(adapter_weights_file(folder));
  int64_t count = spec.stored_mtp_heads;
  for (; count > 0; --count) {
    const std::string prefix = adapter_prefix(
        fmt::format("{}{}.{}", spec.names.body, spec.names.layers, spec.layers.size() + count - 1));
    const auto next = tensors.lower_bound(prefix);
    if (next != tensors.end() && next->first.starts_with(prefix)) break;
  }
  return count;
}

}  // namespace proa
