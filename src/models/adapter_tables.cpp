#include "models/adapter_tables.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

std::string key_of(const Table& table, std::string_view member) {
  return adapter_prefix(table.name).append(member);
}

bool has_factors(const Table& table, const TensorMap& tensors) {
  return tensors.contains(key_of(table, factor_names(table)[0]));
}

bool has_rows(const Table& table, const TensorMap& tensors) {
  return tensors.contains(key_of(table, kTokenRows));
}

Tensor values_in(const TensorMap::value_type& tensor) {
  const auto& [name, stored] = tensor;
  return cast(view_of(name, stored, stored.type.shape, "its file"), DType::f32);
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && item(sum(abs(a - b))) == 0;
}

// With ensure_weight_tying, PEFT's head has the transposes of the embedding's factors. They are
// dropped, since the tables can then stay one.
bool drop_tied_factors(const Network& network, const Config& config, TensorMap& tensors) {
  if (!config.flag("ensure_weight_tying", false)) return false;
  const Table& embedding = network.tables.front();
  const Table& head = network.tables.back();
  for (const size_t i : {0, 1}) {
    const auto own = tensors.find(key_of(head, factor_names(head)[i]));
    const auto other = tensors.find(key_of(embedding, factor_names(embedding)[1 - i]));
    if (own == tensors.end() || other == tensors.end() || own->second.type.shape.size() != 2 ||
        !are_equal(transpose(values_in(*own)), values_in(*other)))
      return false;
  }
  for (const std::string_view factor : factor_names(head)) tensors.erase(key_of(head, factor));
  return true;
}

// When PEFT saves tied tables, it also repeats the embedding's trained rows under the head's name.
void drop_tied_rows(const Network& network, TensorMap& tensors) {
  const auto own = tensors.find(key_of(network.tables.back(), kTokenRows));
  const auto other = tensors.find(key_of(network.tables.front(), kTokenRows));
  if (own != tensors.end() && other != tensors.end() && own->second.bytes == other->second.bytes)
    tensors.erase(own);
}

// PEFT also saves the table under a layer that it has wrapped, although that was frozen. Most such
// copies are the base's own table.
void hold_frozen_tables(Model& model, const Config& config, TensorMap& tensors) {
  Network& network = model.network;
  const std::vector<std::string> whole = config.texts("modules_to_save");
  const auto is_frozen = [&](const Table& table) {
    return tensors.contains(key_of(table, "weight")) &&
           std::ranges::none_of(whole, [&](auto& ending) { return table.name.ends_with(ending); });
  };
  if (network.spec().tied_head && network.tables.size() == 2) {
    for (const size_t i : {0, 1}) {
      if (!is_frozen(network.tables[i])) continue;
      tensors.emplace(key_of(network.tables[1 - i], "weight"),
                      tensors.at(key_of(network.tables[i], "weight")));
    }
    const Table& head = network.tables.back();
    drop_tied_rows(network, tensors);
    if (!drop_tied_factors(network, config, tensors) &&
        (has_factors(network.tables.front(), tensors) || has_factors(head, tensors) ||
         has_rows(head, tensors))) {
      network.untie_head();
    } else if (is_frozen(head)) {
      tensors.erase(key_of(head, "weight"));
    }
  }
  for (const Table& table : network.tables) {
    if (!is_frozen(table)) continue;
    const auto copy = tensors.find(key_of(table, "weight"));
    if (!model.stored.entries().empty() && model.source.added_tokens().empty() &&
        are_equal(values_in(*copy), table.weight->as_float())) {
      copy->second.file->release(copy->second.bytes);
      tensors.erase(copy);
    } else {
      copy_modules(model, {module_of(table.weight->name)});
      Parameter& held = model.lora_parameters.back();
      held.role = Role::fixed;
      held.name = key_of(table, has_rows(table, tensors)      ? kTableUnderRows
                                : has_factors(table, tensors) ? kTableUnderFactors
                                                              : "weight");
      auto node = tensors.extract(copy);
      node.key() = held.name;
      tensors.insert(std::move(node));
    }
  }
}

// The setting is a list for the embedding, or has a list for each table.
std::vector<int32_t> listed_tokens(const Config& config, const Table& table) {
  const auto own_list = [&] {
    if (!config.is_set(kRowsKey)) return Shape();
    if (!config.json().at(kRowsKey).is_object())
      return table.kind == Linear::Kind::embedding ? config.counts(kRowsKey) : Shape();
    const Config lists = config.object(kRowsKey);
    const auto last_part = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
    for (const auto& item : lists.json().items()) {
      if (last_part(item.key()) == last_part(table.name)) return lists.counts(item.key());
    }
    return Shape();
  };
  const Shape ids = own_list();
  const std::set<int64_t> distinct(ids.begin(), ids.end());
  if (distinct.size() < ids.size() ||
      (!ids.empty() && *distinct.rbegin() >= table.weight->shape[0]))
    config.reject(kRowsKey, fmt::format("expected distinct ids below {}", table.weight->shape[0]));
  return {ids.begin(), ids.end()};
}

void load_rows(Model& model, const Config& config, const TensorMap& tensors, bool was_tied) {
  std::deque<Table>& tables = model.network.tables;
  for (Table& table : tables) {
    const std::vector<int32_t> ids = listed_tokens(config, table);
    const bool is_whole =
        table.weight->replacement != nullptr && table.weight->replacement->role != Role::fixed;
    if (was_tied && table.kind == Linear::Kind::head && !has_rows(table, tensors) &&
        tables.front().rows) {
      if (!is_whole) table.rows = tables.front().rows;
    } else if (!ids.empty()) {
      if (!has_rows(table, tensors))
        config.reject(kRowsKey, fmt::format("the adapter lacks {}", key_of(table, kTokenRows)));
      train_rows(model, table, ids);
    }
  }
}

}  // namespace

void train_rows(Model& model, Table& table, const std::vector<int32_t>& ids) {
  std::vector<int32_t> all = table.rows ? table.rows->ids : std::vector<int32_t>();
  all.insert(all.end(), ids.begin(), ids.end());
  Parameter& weight = *table.weight;
  // A table that has grown would otherwise be made anew in each pass.
  if (weight.replacement == nullptr && weight.stored && weight.stored.node().op != nullptr)
    weight.stored = model.computed(weight.stored);
  Parameter& values = table.rows ? *std::ranges::find(model.lora_parameters,
                                                      table.rows->values->name, &Parameter::name)
                                 : model.lora_parameters.emplace_back(Parameter{
                                       .name = key_of(table, kTokenRows), .block = weight.block});
  values.shape = {std::ssize(all), weight.shape[1]};
  values.stored = model.computed(gather(weight.value(), tensor(all, {std::ssize(all)})));
  if (values.state) values.state = Variable({DType::f32, values.shape});
  for (Table& each : model.network.tables) {
    if (each.weight == &weight) each.rows = {&values, all};
  }
}

// PEFT also saves the tables unasked, if they have grown. Its copies of tied tables are trained
// apart, unless it is told otherwise.
std::vector<std::string> load_whole_modules(Model& model, const Config& config,
                                            TensorMap& tensors) {
  Network& network = model.network;
  const bool was_tied = network.spec().tied_head;
  if (std::ranges::any_of(network.tables, [&](const Table& table) {
        return has_factors(table, tensors) || has_rows(table, tensors);
      }))
    hold_frozen_tables(model, config, tensors);
  std::vector<std::string> endings = config.texts("modules_to_save");
  const bool trains_apart = !endings.empty() && !config.flag("ensure_weight_tying", false);
  std::vector<TensorMap::iterator> tables;
  for (const Table& table : network.tables) {
    const auto found = tensors.find(key_of(table, "weight"));
    if (found == tensors.end() || table.weight->replacement != nullptr) continue;
    tables.push_back(found);
    endings.push_back(table.name);
  }
  if (network.spec().tied_head && network.tables.size() == 2 && !tables.empty()) {
    if (tables.size() == 2 ? tables[0]->second.bytes != tables[1]->second.bytes : trains_apart) {
      network.untie_head();
    } else if (tables.size() == 2) {
      tables[1]->second.file->release(tables[1]->second.bytes);
      tensors.erase(tables[1]);
    }
  }
  endings = copy_modules(model, endings);
  load_rows(model, config, tensors, was_tied);
  return endings;
}

void tie_factors(Network& network) {
  if (network.tables.size() != 2) return;
  Table& head = network.tables.back();
  if (head.weight != network.tables.front().weight || !network.tables.front().lora) return;
  head.lora = network.tables.front().lora;
  head.has_turned_factors = true;
}

void describe_tables(const Network& network, Json& config, std::vector<SavedTensor>& tensors) {
  for (const Table& table : network.tables) {
    if (table.rows && table.rows->values->name == key_of(table, kTokenRows))
      config[kRowsKey][table.name] = table.rows->ids;
  }
  if (network.tables.size() != 2 || !network.spec().tied_head) return;
  const Table& head = network.tables.back();
  const auto add = [&](std::string_view member, const Shape& shape, std::function<Tensor()> make) {
    tensors.push_back(source_of(key_of(head, member), {DType::f32, shape}, std::move(make)));
    config["ensure_weight_tying"] = true;
  };
  if (const Parameter* copy = head.weight->replacement;
      copy != nullptr && copy->role != Role::fixed)
    add("weight", copy->shape, [copy] { return copy->value(); });
  if (!head.lora) return;
  for (const auto& [name, factor] :
       {std::pair(kFirstFactor, head.lora->b), std::pair(kSecondFactor, head.lora->a)}) {
    add(name, {factor->shape[1], factor->shape[0]},
        [factor = factor] { return transpose(factor->value()); });
  }
}

}  // namespace proa
