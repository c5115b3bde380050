// Precompiled loops over contiguous elements, from which the other kernels are put together.
#pragma once

#include <cstring>

#include "core/scalar.h"
#include "engine/graph/op.h"

namespace proa::cpu_kernels {

// out[i] = f(in[0][i], in[1][i], ...). `out` may be one of the inputs.
using Loop = void (*)(const void* const* in, void* out, int64_t count);

// Reduces each of some dense rows to one element.
using RowReduction = void (*)(const void* in, int64_t rows, int64_t length, void* out);

// Returns the loop of an elementwise op, or for op::min that of the smaller of each pair. `operand`
// is the type of its last input.
Loop find_loop(const Op& op, DType operand, DType result);

// These return a loop that is written in vectors, or null if their file has none for the op.
Loop find_vector_loop(const Op& op, DType operand, DType result);
Loop find_function_loop(const Op& op, DType dtype);

// The functions of floats that idioms.h looks for. The last two are where(less(a, b), c, d) and
// the like.
enum class Idiom { abs, relu, minimum, where_less, where_equal };
Loop find_idiom_loop(Idiom idiom);

// Returns the loop of an op for which either type is complex.
Loop find_complex_loop(const Op& op, DType operand, DType result);

// Adds up floats in short blocks, whose sums are added in double precision.
double sum_floats(const float* values, int64_t count);

// One element of an elementwise op's result. A unary op does not read `y`.
template <class In, class Out, auto Function>
Out apply(const In* x, const In* y, int64_t i) {
  using Wide = Computed<In>;
  if constexpr (std::is_invocable_v<decltype(Function), Wide>) {
    return convert<Out>(Function(static_cast<Wide>(x[i])));
  } else {
    return convert<Out>(Function(static_cast<Wide>(x[i]), static_cast<Wide>(y[i])));
  }
}

// The plain version of each elementwise op, for every type.
template <class In, class Out, auto Function>
void loop(const void* const* in, void* out, int64_t count) {
  constexpr bool kIsUnary = std::is_invocable_v<decltype(Function), Computed<In>>;
  const auto* x = static_cast<const In*>(in[0]);
  const auto* y = static_cast<const In*>(in[kIsUnary ? 0 : 1]);
  for (int64_t i = 0; i < count; ++i) static_cast<Out*>(out)[i] = apply<In, Out, Function>(x, y, i);
}

template <class T>
void copy_loop(const void* const* in, void* out, int64_t count) {
  std::memmove(out, in[0], count * sizeof(T));
}

template <class T>
void where_loop(const void* const* in, void* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] =
        static_cast<const T*>(in[static_cast<const bool*>(in[0])[i] ? 1 : 2])[i];
  }
}

inline constexpr auto kSame = [](auto x) { return x; };

}  // namespace proa::cpu_kernels
