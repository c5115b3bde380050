// Mixed precision. The values that enter and leave products are stored in 16 bits; kernels widen
// what they load and compute in float32. Weights, results and running sums, such as the residual
// stream, stay float32, and a product reads a rounded copy of them.
//
// A CPU differs in two ways. Its products round what they pack, so they need no copies. And only
// some of its kernels convert: elementwise ops get casts, which fuse, and the rest stay float32.
#include <map>
#include <ranges>

#include "engine/autodiff/control.h"
#include "engine/compiler/edit.h"
#include "engine/compiler/lower.h"
#include "engine/compiler/passes.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

bool has_bit(uint32_t bits, size_t index) {
  return index < 32 && ((bits >> index) & 1) != 0;
}

bool is_exact(const Instruction& instruction) {
  return instruction.attributes[attr::exact];
}

// These move bytes as they are, where a device's kernels convert what they load and store.
bool keeps_types(const Instruction& instruction) {
  return instruction.op->is_collective || instruction.op == &op::cond ||
         instruction.op == &op::while_loop;
}

bool is_addend(const Instruction& instruction, size_t input) {
  return instruction.attributes[attr::addend] && input + 1 == instruction.inputs.size();
}

class Narrower {
 public:
  Narrower(Graph& graph, const CompileOptions& options)
      : graph_(graph),
        device_(*options.device),
        narrow_(options.precision),
        owner_(find_owners(graph)),
        is_retyped_(graph.values.size()) {
    for (const auto& [weight, copy] : options.working_copies) {
      working_copies_[weight.node().values[0].get()] = copy.node().values[0];
    }
    for (ValueId id = 0; id < graph.values.size(); ++id) {
      if (graph.values[id].buffer) leaves_[graph.values[id].buffer.get()] = id;
    }
  }

  void retype() {
    std::vector<Claims> claims(graph_.values.size());
    for (const ValueId id : graph_.outputs) claims[owner_[id]].must_stay_wide = true;
    for (const Instruction& instruction : graph_.code | std::views::reverse) {
      if (instruction.op != &op::reshape) add_claims(instruction, claims);
    }
    for (ValueId id = 0; id < claims.size(); ++id) {
      DType& dtype = graph_.values[id].type.dtype;
      if (dtype == DType::f32 && !graph_.values[owner_[id]].buffer &&
          claims[owner_[id]].is_narrow()) {
        dtype = narrow_;
        is_retyped_[id] = true;
      }
    }
  }

  std::vector<Instruction> with_casts() {
    for (Instruction instruction : graph_.code) {
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        ValueId& id = instruction.inputs[i];
        if (is_operand(instruction, i) && graph_.type(id).dtype != narrow_ &&
            !device_.uses_host_memory()) {
          id = rounded(id, instruction.origin);
        }
      }
      if (is_rounding(instruction) && graph_.type(instruction.inputs[0]).dtype == narrow_) {
        instruction.op = &op::reshape;
        instruction.attributes = {attr::shape(graph_.type(instruction.outputs[0]).shape)};
      }
      if (needs_casts(instruction)) {
        append_in_float32(std::move(instruction));
        continue;
      }
      if (device_.uses_host_memory() && !instruction.inputs.empty() &&
          is_retyped_[instruction.inputs[0]] && instruction.op != &op::reshape)
        instruction.attributes.set(attr::narrowed, true);
      code_.push_back(std::move(instruction));
    }
    return std::move(code_);
  }

 private:
  // What the readers and the producer need of a value. Its reshapes share its bytes, and so its
  // claims.
  struct Claims {
    bool leaves_product = false;
    bool enters_product = false;
    bool has_other_reader = false;
    bool must_stay_wide = false;

    bool is_narrow() const {
      return !must_stay_wide && (leaves_product || (enters_product && !has_other_reader));
    }
  };

  bool needs_casts(const Instruction& instruction) const {
    return instruction.op->elementwise && device_.uses_host_memory();
  }

  void append_in_float32(Instruction instruction) {
    const auto wide_twin = [&](ValueId id) {
      return graph_.add_value({{DType::f32, graph_.type(id).shape}});
    };
    const auto append_cast = [&, origin = instruction.origin](ValueId from, ValueId to) {
      code_.push_back({&op::cast, {attr::dtype(graph_.type(to).dtype)}, {from}, {to}, origin});
    };
    for (ValueId& id : instruction.inputs) {
      if (!is_retyped_[id]) continue;
      const ValueId stored = std::exchange(id, wide_twin(id));
      append_cast(stored, id);
    }
    const ValueId result = instruction.outputs[0];
    const ValueId computed = is_retyped_[result] ? wide_twin(result) : result;
    instruction.outputs[0] = computed;
    code_.push_back(std::move(instruction));
    if (computed != result) append_cast(computed, result);
  }

  bool is_rounding(const Instruction& instruction) const {
    return instruction.op == &op::cast && graph_.type(instruction.outputs[0]).dtype == narrow_;
  }

  // Rounding such an instruction's operands instead of its result changes nothing.
  bool only_rounds(const Instruction& instruction, const std::vector<Claims>& claims) const {
    if (is_rounding(instruction)) return true;
    return (instruction.op == &op::concat || instruction.op == &op::gather ||
            instruction.op == &op::permute) &&
           claims[instruction.outputs[0]].is_narrow();
  }

  bool is_operand(const Instruction& instruction, size_t input) const {
    const DType dtype = graph_.type(instruction.inputs[input]).dtype;
    return has_bit(instruction.op->narrow_inputs, input) && !is_exact(instruction) &&
           !is_addend(instruction, input) && kind_of(dtype) == Kind::real && dtype != DType::f64;
  }

  void add_claims(const Instruction& instruction, std::vector<Claims>& claims) const {
    const Convertible convertible = keeps_types(instruction) ? Convertible()
                                    : needs_casts(instruction)
                                        ? Convertible{~0U, ~0U}
                                        : device_.convertible(call_of(graph_, instruction));
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const ValueId id = instruction.inputs[i];
      Claims& claim = claims[owner_[id]];
      (is_operand(instruction, i) || only_rounds(instruction, claims) ? claim.enters_product
                                                                      : claim.has_other_reader) =
          true;
      if (!has_bit(convertible.inputs, std::min<size_t>(i, 31))) claim.must_stay_wide = true;
      if (!is_addend(instruction, i)) continue;
      claim.must_stay_wide = true;
      const ValueId sum = instruction.outputs[instruction.op->accumulated_output];
      if (graph_.type(sum) == graph_.type(id)) claims[sum].must_stay_wide = true;
    }
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      claims[instruction.outputs[i]].leaves_product = has_bit(instruction.op->narrow_outputs, i);
      if (is_exact(instruction) || !has_bit(convertible.outputs, std::min<size_t>(i, 31)))
        claims[instruction.outputs[i]].must_stay_wide = true;
    }
  }

  // Each block and direction rounds for itself, so that no copy is kept from one to another.
  ValueId rounded(ValueId id, const Origin& origin) {
    const auto [entry, is_new] = rounded_.try_emplace({id, origin.block, origin.backward});
    if (!is_new) return entry->second;
    const Shape shape = graph_.type(id).shape;
    entry->second = graph_.add_value({{narrow_, shape}});
    const auto copy = working_copies_.find(graph_.values[owner_[id]].buffer.get());
    if (copy == working_copies_.end()) {
      code_.push_back({&op::cast, {attr::dtype(narrow_)}, {id}, {entry->second}, origin});
    } else {
      const ValueId leaf = leaf_for(copy->second, shape);
      code_.push_back({&op::reshape, {attr::shape(shape)}, {leaf}, {entry->second}, origin});
    }
    return entry->second;
  }

  // One value stands for a variable, or memory planning would not see who reads it.
  ValueId leaf_for(const BufferPtr& buffer, const Shape& shape) {
    const auto [entry, is_new] = leaves_.try_emplace(buffer.get());
    if (is_new) entry->second = graph_.add_value({{narrow_, shape}, buffer, true});
    return entry->second;
  }

  Graph& graph_;
  const Device& device_;
  DType narrow_;
  std::vector<ValueId> owner_;
  std::vector<bool> is_retyped_;
  std::map<const Buffer*, BufferPtr> working_copies_;  // By the weight's buffer.
  std::map<const Buffer*, ValueId> leaves_;
  std::map<std::tuple<ValueId, int, bool>, ValueId> rounded_;
  std::vector<Instruction> code_;
};

}  // namespace

void pass::narrow(Graph& graph, const CompileOptions& options) {
  if (!stores_narrow(options)) return;
  Narrower narrower(graph, options);
  narrower.retype();
  graph.code = narrower.with_casts();
}

}  // namespace proa
