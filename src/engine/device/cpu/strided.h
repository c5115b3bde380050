// Reads strided views on the CPU.
#pragma once

#include "engine/device/cpu/matrix_copy.h"
#include "engine/device/operands.h"

namespace proa::cpu_kernels {

// Reads runs of the result of a movement op straight from its input.
class StridedReader {
 public:
  StridedReader(const TensorType& result, const Layout& layout);

  // Tells whether each element is the same as the one `period` before it, as in a repeated row.
  bool repeats_every(int64_t period) const;

  // Tells whether the input is contiguous from one row of the result to the next, and not along
  // them. Many whole rows are then best read at once.
  bool transposes() const { return transposes_; }
  int64_t row_length() const { return row_length_; }

  // Writes elements [first, first + count) of the result to `out`.
  void read(const void* source, int64_t first, int64_t count, void* out) const;

 private:
  int64_t offset_of(int64_t index, int64_t first_axis, int64_t last_axis) const;

  MatrixCopy copy_;
  int64_t element_size_;
  int64_t offset_;
  MergedAxes axes_;  // There are two or more.
  bool transposes_;
  int64_t row_axis_;  // A row is all that lies within this axis.
  int64_t row_length_;
};

}  // namespace proa::cpu_kernels
