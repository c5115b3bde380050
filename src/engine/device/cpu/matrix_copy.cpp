#include "engine/device/cpu/matrix_copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/matrix_copy.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// The words stand for elements of any type, so they are moved as bytes.
template <class Word>
HWY_INLINE void gather_words(const Word* from, int64_t stride, int64_t count, Word* out) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(out + i, from + i * stride, sizeof(Word));
}

template <class Word>
HWY_INLINE void copy_row(const Word* from, int64_t stride, int64_t count, Word* out) {
  constexpr int64_t kShort = 8;
  if (stride == 1 && count > kShort) return void(std::memcpy(out, from, count * sizeof(Word)));
  if constexpr (std::is_integral_v<Word>) {
    const hn::ScalableTag<Word> d;
    constexpr int64_t kWords = hn::MaxLanes(d);
    if (stride == 0 && count >= kWords) {
      Word word = 0;
      std::memcpy(&word, from, sizeof word);
      const auto repeated = hn::Set(d, word);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < count - kWords; i += kWords) hn::StoreU(repeated, d, out + i);
      return hn::StoreU(repeated, d, out + count - kWords);
    }
#if HWY_TARGET != HWY_SCALAR
    if constexpr (sizeof(Word) >= 4) {
      for (; stride == -1 && count >= kWords; count -= kWords, from -= kWords, out += kWords)
        hn::StoreU(hn::Reverse(d, hn::LoadU(d, from + 1 - kWords)), d, out);
      for (; stride == 2 && count > kWords; count -= kWords, from += 2 * kWords, out += kWords)
        hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, from + kWords), hn::LoadU(d, from)), d, out);
    }
#endif
  }
  gather_words(from, stride, count, out);
}

// Squares of this side are transposed within 128 bits, which every target interleaves alike. A
// wider vector takes two squares, side by side.
template <class Word>
constexpr int64_t kSide = HWY_TARGET == HWY_SCALAR ? 1 : 16 / sizeof(Word);
template <class Word>
constexpr int64_t kBreadth = kSide<Word> * (kSide<Word> > 1 && HWY_MAX_BYTES > 16 ? 2 : 1);

template <class Word>
HWY_INLINE void transpose_squares(const Word* from, [[maybe_unused]] int64_t stride, Word* out,
                                  [[maybe_unused]] int64_t out_stride) {
  constexpr int64_t kCount = kSide<Word>;
  if constexpr (kCount == 1) {
    std::memcpy(out, from, sizeof(Word));
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::FixedTag<Word, kCount> narrow;
    const hn::FixedTag<Word, kBreadth<Word>> d;
    std::array<hn::Vec<decltype(d)>, kCount> lines, zipped;
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kCount; ++i) {
      const auto left = hn::LoadU(narrow, from + i * stride);
      if constexpr (kBreadth<Word> == kCount) {
        lines[i] = left;
      } else {
        lines[i] = hn::Combine(d, hn::LoadU(narrow, from + (kCount + i) * stride), left);
      }
    }
    HWY_UNROLL(4)
    for (int64_t done = 1; done < kCount; done *= 2) {
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kCount / 2; ++i) {
        zipped[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + kCount / 2]);
        zipped[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + kCount / 2]);
      }
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kCount; ++i) lines[i] = zipped[i];
    }
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kCount; ++i) hn::StoreU(lines[i], d, out + i * out_stride);
#endif
  }
}

// It takes a cache line's worth of columns at a time, so that it writes each line whole. The last
// square of a side overlaps the one before it.
template <class Word>
void transpose_words(const StridedMatrix& matrix, Word* out, int64_t out_stride) {
  constexpr int64_t kStep = kSide<Word>;
  constexpr int64_t kLine = 64 / sizeof(Word);
  const auto [data, rows, columns, unit, stride] = matrix;
  const auto* from = static_cast<const Word*>(data);
  for (int64_t first = 0; first < columns; first += kLine) {
    const int64_t end = std::min(columns, first + kLine);
    for (int64_t i = 0; i < rows; i += kStep) {
      const int64_t row = std::min(i, rows - kStep);
      for (int64_t j = first; j < end; j += kBreadth<Word>) {
        const int64_t column = std::min(j, columns - kBreadth<Word>);
        transpose_squares(from + column * stride + row, stride, out + row * out_stride + column,
                          out_stride);
      }
    }
  }
}

template <class Word>
void copy_words(const StridedMatrix& matrix, void* to, int64_t out_stride) {
  const auto [data, rows, columns, row_stride, column_stride] = matrix;
  auto* out = static_cast<Word*>(to);
  if (row_stride == 1 && column_stride > 1 && rows >= kSide<Word> && columns >= kBreadth<Word>)
    return transpose_words(matrix, out, out_stride);
  const auto* from = static_cast<const Word*>(data);
  for (int64_t row = 0; row < rows; ++row)
    copy_row(from + row * row_stride, column_stride, columns, out + row * out_stride);
}

}  // namespace

MatrixCopy matrix_copy(int64_t element_size) {
  switch (element_size) {
    case 1: return copy_words<uint8_t>;
    case 2: return copy_words<uint16_t>;
    case 4: return copy_words<uint32_t>;
    case 8: return copy_words<uint64_t>;
    default: return copy_words<std::array<uint64_t, 2>>;
  }
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(matrix_copy);

MatrixCopy find_matrix_copy(int64_t element_size) {
  return HWY_DYNAMIC_DISPATCH(matrix_copy)(element_size);
}

}  // namespace proa::cpu_kernels
#endif
