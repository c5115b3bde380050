// Runs at compile time the small instructions whose inputs never change. Equal results become one
// value, so that the work that reads them can be shared.
#include <algorithm>
#include <map>

#include "engine/compiler/edit.h"
#include "engine/compiler/lower.h"
#include "engine/compiler/passes.h"
#include "engine/ops/creation.h"

namespace proa {
namespace {

// A larger result would hold memory for the program's whole life.
constexpr int64_t kMaxBytes = 1 << 16;

class Folder {
 public:
  explicit Folder(Graph& graph) : graph_(graph), uses_(graph) {}

  void fold(Instruction& instruction, Substitution& substitution) {
    // Fusion reads through a fill or a movement for nothing.
    if (instruction.op == &op::full || instruction.op->layout != nullptr) return;
    const auto is_small = [&](ValueId id) {
      return graph_.type(id).bytes() > 0 && graph_.type(id).bytes() <= kMaxBytes;
    };
    if (!std::ranges::all_of(instruction.outputs, is_small) ||
        !std::ranges::all_of(instruction.inputs,
                             [&](ValueId id) { return is_small(id) && is_known(id); })) {
      return;
    }
    const std::vector<BufferPtr> results = run(instruction);
    if (results.empty()) return;
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      const TensorType& type = graph_.type(id);
      const std::string_view bytes(reinterpret_cast<const char*>(results[i]->data(Access::read)),
                                   type.bytes());
      graph_.values[id].buffer = results[i];
      substitution.replace(id,
                           folded_.try_emplace({type.dtype, type.shape, bytes}, id).first->second);
    }
    instruction.op = nullptr;
  }

 private:
  const Instruction* producer(ValueId id) const {
    return uses_.producer[id] == kNowhere ? nullptr : &graph_.code[uses_.producer[id]];
  }

  bool is_known(ValueId id) const {
    const Value& value = graph_.values[id];
    if (value.buffer) return !value.is_variable;
    const Instruction& source = *producer(id);
    return source.op == &op::full ||
           (source.op->layout != nullptr && graph_.values[source.inputs[0]].buffer &&
            is_known(source.inputs[0]));
  }

  // Empty if the host cannot run it.
  std::vector<BufferPtr> run(const Instruction& instruction) const {
    const std::optional<Kernel> kernel = cpu().prepare(call_of(graph_, instruction));
    if (!kernel) return {};
    std::vector<BufferPtr> operands;
    std::vector<BufferPtr> results;
    std::vector<std::byte*> addresses;
    for (const ValueId id : instruction.inputs) {
      const BufferPtr& stored = graph_.values[id].buffer;
      addresses.push_back(
          operands.emplace_back(stored ? stored : run(*producer(id)).at(0))->data(Access::read));
    }
    for (const ValueId id : instruction.outputs) {
      addresses.push_back(
          results.emplace_back(std::make_shared<Buffer>(graph_.type(id).bytes()))->data());
    }
    Buffer scratch(kernel->scratch_bytes);
    kernel->run({addresses.data(), addresses.data() + operands.size(), scratch.data()});
    return results;
  }

  Graph& graph_;
  Uses uses_;
  std::map<std::tuple<DType, Shape, std::string_view>, ValueId> folded_;
};

}  // namespace

void pass::fold_constants(Graph& graph, const CompileOptions& /*options*/) {
  Folder folder(graph);
  Substitution substitution(graph);
  rewrite(graph, substitution, [&](Instruction& instruction, int /*position*/) {
    folder.fold(instruction, substitution);
  });
}

}  // namespace proa
