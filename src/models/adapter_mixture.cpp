// One network with the adapters of several models, as in Punica (Chen et al., 2023).
#include <algorithm>

#include "engine/ops/ops.h"
#include "models/adapter.h"

namespace proa {
namespace {

// Stacks the members' updates to one layer. Each gets the highest rank among them, with zeros, and
// has its scale in its second factor.
void mix_layer(Model& model, Linear& layer, const std::vector<const Linear*>& members,
               const Variable& shares) {
  int64_t rank = 0;
  bool has_gains = false;
  for (const Linear* member : members) {
    if (member == nullptr) continue;
    rank = std::max(rank, member->lora->second().extent(-1));
    has_gains = has_gains || member->lora->magnitude != nullptr;
  }
  if (rank == 0) return;
  const int64_t experts = layer.kind == Linear::Kind::stack ? layer.weight->shape[0] : 1;
  const Shape first{experts, 1, rank, layer.inputs()};
  const Shape second{experts, 1, layer.outputs(), rank};
  Tensors firsts, seconds, gains;
  for (const Linear* member : members) {
    const Lora* lora = member != nullptr ? &*member->lora : nullptr;
    const auto fitted = [](const Tensor& factor, const Shape& shape, int64_t axis) {
      const Shape own{shape[0], 1, factor.extent(-2), factor.extent(-1)};
      return padded_to(reshape(factor, own), axis, shape[axis]);
    };
    firsts.push_back(lora != nullptr ? fitted(lora->first(), first, 2)
                                     : zeros({DType::f32, first}));
    seconds.push_back(lora != nullptr ? fitted(lora->second() * lora->scale, second, 3)
                                      : zeros({DType::f32, second}));
    gains.push_back(lora != nullptr && lora->magnitude != nullptr
                        ? expand_dims(member->gains(), 0)
                        : full({DType::f32, {1, layer.outputs()}}, 1));
  }
  const auto add = [&](std::string_view name, const Tensors& parts) {
    const Tensor all = reshape(concat(parts, 1), {-1, parts[0].extent(2), parts[0].extent(3)});
    return &model.lora_parameters.emplace_back(
        Parameter{.name = adapter_prefix(layer.name).append(name),
                  .shape = all.shape(),
                  .block = layer.weight->block,
                  .stored = model.computed(all)});
  };
  layer.lora = {.a = add(kFirstFactor, firsts),
                .b = add(kSecondFactor, seconds),
                .scale = 1,
                .dropout = 0,
                .shares = shares};
  if (has_gains) layer.lora->stored_gains = model.computed(concat(gains, 0));
}

}  // namespace

bool can_mix(const Model& model, bool splits_experts) {
  const Network& network = model.network;
  const auto is_replaced = [](const Parameter& each) { return each.replacement != nullptr; };
  const auto is_adapted_stack = [](const Linear& layer) {
    return layer.lora && layer.kind == Linear::Kind::stack;
  };
  return std::ranges::none_of(network.parameters, is_replaced) &&
         std::ranges::none_of(network.tables, &Table::is_adapted) &&
         !(splits_experts && std::ranges::any_of(network.linears, is_adapted_stack));
}

// A vision tower reads each image alone, with its own model's adapter.
Variable mix_adapters(Model& model, const std::vector<const Model*>& members) {
  Variable shares({DType::f32, {std::ssize(members) + 1}});
  std::map<std::string_view, std::vector<const Linear*>> adapted;
  for (size_t i = 0; i < members.size(); ++i) {
    for (const Linear& layer : members[i]->network.linears) {
      if (layer.lora) adapted.try_emplace(layer.name, members.size()).first->second[i] = &layer;
    }
  }
  for (Linear& layer : model.network.linears) {
    if (part_of(model.network.spec(), layer.name) == ModelPart::language)
      mix_layer(model, layer, adapted[layer.name], shares);
  }
  return shares;
}

}  // namespace proa
