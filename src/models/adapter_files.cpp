// Reading and writing PEFT's adapter_config.json and adapter_model.safetensors.
#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <set>

#include "engine/compiler/evaluate.h"
#include "engine/ops/movement.h"
#include "models/adapter_names.h"
#include "models/adapter_tables.h"
#include "models/quantize.h"
#include "models/stored.h"

namespace proa {
namespace {

// Our part of adapter_config.json, which is there only if the base is changed as it loads.
constexpr const char* kBaseRecord = "proa_base";
// A record with merged adapters has the second version, which earlier releases refuse.
constexpr int kBaseRecordVersion = 1;
constexpr int kVersionWithMerges = 2;
// PEFT loads no adapter on experts or routers whose lora_dropout is above 0, so this key holds it.
constexpr const char* kOwnDropout = "proa_lora_dropout";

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

// PiSSA's initial factors are not saved by themselves.
bool is_saved(const Parameter& parameter) {
  return parameter.name.starts_with(kAdapterRoot);
}

// A PiSSA adapter is saved as plain LoRA of twice the rank, which takes off the initial update and
// adds the trained one. Returns what is saved for each of its factors.
std::map<const Parameter*, std::function<Tensor()>> doubled_factors(const Network& network) {
  std::map<const Parameter*, std::function<Tensor()>> doubled;
  for (const Linear& layer : network.linears) {
    if (!layer.lora || layer.lora->initial_a == nullptr) continue;
    doubled[layer.lora->a] = [&lora = *layer.lora] { return lora.first(); };
    doubled[layer.lora->b] = [&lora = *layer.lora] { return lora.second(); };
  }
  return doubled;
}

int64_t axis_of_rank(const Parameter& factor) {
  return factor.name.ends_with(kFirstFactor) ? 0 : 1;
}

Parameter with_twice_the_rank(const Parameter& factor) {
  Parameter wider{.name = factor.name, .shape = factor.shape};
  wider.shape[axis_of_rank(factor)] *= 2;
  return wider;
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

// The alpha that keeps the scale.
double alpha_at_twice_the_rank(const LoraSettings& settings, double alpha) {
  return alpha * (settings.rank_stabilized ? std::numbers::sqrt2 : 2);
}

void refuse_other_maths(const Config& config) {
  if (config.text("peft_type", "LORA") != "LORA") config.reject("peft_type", "Proa supports LORA");
  if (config.text("bias", "none") != "none") config.reject("bias", "Proa supports none");
  for (const char* key : {"use_qalora", "use_bdlora", "lora_bias", "layer_replication",
                          "alora_invocation_tokens", "arrow_config", "kasa_config"}) {
    if (config.is_set(key))
      config.reject(key, "that is not implemented; merge the adapter with PEFT");
  }
  // The other methods also change the base weights when PEFT loads the adapter. With pissa_niter_N
  // that change is random, and so cannot be made again.
  static const std::set<std::string> known{"gaussian", "eva", "orthogonal", "pissa"};
  const Json method = config.json().value("init_lora_weights", Json());
  if (method.is_string() && !known.contains(method.get<std::string>())) {
    config.reject("init_lora_weights", "convert the adapter to plain LoRA with PEFT");
  }
}

// A list of targets is checked against the tensors, unless a filter narrows it or the modules have
// been renamed. As in PEFT, some of its names may select nothing.
std::vector<std::string> listed_targets(const Config& config, bool is_renamed) {
  const bool is_listed = config.json().value("target_modules", Json()).is_array() &&
                         !config.is_set("layers_to_transform") &&
                         !config.is_set("exclude_modules") && !is_renamed;
  return is_listed ? config.texts("target_modules") : std::vector<std::string>();
}

// Whether the config says if a layer is adapted. For any other, the tensors do: PEFT builds no MTP
// heads, a text model's class has no tower, tied tables follow each other, and routers were
// modules.
bool must_be_listed(const Linear& layer, const ModelSpec& spec, bool has_list) {
  if (layer.kind != Linear::Kind::module) return layer.kind == Linear::Kind::stack;
  return has_list && !layer.weight->in_mtp_head && part_of(spec, layer.name) == ModelPart::language;
}

// Returns the layers to adapt. `targets` are the listed ones, and become names that select them.
std::vector<Linear*> targeted_layers(Network& network, const Config& config,
                                     const TensorMap& tensors, const StackFactors& stacks,
                                     std::vector<std::string>& targets) {
  const ModelSpec& spec = network.spec();
  const std::vector<std::string> listed = std::exchange(targets, {});
  const std::vector<std::string> weights = config.texts("target_parameters");
  std::map<std::string_view, std::string> in_full;  // A target may be a full name in another class.
  for (const auto* names : {&listed, &weights}) {
    for (const std::string& name : *names) in_full[name] = transformers_name(name, spec);
  }
  std::set<std::string_view> used;
  std::vector<Linear*> layers;
  for (Linear* layer : layers_of(network)) {
    if (layer->kind == Linear::Kind::fixed) continue;
    const std::string& name = is_module(*layer) ? layer->name : layer->weight->name;
    const bool is_in_mtp_head = layer->weight->in_mtp_head;
    const std::string* target = nullptr;
    for (const std::string& each : is_module(*layer) ? listed : weights) {
      if (name != in_full[each] && (is_in_mtp_head || !is_named(name, each))) continue;
      used.insert(each);
      target = &each;
    }
    const bool has_factor =
        tensors.contains(adapter_prefix(peft_name(*layer, spec)).append(factor_names(*layer)[0]));
    const bool is_adapted = must_be_listed(*layer, spec, !listed.empty())
                                ? target != nullptr || stacks.contains(layer)
                                : has_factor || (!is_module(*layer) && target != nullptr);
    if (!is_adapted) continue;
    if (!layer->is_table() && !layer->is_adaptable()) continue;
    layers.push_back(layer);
    const std::string& own = target != nullptr ? *target : name;
    if (is_module(*layer) && std::ranges::count(targets, own) == 0) targets.push_back(own);
  }
  for (const auto& [key, names] :
       {std::pair("target_modules", &listed), std::pair("target_parameters", &weights)}) {
    const auto is_used = [&](const std::string& name) { return used.contains(name); };
    if (!names->empty() && std::ranges::none_of(*names, is_used) &&
        (names == &weights || weights.empty()))
      reject_target(network, fmt::format("{}: {}", kAdapterConfigFile, key), names->front());
  }
  std::ranges::stable_sort(targets, {}, [&](const std::string& target) {
    return std::ranges::find(listed, target) - listed.begin();
  });
  return layers;
}

// Joined gate and up projections have twice the rank, at the same scale.
void widen_joined_stacks(LoraSettings& settings, const Config& config) {
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (config.is_set(key)) config.reject(key, "that is not implemented for single experts");
  }
  settings.ranks = {{"experts.gate_up_proj", 2 * settings.rank}};
  settings.alphas = {{"experts.gate_up_proj", alpha_at_twice_the_rank(settings, settings.alpha)}};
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
    // PEFT takes a gate_proj that it cannot find for an old name of the experts', at twice the
    // rank.
    if (is_module(layer) && layer.weight->in_mtp_head) continue;
    json[is_module(layer) ? "target_modules" : "target_parameters"].push_back(
        is_module(layer) ? peft_name(layer, model.network.spec()) : layer.weight->name);
  }
  for (const Table& table : model.network.tables) {
    if (table.lora) json["target_modules"].push_back(table.name);
  }
}

// The settings that the saved factors go with.
LoraSettings as_saved(LoraSettings settings) {
  if (!settings.pissa_iterations) return settings;
  settings.rank *= 2;
  settings.alpha = alpha_at_twice_the_rank(settings, settings.alpha);
  for (auto& [pattern, rank] : settings.ranks) rank *= 2;
  for (auto& [pattern, alpha] : settings.alphas) alpha = alpha_at_twice_the_rank(settings, alpha);
  return settings;
}

Config base_record_of(const fs::path& folder) {
  Config record = Config::read_if_present(folder / kAdapterConfigFile).object(kBaseRecord);
  if (!record.json().empty() && record.size("version") > kVersionWithMerges)
    record.reject("version", "upgrade Proa");
  return record;
}

void add_base_record(Json& json, const ModelSource& source) {
  if (source.quant_format == QuantFormat::none && source.new_tokens.empty() &&
      source.merged_adapters.empty())
    return;
  json[kBaseRecord] = {
      {"version", source.merged_adapters.empty() ? kBaseRecordVersion : kVersionWithMerges},
      {"weight_quantize_algo", name_of(source.quant_format)},
      {"block_size", kQuantizedBlock},
      {"first_new_token", source.new_tokens.begin},
      {"new_tokens", source.new_tokens.end - source.new_tokens.begin}};
  for (const fs::path& folder : source.merged_adapters)
    json[kBaseRecord]["merged_adapters"].push_back(folder.string());
}

}  // namespace

void read_base_record(ModelSource& source) {
  const Config record = base_record_of(source.adapter);
  if (record.json().empty()) return;
  record.require("block_size", std::to_string(kQuantizedBlock));
  source.quant_format = record.choice("weight_quantize_algo", record.text("weight_quantize_algo"),
                                      load_time_formats());
  const int64_t first = record.count("first_new_token");
  source.new_tokens = {first, first + record.count("new_tokens")};
  if (first == 0 && !source.new_tokens.empty())
    record.reject("first_new_token", "expected 1 or more");
}

std::vector<fs::path> recorded_merges(const fs::path& folder) {
  const std::vector<std::string> names = base_record_of(folder).texts("merged_adapters");
  for (const std::string& name : names) {
    if (fs::exists(fs::path(name) / kAdapterConfigFile)) continue;
    throw InputError(
        "{} was trained after {} had been merged, which is no longer there; list both in lora_path",
        folder.string(), name);
  }
  return {names.begin(), names.end()};
}

void load_adapter(Model& model, const fs::path& folder) {
  Network& network = model.network;
  const fs::path weights_file = adapter_weights_file(folder);
  const Config config = Config::read(folder / kAdapterConfigFile);
  refuse_other_maths(config);
  TensorMap tensors = read_adapter_tensors(folder, network.spec());
  const bool is_renamed =
      rename_for(network, tensors) || !network.spec().storage.module_renames.empty();
  const char* dropout_key = config.has(kOwnDropout) ? kOwnDropout : "lora_dropout";
  const double dropout = config.number(dropout_key, 0);
  if (dropout < 0 || dropout >= 1) config.reject(dropout_key, "expected at least 0 and below 1");
  const bool is_pissa = config.json().value("init_lora_weights", Json()) == "pissa";
  LoraSettings settings{.rank = config.size("r", 8),
                        .alpha = config.number("lora_alpha", 8),
                        .dropout = dropout,
                        .rank_stabilized = config.flag("use_rslora", false),
                        .ranks = exceptions_in(config.object("rank_pattern"), &Config::size),
                        .alphas = exceptions_in(config.object("alpha_pattern"), &Config::number),
                        .whole_modules = load_whole_modules(model, config, tensors),
                        .dora = config.flag("use_dora", false),
                        .pissa_iterations = is_pissa ? std::optional(-1) : std::nullopt};
  const StackFactors stacks = take_expert_factors(network, settings.rank, tensors);
  if (!stacks.empty()) widen_joined_stacks(settings, config);
  settings.targets = listed_targets(config, is_renamed || !stacks.empty());
  const std::vector<Linear*> layers =
      targeted_layers(network, config, tensors, stacks, settings.targets);
  const auto take = [&](Parameter& parameter) {
    parameter.stored = from_file(parameter, tensors, weights_file);
    parameter.file_bytes = tensors.extract(parameter.name).mapped().bytes;
  };
  std::ranges::for_each(model.lora_parameters, take);
  attach_adapter(model, settings, layers, [&](const Linear& layer, Parameter& factor) {
    if (!stacks.contains(&layer)) return take(factor);
    factor.stored = stacks.at(&layer)[axis_of_rank(factor)];
  });
  tie_factors(network);
  if (!tensors.empty()) {
    throw InputError("{}: tensor {} adapts no layer that Proa can adapt in this model",
                     weights_file.string(), tensors.begin()->first);
  }
  if (model.lora_parameters.empty()) throw InputError("{}: has no tensors", weights_file.string());
}

void restore_adapter(const Model& model, const fs::path& folder) {
  const fs::path file = adapter_weights_file(folder);
  const TensorMap tensors = read_weights_file(file);
  const auto doubled = doubled_factors(model.network);
  for (const Parameter& factor : model.lora_parameters) {
    if (!is_saved(factor)) continue;
    const int64_t axis = axis_of_rank(factor);
    const Tensor value = doubled.contains(&factor)
                             ? slice(from_file(with_twice_the_rank(factor), tensors, file), axis, 0,
                                     factor.shape[axis])
                             : from_file(factor, tensors, file);
    assign({{factor.state, cast(value, DType::f32)}});
  }
}

ModelFiles adapter_files(const Model& model) {
  std::vector<SavedTensor> tensors;
  const auto doubled = doubled_factors(model.network);
  for (const Parameter& factor : model.lora_parameters) {
    if (doubled.contains(&factor)) {
      tensors.push_back(source_of(factor.name, {DType::f32, with_twice_the_rank(factor).shape},
                                  doubled.at(&factor)));
    } else if (is_saved(factor)) {
      tensors.push_back(source_of(factor.name, {DType::f32, shape_in_file(factor)},
                                  [&factor] { return for_file(factor); }));
    }
  }
  const ModelSpec& spec = model.network.spec();
  const LoraSettings lora = as_saved(*model.lora);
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
  if (lora.dora) json["use_dora"] = true;
  if (lora.dropout > 0 && json.contains("target_parameters"))
    json.update({{"lora_dropout", 0.0}, {kOwnDropout, lora.dropout}});
  describe_tables(model.network, json, tensors);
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
