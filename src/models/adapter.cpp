#include "models/adapter.h"

#include <algorithm>

#include "core/strings.h"

namespace proa {
namespace {

using enum Linear::Kind;

// "q_proj", "k_proj", ...: the names that select every linear layer.
std::vector<std::string> short_names(const Network& network,
                                     const std::set<ModelPart>& left_out = {}) {
  std::vector<std::string> names;
  for (const Linear& layer : network.linears) {
    if (layer.kind == router || layer.weight->in_head || !layer.is_adaptable() ||
        left_out.contains(part_of(network.spec(), layer.name)))
      continue;
    std::string name = layer.name.substr(layer.name.rfind('.') + 1);
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

// Experts have their gate and up projections in one weight, which the two names select together.
bool selects(const std::vector<std::string>& targets, const std::string& target,
             const Linear& layer) {
  if (!layer.is_adaptable()) return false;
  const std::vector<std::string>& parts = layer.weight->parts;
  const auto is_target = [&](const std::string& part) {
    return std::ranges::count(targets, part) > 0;
  };
  return is_named(layer.name, target) ||
         (std::ranges::count(parts, target) > 0 && std::ranges::all_of(parts, is_target));
}

// The outermost module around a parameter whose name has one of the endings, if any.
std::string enclosing_module(std::string_view name, const std::vector<std::string>& endings) {
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    const auto is_ending = [&](const std::string& ending) {
      return name.substr(0, dot).ends_with(ending);
    };
    if (std::ranges::any_of(endings, is_ending)) return std::string(name.substr(0, dot));
  }
  return "";
}

std::string selected_module(const Parameter& parameter, const std::vector<std::string>& endings) {
  const bool is_named_as_head = std::ranges::count(parameter.aliases, kHeadName) > 0 &&
                                !enclosing_module(kHeadName, endings).empty();
  const std::string outermost = enclosing_module(parameter.name, endings);
  return outermost.empty() && is_named_as_head ? module_of(parameter.name) : outermost;
}

}  // namespace

std::string module_of(std::string_view parameter) {
  return std::string(parameter.substr(0, parameter.rfind('.')));
}

std::vector<std::string> copy_modules(Model& model, const std::vector<std::string>& endings) {
  std::vector<std::string> modules;
  for (Parameter& parameter : model.network.parameters) {
    const std::string name = selected_module(parameter, endings);
    if (name.empty()) continue;
    if (parameter.role == Role::table || parameter.role == Role::statistic) {
      throw InputError("additional_target: an adapter cannot hold {}; leave out {}", parameter.name,
                       name);
    }
    if (std::ranges::count(modules, name) == 0) modules.push_back(name);
    Parameter& copy = model.lora_parameters.emplace_back(parameter);
    copy.name = std::string(kAdapterRoot) + parameter.name;
    if (!parameter.is_stored()) copy.state = {};
    if (parameter.quantized) copy.stored = parameter.value();
    copy.quantized.reset();
    parameter.replacement = &copy;
  }
  if (!modules.empty() && model.network.spec().tied_head &&
      model.network.lm_head().replacement != nullptr &&
      model.network.lm_head().replacement->role != Role::fixed) {
    modules.push_back(module_of(model.network.spec().names.lm_head));
  }
  return modules;
}

bool is_named(std::string_view name, std::string_view target) {
  return name.ends_with(target) &&
         (name.size() == target.size() || name[name.size() - target.size() - 1] == '.');
}

std::string peft_name(const Linear& layer, const ModelSpec& spec) {
  std::string name = layer.name;
  for (const auto& [from, to] : spec.storage.module_renames) {
    if (const size_t at = name.find(from); at != std::string::npos)
      name.replace(at, from.size(), to);
  }
  return name;
}

std::string adapter_prefix(std::string_view module) {
  return fmt::format("{}{}.", kAdapterRoot, module);
}

void reject_target(const Network& network, std::string_view key, std::string_view target) {
  std::vector<std::string> all = short_names(network);
  for (const Table& layer : network.tables)
    all.push_back(layer.name.substr(layer.name.rfind('.') + 1));
  throw InputError("{}: \"{}\" is not a layer that LoRA can adapt in this model; expected {}", key,
                   target, list_choices(std::vector<std::string_view>(all.begin(), all.end())));
}

bool is_module(const Linear& layer) {
  return layer.kind == module || layer.is_table();
}

std::array<std::string_view, 2> factor_names(const Linear& layer) {
  if (layer.kind == embedding) return {kFirstTableFactor, kSecondTableFactor};
  return {kFirstFactor, kSecondFactor};
}

std::vector<Linear*> layers_of(Network& network) {
  std::vector<Linear*> layers;
  layers.reserve(network.linears.size() + network.tables.size());
  for (Linear& layer : network.linears) layers.push_back(&layer);
  for (Table& layer : network.tables) layers.push_back(&layer);
  return layers;
}

void add_adapter(Model& model, LoraSettings settings) {
  for (const std::string& ending : settings.whole_modules) {
    const auto is_selected = [&](const Parameter& each) {
      return !selected_module(each, {ending}).empty();
    };
    if (std::ranges::none_of(model.network.parameters, is_selected)) {
      throw InputError(
          "additional_target: no module's name ends in \"{}\"; expected one such as {}", ending,
          module_of(model.network.parameters.front().name));
    }
  }
  for (const Parameter& each : model.network.parameters) {
    if (!each.in_head) continue;
    // PEFT wraps a whole head outside the body, such as RoBERTa's classifier with its two layers.
    const bool is_in_body = each.name.starts_with(model.network.spec().names.body);
    settings.whole_modules.push_back(is_in_body ? module_of(each.name)
                                                : each.name.substr(0, each.name.find('.')));
  }
  std::vector<std::string>& targets = settings.targets;
  const auto is_targeted = [&](const Linear& layer) {
    return std::ranges::any_of(
        targets, [&](const std::string& target) { return selects(targets, target, layer); });
  };
  // As in PEFT, tied tables are adapted apart.
  const std::deque<Table>& tables = model.network.tables;
  if (tables.size() == 2 && model.network.spec().tied_head &&
      std::ranges::any_of(tables, is_targeted))
    model.network.untie_head();
  settings.whole_modules = copy_modules(model, settings.whole_modules);
  const std::vector<Linear*> all = layers_of(model.network);
  std::vector<Linear*> open = all;
  std::erase_if(open, [&](const Linear* layer) {
    return settings.left_out.contains(part_of(model.network.spec(), layer->name));
  });
  if (targets.empty()) targets = short_names(model.network, settings.left_out);
  for (const std::string& target : targets) {
    const auto is_selected = [&](const Linear* layer) { return selects(targets, target, *layer); };
    if (std::ranges::any_of(open, is_selected)) continue;
    if (std::ranges::none_of(all, is_selected)) reject_target(model.network, "lora_target", target);
    throw InputError("lora_target: \"{}\" is only in a part that is frozen; remove one", target);
  }
  std::erase_if(open, [&](const Linear* layer) { return !is_targeted(*layer); });
  attach_adapter(model, std::move(settings), open);
}

}  // namespace proa
