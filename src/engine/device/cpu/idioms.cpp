#include "engine/device/cpu/idioms.h"

#include <algorithm>
#include <bit>

#include "engine/graph/capture.h"
#include "engine/ops/creation.h"

namespace proa::cpu_kernels {
namespace {

struct IdiomPattern {
  Idiom idiom;
  Tensors operands;
  Tensor result;
};

// The longer ones come first.
const std::vector<IdiomPattern>& idiom_patterns() {
  static const std::vector<IdiomPattern> patterns = [] {
    const Trace trace;
    const Tensors all = placeholders(Types(4, {DType::f32, {}}));
    const Tensor &a = all[0], &b = all[1], &c = all[2], &d = all[3];
    return std::vector<IdiomPattern>{{Idiom::abs, {a}, abs(a)},
                                     {Idiom::relu, {a}, where(less(0, a), a, maximum(a, 0))},
                                     {Idiom::minimum, {a, b}, minimum(a, b)},
                                     {Idiom::where_less, all, where(less(a, b), c, d)},
                                     {Idiom::where_equal, all, where(equal(a, b), c, d)}};
  }();
  return patterns;
}

class IdiomMatcher {
 public:
  explicit IdiomMatcher(const Graph& body) : body_(body), makers_(body.values.size()) {
    for (const Instruction& instruction : body.code) makers_[instruction.outputs[0]] = &instruction;
  }

  Shortcut shortcut_for(const Instruction& instruction) const {
    for (const IdiomPattern& pattern : idiom_patterns()) {
      std::vector<ValueId> bound(pattern.operands.size(), kUnbound);
      if (matches(pattern, pattern.result, instruction.outputs[0], bound))
        return {&instruction, std::move(bound), find_idiom_loop(pattern.idiom)};
    }
    return {&instruction, instruction.inputs};
  }

 private:
  static constexpr ValueId kUnbound = -1;

  bool matches(const IdiomPattern& pattern, const Tensor& part, ValueId id,
               std::vector<ValueId>& bound) const {
    if (part.dtype() != body_.type(id).dtype) return false;
    const Node& node = part.node();
    for (size_t i = 0; i < bound.size(); ++i) {
      if (&pattern.operands[i].node() != &node) continue;
      if (bound[i] == kUnbound) bound[i] = id;
      return bound[i] == id;
    }
    const Instruction* maker = makers_[id];
    if (maker == nullptr || maker->op != node.op) return false;
    if (node.op == &op::full) {
      return std::bit_cast<uint32_t>(fill_value<float>(node.attributes)) ==
             std::bit_cast<uint32_t>(fill_value<float>(maker->attributes));
    }
    return std::ranges::equal(node.inputs, maker->inputs,
                              [&](const Tensor& input, ValueId operand) {
                                return matches(pattern, input, operand, bound);
                              });
  }

  const Graph& body_;
  std::vector<const Instruction*> makers_;
};

}  // namespace

std::vector<Shortcut> with_idioms(const Graph& body) {
  const IdiomMatcher matcher(body);
  std::vector<bool> is_needed(body.values.size());
  for (const ValueId id : body.outputs) is_needed[id] = true;
  std::vector<Shortcut> steps;
  for (size_t i = body.code.size(); i-- > 0;) {
    if (!is_needed[body.code[i].outputs[0]]) continue;
    steps.push_back(matcher.shortcut_for(body.code[i]));
    for (const ValueId id : steps.back().inputs) is_needed[id] = true;
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace proa::cpu_kernels
