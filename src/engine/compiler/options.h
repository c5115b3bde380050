// The settings with which a program is compiled.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "engine/device/device.h"
#include "engine/graph/tensor.h"

namespace proa {

// Activation checkpointing: what the backward pass computes again, instead of keeping it from the
// forward pass.
struct Recompute {
  bool cheap = false;  // Recompute what follows from kept values without a matrix product.
  int blocks = 0;      // Recompute everything inside this many blocks, from the first.

  bool operator==(const Recompute&) const = default;
};

// A 16-bit copy of a weight, which products read instead of rounding the weight each time. A
// program that updates the weight updates the copy too.
struct WorkingCopy {
  Tensor weight;
  Variable copy;
};

// The copies of frozen weights that products read in 8-bit integers, which programs share. A copy
// is made when a program first runs with it.
struct Int8Weights {
  // Products take these variables in integers, and all constants but these.
  std::set<const Buffer*> frozen_variables, exempt;
  std::function<void(std::string_view bytes)>
      release;  // It is told of each weight once it is read.

  // By the weight, its shape and whether it is read transposed.
  std::map<std::tuple<BufferPtr, Shape, bool>, BufferPtr> copies;
};

// The device that a program is compiled for, and the choices that the compiler follows.
struct CompileOptions {
  Device* device = &cpu();
  Recompute recompute;
  std::vector<std::string> disabled_passes;
  // What the operands of products may be rounded to, where that is faster. Sums stay float32.
  DType precision = DType::f32;
  std::vector<WorkingCopy> working_copies;
  std::shared_ptr<Int8Weights> int8;  // With this, products with frozen weights take integers.
  bool decompose = false;             // Replaces every fused op by its decomposition.
};

}  // namespace proa
