#include "engine/device/cpu/strided.h"

#include <algorithm>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/stepped_slice.h"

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

// Divisions are what a short read costs, so this makes none that it can avoid.
int64_t StridedReader::offset_of(int64_t index, int64_t first_axis, int64_t last_axis) const {
  int64_t offset = 0;
  for (int64_t axis = last_axis; axis > first_axis; --axis) {
    offset += index % axes_.extents[axis] * axes_.strides[axis];
    index /= axes_.extents[axis];
  }
  return offset + index * axes_.strides[first_axis];
}

void StridedReader::read(const void* source, int64_t first, int64_t count, void* out) const {
  const int64_t last_axis = std::ssize(axes_.extents) - 1;
  const int64_t width = axes_.extents.back();
  const int64_t height = axes_.extents[row_axis_];
  int64_t row = first / row_length_;
  int64_t column = first % row_length_;
  for (auto* to = static_cast<std::byte*>(out); count > 0; column = 0) {
    const int64_t end = std::min(row_length_, column + count);
    const bool has_many = column == 0 && count >= 2 * row_length_;
    const int64_t rows = has_many ? std::min(count / row_length_, height - row % height) : 1;
    const int64_t start = offset_ + offset_of(row, 0, row_axis_);
    for (int64_t at = column; at < end;) {
      const int64_t run = std::min(end - at, width - (at < width ? at : at % width));
      const int64_t offset = start + offset_of(at, row_axis_ + 1, last_axis);
      copy_({static_cast<const std::byte*>(source) + offset * element_size_, rows, run,
             axes_.strides[row_axis_], axes_.strides.back()},
            to + (at - column) * element_size_, row_length_);
      at += run;
    }
    to += rows * (end - column) * element_size_;
    count -= rows * (end - column);
    row += rows;
  }
}

namespace {

Prepared prepare_stepped_slice(const Call& call) {
  const TensorType& result = call.outputs[0];
  const int64_t axis = call.attributes[attr::axis];
  Layout layout{0, dense_strides(call.inputs[0].shape)};
  layout.offset = call.attributes[attr::begin] * layout.strides[axis];
  if (result.shape[axis] > 1) layout.strides[axis] *= call.attributes[attr::step];
  return Kernel{[reader = StridedReader(result, layout), count = result.elements(),
                 size = size_of(result.dtype)](const Arguments& arguments) {
    parallel_ranges(count, kGrain, [&](int64_t begin, int64_t end) {
      reader.read(arguments.in(0), begin, end - begin, arguments.out(0) + begin * size);
    });
  }};
}

const Registration kSteppedSliceKernel{op::stepped_slice, prepare_stepped_slice};

}  // namespace

}  // namespace proa::cpu_kernels
