#include "engine/device/cpu/strided.h"

#include <algorithm>

namespace proa::cpu_kernels {

StridedReader::StridedReader(const TensorType& result, const Layout& layout)
    : copy_(find_matrix_copy(size_of(result.dtype))),
      element_size_(size_of(result.dtype)),
      offset_(layout.offset),
      axes_(result.shape, layout) {
  auto& [extents, strides] = axes_;
  if (extents.size() == 1) {
    extents.insert(extents.begin(), 1);
    strides.insert(strides.begin(), 0);
  }
  const auto contiguous = std::find(strides.begin(), strides.end() - 1, 1);
  transposes_ = strides.back() > 1 && contiguous != strides.end() - 1;
  row_axis_ = transposes_ ? contiguous - strides.begin() : std::ssize(strides) - 2;
  row_length_ = element_count({extents.begin() + row_axis_ + 1, extents.end()});
}

bool StridedReader::repeats_every(int64_t period) const {
  const auto& [extents, strides] = axes_;
  return extents.size() == 2 && strides[0] == 0 &&
         (strides[1] == 0 || (extents[0] > 1 && period % extents[1] == 0));
}

const std::byte* StridedReader::address_of(const void* source, int64_t element) const {
  const auto& [extents, strides] = axes_;
  int64_t place = offset_;
  for (size_t axis = extents.size() - 1; axis > 0; --axis) {
    place += element % extents[axis] * strides[axis];
    element /= extents[axis];
  }
  return static_cast<const std::byte*>(source) + (place + element * strides[0]) * element_size_;
}

void StridedReader::read(const void* source, int64_t first, int64_t count, void* out) const {
  const auto& [extents, strides] = axes_;
  const int64_t width = extents.back();
  const auto copy = [&](int64_t element, int64_t rows, int64_t columns) {
    copy_({address_of(source, element), rows, columns, axes_.strides[row_axis_],
           axes_.strides.back()},
          static_cast<std::byte*>(out) + (element - first) * element_size_, row_length_);
  };
  for (int64_t at = first, end = first + count; at < end;) {
    if (end - at < row_length_ || at % row_length_ != 0) {
      const int64_t run = std::min(end - at, width - at % width);
      copy(at, 1, run);
      at += run;
      continue;
    }
    const int64_t rows = std::min((end - at) / row_length_,
                                  extents[row_axis_] - at / row_length_ % extents[row_axis_]);
    for (int64_t column = 0; column < row_length_; column += width) copy(at + column, rows, width);
    at += rows * row_length_;
  }
}

}  // namespace proa::cpu_kernels
