// What the files that write the op table's rows share.
#pragma once

#include <cmath>

#include "engine/check/op_table.h"

namespace proa {

using Table = std::vector<OpCase>;
using In = const Inputs&;
using At = const Shape&;
using Args = const Tensors&;

// Returns an operand whose elements are a function of their flat index.
Input listed(DType dtype, Shape shape, const std::function<int64_t(int64_t)>& value);

// The soft cap, for a reference. 0 means none.
inline double capped(double x, double cap) {
  return cap == 0 ? x : cap * std::tanh(x / cap);
}

// Each of these appends the rows of one file.
void add_numeric_ops(Table& table);
void add_window_ops(Table& table);
void add_routing_ops(Table& table);
void add_generation_ops(Table& table);
void add_composite_ops(Table& table);

}  // namespace proa
