// The CPU's general matrix product.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "proa/types.h"

namespace proa::cpu_kernels {

// A float32, bfloat16 or float16 matrix, stored by rows or, if transposed, by columns.
struct Matrix {
  const void* data = nullptr;
  DType dtype = DType::f32;
  int64_t stride = 0;
  bool transposed = false;

  // The part that starts at an element.
  Matrix from(int64_t row, int64_t column) const {
    const int64_t at = transposed ? column * stride + row : row * stride + column;
    return {static_cast<const std::byte*>(data) + at * size_of(dtype), dtype, stride, transposed};
  }
};

// One product in a Gemm's sum.
struct Product {
  Matrix a;  // rows x depth
  Matrix b;  // depth x columns
  int64_t depth = 0;
  const std::byte* int8 = nullptr;  // If this is set, it is read instead of b; see int8_gemm.h.
};

// out = the sum of the products + addend. The addend may be absent, be `out` itself, or be one
// row with a stride of 0.
struct Gemm {
  std::span<const Product> products;
  int64_t rows = 0;
  int64_t columns = 0;
  void* out = nullptr;
  int64_t out_stride = 0;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  bool allow_bf16 = false;       // Rounds the operands where that is faster. Sums stay float32.
  DType out_dtype = DType::f32;  // Or bfloat16.
  // If not 0, the method is chosen for this many rows, so that a row's sums have the same order
  // however many others there are.
  int64_t usual_rows = 0;
};

// A rectangle of a Gemm's result, as a Gemm whose products are kept in `products`.
Gemm part_of(const Gemm& problem, int64_t row, int64_t rows, int64_t column, int64_t columns,
             std::vector<Product>& products);

// The bytes that a block of one operand may take, to stay in a core's own cache.
int64_t half_of_l2();

// Computes a Gemm on the thread pool. The result does not depend on the number of threads.
void gemm(const Gemm& problem);

// Does the same for float64 matrices, with these pointers in place of the problem's own.
void double_gemm(const Gemm& problem, double* out, const double* addend);

// Does the same through oneDNN, with the operands as float32 or bfloat16. gemm() calls it for AMX.
void onednn_gemm(const Gemm& problem, DType operands);

// Tells whether Gemm::allow_bf16 gains speed, with the instruction set in use.
bool is_faster_in_bf16();

}  // namespace proa::cpu_kernels
