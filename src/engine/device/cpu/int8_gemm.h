// Matrix products in 8-bit integers, for a right operand that is quantized once.
//
// Both operands are rotated along the depth by a 64-point Hadamard transform, which leaves the
// product as it is and spreads outliers over their neighbours. Each row of the left operand and
// each column of the right one then needs only one scale for 4,096 elements, and the sums between
// are exact.
#pragma once

#include "engine/device/cpu/gemm.h"

namespace proa::cpu_kernels {

// A packed matrix is a sequence of groups of this many columns, and may be cut between them.
inline constexpr int64_t kInt8Group = 16;

// The size of a packed matrix of depth x columns.
int64_t int8_bytes(int64_t depth, int64_t columns);

// Quantizes and packs a matrix of depth x columns, for the instruction set in use.
void pack_int8(const Matrix& matrix, int64_t depth, int64_t columns, std::byte* packed);

// Computes a Gemm in which some products have Product::int8. gemm() calls it.
void int8_gemm(const Gemm& problem);

}  // namespace proa::cpu_kernels
