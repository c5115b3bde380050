#include "models/adapter_names.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

// Returns whether the name had that part.
bool replace_part(std::string& name, std::string_view part, std::string_view by) {
  const size_t at = name.find(part);
  if (at != std::string::npos) name.replace(at, part.size(), by);
  return at != std::string::npos;
}

// The module's name in the network, from its name in any class of the checkpoint.
std::string own_module(const std::string& module, const ModelSpec& spec) {
  return module_of(transformers_name(module + ".weight", spec));
}

bool is_token_table(const std::string& module, const ModelSpec& spec) {
  const std::string own = own_module(module, spec);
  return own == spec.names.body + spec.names.embedding || own == module_of(kHeadName);
}

// The module that a tensor belongs to, and the rest of its name.
std::pair<std::string, std::string> split_key(std::string_view key) {
  key.remove_prefix(kAdapterRoot.size());
  const size_t end = std::min({key.find(".lora_"), key.find(".base_layer."),
                               key.find(".token_adapter."), key.rfind('.'), key.size()});
  return {std::string(key.substr(0, end)), std::string(key.substr(end))};
}

void insert_once(TensorMap& tensors, const std::string& name, const StoredTensor& tensor) {
  if (!tensors.emplace(name, tensor).second)
    throw InputError("{}: has tensor {} under two names; keep one", tensor.path, name);
}

}  // namespace

TensorMap read_adapter_tensors(const fs::path& folder, const ModelSpec& spec) {
  TensorMap tensors, copies;
  for (const auto& [key, tensor] : read_weights_file(adapter_weights_file(folder))) {
    std::string name = key + ".";
    replace_part(name, ".default.", ".");
    name.pop_back();
    replace_part(name, ".lora_magnitude_vector.weight", ".lora_magnitude_vector");
    // PEFT writes these at times, but never reads them.
    if (name.find(".original_module.") != std::string::npos ||
        name.ends_with(".trainable_tokens_original"))
      continue;
    if (name.starts_with(kAdapterRoot) && is_token_table(split_key(name).first, spec)) {
      replace_part(name, kTableUnderRows, "weight");
      replace_part(name, kTableUnderFactors, "weight");
    }
    const bool is_copy = replace_part(name, ".modules_to_save.", ".");
    insert_once(is_copy ? copies : tensors, name, tensor);
  }
  tensors.merge(copies);
  return tensors;
}

int64_t adapted_vocabulary(const ModelSpec& spec, const fs::path& folder) {
  if (!fs::exists(adapter_weights_file(folder))) return 0;
  for (const auto& [name, tensor] : read_adapter_tensors(folder, spec)) {
    if (!name.starts_with(kAdapterRoot) || tensor.type.shape.size() != 2) continue;
    const auto [module, member] = split_key(name);
    if (!is_token_table(module, spec)) continue;
    if (member == ".weight" || member.ends_with(kSecondFactor)) return tensor.type.shape[0];
    if (member.ends_with(kFirstTableFactor)) return tensor.type.shape[1];
  }
  // The tables need not be saved if all their new rows are trained.
  const Config config = Config::read(folder / kAdapterConfigFile);
  if (!config.is_set(kRowsKey)) return 0;
  const Json& lists = config.json().at(kRowsKey);
  const Shape ids = lists.is_object() ? config.object(kRowsKey).counts(lists.begin().key())
                                      : config.counts(kRowsKey);
  const std::set<int64_t> trained(ids.begin(), ids.end());
  int64_t count = spec.vocabulary;
  while (trained.contains(count)) ++count;
  return count;
}

bool adapts_tower(const ModelSpec& spec, const fs::path& folder) {
  if (!fs::exists(adapter_weights_file(folder))) return false;
  return std::ranges::any_of(read_adapter_tensors(folder, spec), [&](const auto& each) {
    return each.first.starts_with(kAdapterRoot) &&
           part_of(spec, own_module(split_key(each.first).first, spec) + ".weight") !=
               ModelPart::language;
  });
}

bool rename_for(const Network& network, TensorMap& tensors) {
  const ModelSpec& spec = network.spec();
  std::set<std::string> known;
  std::map<std::string, std::string> in_peft;
  for (const Parameter& parameter : network.parameters) known.insert(module_of(parameter.name));
  for (const Table& table : network.tables) known.insert(table.name);
  for (const Linear& layer : network.linears)
    known.insert(in_peft[layer.name] = peft_name(layer, spec));
  TensorMap renamed;
  bool has_changed = false;
  for (const auto& [key, tensor] : tensors) {
    std::string name = key;
    if (key.starts_with(kAdapterRoot)) {
      auto [module, member] = split_key(key);
      if (!known.contains(module)) module = own_module(module, spec);
      if (member.starts_with(".lora_") && in_peft.contains(module)) module = in_peft[module];
      name = fmt::format("{}{}{}", kAdapterRoot, module, member);
    }
    has_changed = has_changed || name != key;
    insert_once(renamed, name, tensor);
  }
  tensors = std::move(renamed);
  return has_changed;
}

StackFactors take_expert_factors(const Network& network, int64_t rank, TensorMap& tensors) {
  StackFactors found;
  for (const Linear& layer : network.linears) {
    const auto parts = std::ssize(layer.weight->parts);
    if (layer.kind != Linear::Kind::stack || parts == 0) continue;
    const int64_t experts = layer.weight->shape[0];
    const int64_t outputs = layer.outputs() / parts;
    const size_t before = tensors.size();
    Tensors firsts, seconds;
    for (int64_t i = 0; i < experts * parts; ++i) {
      const std::string prefix = adapter_prefix(fmt::format(
          "{}.{}.{}", module_of(layer.name), i / parts, layer.weight->parts[i % parts]));
      const std::string first = prefix + std::string(kFirstFactor);
      const std::string second = prefix + std::string(kSecondFactor);
      // A projection may have been left out. Half a pair stays in the map, and is refused.
      const bool is_adapted = tensors.contains(first) && tensors.contains(second);
      const auto take = [&](const std::string& name, const Shape& shape) {
        if (!is_adapted) return zeros({DType::f32, shape});
        return cast(view_of(name, tensors.extract(name).mapped(), shape,
                            "the base model with the adapter's rank"),
                    DType::f32);
      };
      firsts.push_back(take(first, {rank, layer.inputs()}));
      Tensors row(parts, zeros({DType::f32, {outputs, rank}}));
      row[i % parts] = take(second, {outputs, rank});
      seconds.push_back(concat(row, 1));
    }
    if (tensors.size() == before) continue;
    const auto stacked = [&](const Tensors& pieces) {
      const Tensor all = reshape(concat(pieces, 0), {experts, -1, pieces[0].extent(1)});
      return constant(all.type(), bytes_of(all));
    };
    found[&layer] = {stacked(firsts), stacked(seconds)};
  }
  return found;
}

}  // namespace proa
