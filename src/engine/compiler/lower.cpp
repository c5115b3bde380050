#include "engine/compiler/lower.h"

#include <unordered_map>

#include "engine/compiler/fallback.h"
#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"

namespace proa {
namespace {

bool has_value(const Node& node) {
  return !node.values.empty();
}

class Lowering {
 public:
  Lowering(const CompileOptions& options, KnownValues known) : options_(options), known_(known) {}

  void add_ancestors(const Tensors& roots, uint64_t first_serial = 0) {
    const auto stop = known_ == KnownValues::reuse ? has_value : nullptr;
    for (const Node* node : ancestors(roots, stop, first_serial)) {
      if (!ids_.contains(node->serial)) add(*node);
    }
  }

  std::vector<ValueId> ids(const Tensors& tensors) const {
    std::vector<ValueId> result;
    result.reserve(tensors.size());
    for (const Tensor& x : tensors) result.push_back(ids_.at(x.node().serial)[x.index()]);
    return result;
  }

  Graph graph;

 private:
  void add(const Node& node) {
    const bool is_leaf = node.op == nullptr || (known_ == KnownValues::reuse && has_value(node));
    if (const Tensors results = is_leaf ? Tensors() : decomposition(node); !results.empty()) {
      add_ancestors(results, node.serial);
      ids_[node.serial] = ids(results);
      return;
    }
    std::vector<ValueId>& outputs = ids_[node.serial];
    for (size_t i = 0; i < node.types.size(); ++i) {
      outputs.push_back(
          graph.add_value({node.types[i], is_leaf ? node.values[i] : nullptr, node.is_variable}));
    }
    if (is_leaf) return;
    graph.code.push_back({node.op, node.attributes, ids(node.inputs), outputs, node.origin});
    if (options_.precision == DType::bf16 && node.op->flops != nullptr &&
        !node.attributes[attr::exact])
      graph.code.back().attributes.set(attr::allow_bf16, true);
  }

  Tensors decomposition(const Node& node) const {
    const OriginScope scope(node.origin);
    return options_.decompose && node.op->decompose != nullptr
               ? node.op->decompose(node.inputs, node.attributes)
               : decomposition_for(*options_.device, node);
  }

  const CompileOptions& options_;
  KnownValues known_;
  std::unordered_map<uint64_t, std::vector<ValueId>> ids_;  // By serial number.
};

}  // namespace

Graph lower(const Updates& updates, const CompileOptions& options, KnownValues known) {
  Tensors values;
  Tensors targets;
  std::unordered_map<const Node*, size_t> seen;  // The place of each target.
  for (const auto& [target, value] : updates) {
    require("update", "the new value", value.type(), target.type());
    if (!seen.emplace(&target.node(), values.size()).second) {
      throw InputError("update: a variable of {} is given two new values",
                       to_string(target.type()));
    }
    values.push_back(value);
    targets.push_back(target);
  }
  for (const auto& [weight, copy] : options.working_copies) {
    if (!seen.contains(&weight.node())) continue;
    values.push_back(cast(values[seen[&weight.node()]], copy.dtype()));
    targets.push_back(copy);
  }
  Lowering lowering(options, known);
  lowering.add_ancestors(targets);
  lowering.add_ancestors(values);
  lowering.graph.outputs = lowering.ids(values);
  lowering.graph.targets = lowering.ids(targets);
  return std::move(lowering.graph);
}

Call call_of(const Graph& graph, const Instruction& instruction) {
  return {*instruction.op, instruction.attributes, graph.types(instruction.inputs),
          graph.types(instruction.outputs)};
}

}  // namespace proa
