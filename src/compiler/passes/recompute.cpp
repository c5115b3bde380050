// Trades time for memory: the backward pass reads fresh copies of chosen forward instructions, so
// the originals' results are freed during the forward pass.
#include <algorithm>

#include "compiler/edit.h"
#include "compiler/passes.h"

namespace proa {
namespace {

class Recomputer {
 public:
  Recomputer(Graph& graph, const Recompute& wanted)
      : graph_(graph),
        uses_(graph),
        late_(graph.code.size()),
        dropped_(graph.values.size()),
        copy_of_(graph.values.size(), kNowhere) {
    choose(wanted);
  }

  std::vector<Instruction> rebuild() {
    for (size_t position = 0; position < graph_.code.size(); ++position) {
      Instruction instruction = graph_.code[position];
      if (late_[position]) read_copies(instruction);
      code_.push_back(std::move(instruction));
    }
    return std::move(code_);
  }

 private:
  void choose(const Recompute& wanted) {
    std::vector<bool> kept(graph_.values.size());     // For the backward pass.
    std::vector<bool> escapes(graph_.values.size());  // To the forward pass of another block.
    for (size_t position = 0; position < graph_.code.size(); ++position) {
      const Instruction& instruction = graph_.code[position];
      late_[position] =
          instruction.origin.backward || std::ranges::any_of(instruction.inputs, [&](ValueId id) {
            return uses_.producer[id] != kNowhere && late_[uses_.producer[id]];
          });
      for (const ValueId id : instruction.inputs) {
        if (uses_.producer[id] == kNowhere || late_[position]) {
          kept[id] = true;
        } else if (graph_.code[uses_.producer[id]].origin.block != instruction.origin.block) {
          escapes[id] = true;
        }
      }
    }
    for (size_t position = 0; position < graph_.code.size(); ++position) {
      const Instruction& instruction = graph_.code[position];
      const int block = instruction.origin.block;
      if (late_[position] || block == -1) continue;
      // Blocks below -1 are a tower's, which comes before block 0 and is recomputed with it.
      const bool is_whole = std::max(block, 0) < wanted.blocks;
      const bool is_cheap = wanted.cheap && instruction.op->flops == nullptr &&
                            std::ranges::all_of(instruction.inputs, [&](ValueId id) {
                              return kept[id] || dropped_[id];
                            });
      for (const ValueId id : instruction.outputs) {
        dropped_[id] = !escapes[id] && (is_cheap || is_whole);
      }
    }
  }

  // Appends the copies that the instruction needs, each after the copies that it needs itself.
  void read_copies(Instruction& reader) {
    const auto is_missing = [&](ValueId id) { return dropped_[id] && copy_of_[id] == kNowhere; };
    std::vector<const Instruction*> waiting{&reader};
    while (true) {
      const Instruction& next = *waiting.back();
      const auto missing = std::ranges::find_if(next.inputs, is_missing);
      if (missing != next.inputs.end()) {
        waiting.push_back(&graph_.code[uses_.producer[*missing]]);
      } else if (waiting.size() > 1) {
        append_copy(next);
        waiting.pop_back();
      } else {
        return use_copies(reader.inputs);
      }
    }
  }

  void append_copy(Instruction copy) {
    use_copies(copy.inputs);
    for (ValueId& id : copy.outputs) {
      copy_of_[id] = graph_.add_value({graph_.type(id)});
      id = copy_of_[id];
    }
    copy.origin.backward = true;
    code_.push_back(std::move(copy));
  }

  void use_copies(std::vector<ValueId>& ids) const {
    for (ValueId& id : ids) {
      if (dropped_[id]) id = copy_of_[id];
    }
  }

  Graph& graph_;
  Uses uses_;
  std::vector<bool> late_;  // Instructions of the backward pass, or after it.
  std::vector<bool> dropped_;
  std::vector<ValueId> copy_of_;
  std::vector<Instruction> code_;
};

}  // namespace

void pass::recompute(Graph& graph, const CompileOptions& options) {
  if (options.recompute == Recompute()) return;
  graph.code = Recomputer(graph, options.recompute).rebuild();
}

}  // namespace proa
