#pragma once

#include "graph/op.h"

// Precompiled loops over contiguous elements, from which the other kernels are put together.
namespace proa::cpu_kernels {

// out[i] = f(in[0][i], in[1][i], ...). `out` may be one of the inputs.
using Loop = void (*)(const void* const* in, void* out, int64_t count);

// The loop of an elementwise op. `operand` is the type of its last input.
Loop find_loop(const Op& op, DType operand, DType result);

// The same among the vectorized loops; null where there is none.
Loop find_vector_loop(const Op& op, DType operand, DType result);

double sum_floats(const float* values, int64_t count);

}  // namespace proa::cpu_kernels
