#pragma once

#include <deque>
#include <string>

#include "graph/tensor.h"

namespace proa {

// How a parameter starts when no checkpoint has it.
struct Initial {
  enum class Law { constant, normal, uniform } law = Law::constant;
  double amount = 0;  // The value, the standard deviation or the bound.
};

struct Parameter {
  std::string name;  // As transformers or PEFT has it.
  Shape shape;
  Initial initial;
  Tensor stored;   // What a checkpoint holds, in its own type.
  Variable state;  // A float32 copy, if it is trained or has no stored value.
  bool trainable = false;
  std::string_view file_bytes;  // Those of `stored`, where they lie in the mapped file.

  const Tensor& value() const { return state ? state : stored; }

  // Norm scales and biases are exempt from weight decay.
  bool decays() const { return shape.size() > 1; }

  // Gives it a state, which takes no memory until it is initialized.
  void allocate();

  // Fills the state, if there is one. The numbers depend only on the seed and the name.
  void initialize(uint64_t seed) const;
};

// A deque, because layers point into it.
using Parameters = std::deque<Parameter>;

}  // namespace proa
