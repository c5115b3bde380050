#include "device/cpu/strided.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace proa::cpu_kernels {

StridedReader::StridedReader(const TensorType& result, const Layout& layout)
    : element_size_(size_of(result.dtype)), offset_(layout.offset), extents_{1}, strides_{0} {
  for (size_t axis = 0; axis < result.shape.size(); ++axis) {
    const int64_t extent = result.shape[axis];
    const int64_t stride = layout.strides[axis];
    if (extent == 1) continue;
    if (extents_.back() == 1 || strides_.back() == stride * extent) {
      extents_.back() *= extent;
      strides_.back() = stride;
    } else {
      extents_.push_back(extent);
      strides_.push_back(stride);
    }
  }
}

template <class Word>
void StridedReader::read_words(const Word* source, int64_t first, int64_t count, Word* out) const {
  const int64_t stride = strides_.back();
  for (const int64_t end = first + count; first < end;) {
    const Word* from = source + offset_;
    for (int64_t axis = std::ssize(extents_) - 1, rest = first; axis >= 0; --axis) {
      from += rest % extents_[axis] * strides_[axis];
      rest /= extents_[axis];
    }
    const int64_t run = std::min(end - first, extents_.back() - first % extents_.back());
    if (stride == 1) {
      std::memcpy(out, from, run * sizeof(Word));
    } else if (stride == 0) {
      std::fill_n(out, run, *from);
    } else {
      for (int64_t i = 0; i < run; ++i) out[i] = from[i * stride];
    }
    first += run;
    out += run;
  }
}

void StridedReader::read(const void* source, int64_t first, int64_t count, void* out) const {
  const auto as = [&]<size_t Size>(std::array<std::byte, Size> word) {
    using Word = decltype(word);
    read_words(static_cast<const Word*>(source), first, count, static_cast<Word*>(out));
  };
  switch (element_size_) {
    case 1: return as(std::array<std::byte, 1>());
    case 2: return as(std::array<std::byte, 2>());
    case 4: return as(std::array<std::byte, 4>());
    case 8: return as(std::array<std::byte, 8>());
    default: return as(std::array<std::byte, 16>());
  }
}

}  // namespace proa::cpu_kernels
