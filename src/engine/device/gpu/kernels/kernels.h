// The registration of the portable kernels, which every driver runs, and the helpers that they
// share.
#pragma once

#include "engine/device/gpu/routine.h"

namespace proa::gpu {

using Prepare = Prepared (*)(const Call& call);

// Makes a function the portable kernel for an op. Each kernel's file defines one as a constant.
// Calls with a type wider than `widest` are declined without asking the function.
struct Registration {
  Registration(const Op& op, Prepare prepare, DType widest = DType::f32);
};

// Prepares an elementwise or movement op on its own. Those ops need no registration.
Prepared prepare_single_step(const Call& call);

// Rows `stride` elements apart. As a source, a stride of 0 repeats one row.
struct Rows {
  View first;
  int64_t stride;
};

// These convert between types. Copying a view onto itself does nothing.
void copy(const Launcher& gpu, Rows to, Rows from, int64_t rows, int64_t width);
void copy(const Launcher& gpu, View to, View from, int64_t count);

// Sets `count` elements to a value.
void fill(const Launcher& gpu, View to, int64_t count, float value);

// A sum or maximum along the middle axis of [outer, length, inner].
struct Reduction {
  int64_t outer, length, inner;
  bool is_sum = true;
};
void reduce(Launcher gpu, View to, View from, const Reduction& reduction);

// Writes the order of a stable sort by int32 keys in [0, bound). Other keys end up anywhere.
void sort_rows(Launcher gpu, View order, View keys, int64_t rows, int64_t bound);

// The angles of op::rope. The number of heads follows from the views' counts.
struct Rotation {
  View cosines, sines;
  int64_t pairs;
  bool is_inverse = false;
};
void rotate(const Launcher& gpu, View y, View x, const Rotation& rotation);

// A batch of dense matrices that follow one another.
struct Matrices {
  View first;
  bool transposed = false;
};

// A Gemm on any real types, and of any size.
struct Product {
  Matrices a, b;
  int64_t rows, columns, depth;
  int64_t batch = 1;
  std::optional<View> addend;  // It may be the result itself.
  float scale = 1;
  std::optional<View> int8;  // If this copy of b is given, it is read instead.
};
void multiply(Launcher gpu, View out, const Product& product);

// Returns the factor of an op::matmul or op::grouped_matmul, which applies before its addend is
// added.
float scale_of(const Call& call);

// Returns the index of the 16-bit copy of the first result, if the call has attr::rounded.
std::optional<size_t> rounded_output(const Call& call);

}  // namespace proa::gpu
