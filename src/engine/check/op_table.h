// The op table: a test case for every op, which checks the CPU and then every other device.
#pragma once

#include <functional>
#include <string>

#include "engine/graph/tensor.h"

namespace proa {

// An operand: random reals in a range, unless its values are given.
struct Input {
  Shape shape;
  double low = -1;
  double high = 1;
  DType dtype = DType::f32;  // Only float32 operands are differentiated.
  std::vector<double> values;

  template <class... Index>
  double operator()(Index... index) const {
    int64_t at = 0;
    size_t axis = 0;
    ((at = at * shape[axis++] + static_cast<int64_t>(index)), ...);
    return values[at];
  }
};
using Inputs = std::vector<Input>;

// One row of the table.
struct OpCase {
  std::string name;
  Inputs inputs;
  std::function<Tensor(const Tensors&)> apply;
  // Computes one element of the result from the definition, without the engine.
  std::function<double(const Inputs&, const Shape& index)> reference;
  // It is false if the op multiplies values that it has decoded or computed, which bfloat16 rounds.
  bool has_bf16_operands = true;
};

// Gives each operand its values: always the same, and exact in its type.
Inputs with_values(Inputs inputs);

// Returns a case for every op. They test the CPU's kernels, and through them every other device's.
std::vector<OpCase> op_table();

// These return further cases for a device, with the CPU as their only reference.
std::vector<OpCase> aligned_cases();
std::vector<OpCase> large_cases();

}  // namespace proa
