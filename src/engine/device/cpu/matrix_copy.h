// Copies strided matrices, which is what every movement op comes down to.
#pragma once

#include <cstdint>

namespace proa::cpu_kernels {

// Strides are counted in elements.
struct StridedMatrix {
  const void* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride;
};

// Writes a matrix as dense rows that start `out_stride` elements apart.
using MatrixCopy = void (*)(const StridedMatrix& from, void* out, int64_t out_stride);

// Returns the copy for elements of 1, 2, 4, 8 or 16 bytes.
MatrixCopy find_matrix_copy(int64_t element_size);

}  // namespace proa::cpu_kernels
