#include "convert/layer_walk.h"

#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

constexpr int64_t kTokensInPart = 1024;

Tokens tokens_of(std::span<const Example> rows) {
  std::vector<int32_t> ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> mask;
  for (const Example& row : rows) {
    const auto end = static_cast<int32_t>(ids.size() + row.ids.size());
    for (int32_t position = 0; const int32_t id : row.ids) {
      mask.insert(mask.end(), {static_cast<int32_t>(ids.size()), end, 0, 0});
      ids.push_back(id);
      positions.push_back(position++);
    }
  }
  const int64_t count = std::ssize(ids);
  return {tensor(ids, {count}), tensor(positions, {count}), tensor(mask, {count, 4})};
}

}  // namespace

std::string layer_prefix(const ModelSpec& spec, size_t layer) {
  return fmt::format("{}{}.{}.", spec.names.body, spec.names.layers, layer);
}

void drop_layer(Model& model, size_t layer) {
  const std::string prefix = layer_prefix(model.network.spec(), layer);
  for (Parameter& parameter : model.network.parameters) {
    if (!parameter.name.starts_with(prefix)) continue;
    parameter.stored = {};
    parameter.quantized.reset();
  }
  const auto& entries = model.stored.entries();
  for (auto each = entries.lower_bound(prefix);
       each != entries.end() && each->first.starts_with(prefix); ++each)
    model.stored.release(each->first);
}

// Weights that are made as they are read cannot be made within a program, so they are read first.
LayerWalk::LayerWalk(Model& model, std::span<const Example> rows) : model_(model) {
  for (const Parameter& parameter : model.network.parameters) {
    const bool is_in_layer = parameter.name.starts_with(model.network.spec().names.body +
                                                        model.network.spec().names.layers + ".");
    if (!is_in_layer && parameter.stored) bytes_of(parameter.stored);
  }
  while (!rows.empty()) {
    size_t count = 0;
    for (size_t total = 0; count < rows.size() && total < kTokensInPart;)
      total += rows[count++].ids.size();
    MicroBatch& part = micro_batches_.emplace_back(MicroBatch{tokens_of(rows.first(count))});
    Forward pass(part.tokens, nullptr, nullptr);
    part.advance(model.network.embed_inputs(pass), pass, {});
    rows = rows.subspan(count);
  }
}

void LayerWalk::MicroBatch::advance(const Tensor& states, const Forward& pass, Updates updates) {
  if (!x) x = Variable(states.type());
  updates.push_back({x, states});
  passed_on = pass.passed_on;
  for (auto& [name, tensors] : passed_on) {
    for (Tensor& each : tensors) {
      if (each && each.node().op != nullptr)
        each = updates.emplace_back(Update{Variable(each.type()), each}).target;
    }
  }
  assign(updates);
}

LayerWalk::Hessians LayerWalk::step(bool observes) {
  const std::string prefix = layer_prefix(model_.network.spec(), next_);
  for (const Parameter& parameter : model_.network.parameters) {
    if (parameter.name.starts_with(prefix) && parameter.stored) bytes_of(parameter.stored);
  }
  Hessians moments;
  Updates updates;
  std::map<const Node*, Variable> by_input;  // Layers that read the same input share a sum.
  for (Linear& layer : model_.network.linears) {
    if (!observes || !layer.name.starts_with(prefix)) continue;
    layer.on_input = [&](const Tensor& x) {
      const auto [known, is_new] = by_input.try_emplace(&x.node(), moments[&layer]);
      if (!known->second) known->second = Variable({DType::f32, {layer.inputs(), layer.inputs()}});
      moments[&layer] = known->second;
      if (is_new) updates.push_back({known->second, known->second + matmul(transpose(x), x)});
    };
  }
  for (MicroBatch& part : micro_batches_) {
    Forward pass(part.tokens, nullptr, nullptr);
    pass.passed_on = part.passed_on;
    const Tensor y = model_.network.blocks()[next_](part.x, pass);
    part.advance(y, pass, std::exchange(updates, {}));
    by_input.clear();
  }
  for (Linear& layer : model_.network.linears) layer.on_input = nullptr;
  ++next_;
  return moments;
}

Tensor LayerWalk::states() const {
  Tensors all;
  for (const MicroBatch& part : micro_batches_) all.push_back(model_.network.final_states(part.x));
  return concat(all, 0);
}

}  // namespace proa
