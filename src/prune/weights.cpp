#include "prune/weights.h"

#include <algorithm>
#include <regex>

#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

// The places along an axis that belong to these units.
std::vector<int32_t> places_of(const Units& units, const Units::Axis& axis, const Shape& kept) {
  Shape groups;
  for (const int64_t unit : kept) groups.push_back(unit / (units.count / units.groups));
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  std::vector<int32_t> places;
  for (int64_t first = 0; const auto& [size, by_group] : axis.runs) {
    for (const int64_t index : by_group ? groups : kept) {
      for (int64_t i = 0; i < size; ++i)
        places.push_back(static_cast<int32_t>(first + index * size + i));
    }
    first += size * (by_group ? units.groups : units.count);
  }
  return places;
}

Tensor merged_value(const Network& network, const Parameter& parameter) {
  const auto layer = std::ranges::find(network.linears, &parameter, &Linear::weight);
  const bool is_adapted = layer != network.linears.end() && layer->lora;
  return is_adapted ? parameter.value() + layer->update() : parameter.value();
}

// Replaces a parameter's tensors by some places of one axis. A stack of experts may be stored in
// pieces, which take the names of the first ones. It is computed once, and freed after the last.
void cut(const Model& model, const Units::Axis& axis, const std::vector<int32_t>& places,
         std::map<std::string, TensorSource>& tensors) {
  const Parameter& parameter = *axis.parameter;
  const StoredModel::Entries entries = model.stored.entries_of(parameter);
  const bool is_whole = entries[0]->shape == parameter.shape;
  Shape shape = entries[0]->shape;
  if (is_whole) shape[axis.index] = std::ssize(places);
  const size_t count = is_whole ? 1 : places.size() * parameter.parts.size();
  const auto held = std::make_shared<Tensor>();
  for (size_t i = 0; i < count; ++i) {
    const std::string& name = entries[i]->name;
    const auto make = [=, &model, &parameter, is_turned = axis.index == 1] {
      if (!*held) {
        const Tensor all = merged_value(model.network, parameter);
        const Tensor indices = tensor(places, {std::ssize(places)});
        *held = is_turned ? transpose(gather(transpose(all), indices)) : gather(all, indices);
        evaluate({*held});
        release_pages(model.stored.entries_of(parameter));
      }
      const Tensor pieces = i + 1 == count ? std::exchange(*held, {}) : *held;
      return reshape(slice(reshape(pieces, {int64_t(count), -1}), 0, i, i + 1), shape);
    };
    tensors.at(name) = source_of(name, {tensors.at(name).type.dtype, shape}, make);
  }
  for (size_t i = count; i < entries.size(); ++i) tensors.erase(entries[i]->name);
}

}  // namespace

std::vector<TensorSource> pruned_tensors(const Model& model, std::vector<SavedTensor> merged,
                                         const KeptParts& kept) {
  std::map<std::string, TensorSource> tensors;
  for (SavedTensor& each : merged) tensors.emplace(each.name, std::move(each));
  for (const auto& [units, indices] : kept.units) {
    for (const Units::Axis& axis : units->axes)
      cut(model, axis, places_of(*units, axis, indices), tensors);
  }
  const ModelSpec& spec = model.network.spec();
  const std::string layers = spec.names.body + spec.names.layers + ".";
  std::vector<TensorSource> result;
  const std::regex number("(\\b" + spec.names.layers + "\\.)\\d+");
  // Entries are by transformers' names, which tell the layer however the files spell them.
  for (const auto& [name, entry] : model.stored.entries()) {
    const bool is_in_layer = name.starts_with(layers);
    if (!is_in_layer && name.find(".mtp") == std::string::npos) continue;
    auto node = tensors.extract(entry.name);
    if (!node || !is_in_layer) continue;
    const auto layer = std::ranges::find(kept.layers, std::stoll(name.substr(layers.size())));
    if (layer == kept.layers.end()) continue;
    result.push_back(std::move(node.mapped()));
    result.back().name =
        std::regex_replace(entry.name, number, fmt::format("$01{}", layer - kept.layers.begin()));
  }
  for (auto& [name, source] : tensors) result.push_back(std::move(source));
  return result;
}

}  // namespace proa
