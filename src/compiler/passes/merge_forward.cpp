// Drops a forward op whose backward op repeats it, when the cotangent is known without it. A loss
// that is linear in the log-probabilities then takes the tokens through the head only once.
#include <algorithm>

#include "compiler/edit.h"
#include "compiler/passes.h"

namespace proa {
namespace {

bool is_repeated_by(const Instruction& forward, const Instruction& backward) {
  return forward.op == backward.op->repeats &&
         std::equal(forward.inputs.begin(), forward.inputs.end(), backward.inputs.begin());
}

bool depends_on(const Graph& graph, int later, int earlier) {
  std::vector<bool> derived(graph.values.size());
  const auto is_derived = [&](ValueId id) -> bool { return derived[id]; };
  for (int position = earlier; position < later; ++position) {
    const Instruction& instruction = graph.code[position];
    if (position != earlier && std::ranges::none_of(instruction.inputs, is_derived)) continue;
    for (const ValueId id : instruction.outputs) derived[id] = true;
  }
  return std::ranges::any_of(graph.code[later].inputs, is_derived);
}

// Merges one pair, and says whether there was one.
bool merge_one(Graph& graph) {
  for (int backward = 0; backward < graph.code.size(); ++backward) {
    if (graph.code[backward].op->repeats == nullptr) continue;
    for (int forward = 0; forward < backward; ++forward) {
      if (!is_repeated_by(graph.code[forward], graph.code[backward]) ||
          depends_on(graph, backward, forward)) {
        continue;
      }
      Substitution substitution(graph);
      substitution.replace(graph.code[forward].outputs[0], graph.code[backward].outputs[0]);
      graph.code[forward].op = nullptr;
      rewrite(graph, substitution, [](Instruction& /*instruction*/, int /*position*/) {});
      restore_order(graph);
      return true;
    }
  }
  return false;
}

}  // namespace

void pass::merge_forward(Graph& graph, const CompileOptions& /*options*/) {
  while (merge_one(graph)) {
  }
}

}  // namespace proa
