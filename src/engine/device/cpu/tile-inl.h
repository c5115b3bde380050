// The register tile behind every matrix product, and the packing that feeds it.
#if defined(PROA_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PROA_TILE_INL_H
#undef PROA_TILE_INL_H
#else
#define PROA_TILE_INL_H
#endif

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

// A tile keeps rows x vectors sums in registers, beside one row of B and one broadcast element of
// A: 24 + 4 + 1 of 32 registers, or 12 + 2 + 1 of 16. Each step then needs fewer loads than
// multiply-adds, so A can be read in place, whatever its strides, and B can stream from L2.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;
inline constexpr int64_t kPanel = kTileVectors * kLanes;  // Columns in a tile.

// Copies rows x columns elements as floats, padding each row with zeros to whole vectors.
template <class T>
void pack(const T* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
          int64_t to_stride) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    // The hardware does not foresee short runs that lie far apart.
    for (int64_t i = 0; i < columns; i += 64 / sizeof(T))
      __builtin_prefetch(from + 16 * from_stride + i);
    if (columns % kLanes != 0) hn::StoreU(hn::Zero(Full()), Full(), to + columns / kLanes * kLanes);
    for_lanes(columns,
              [=](auto d, int64_t i) HWY_ATTR { hn::StoreU(load(d, from + i), d, to + i); });
  }
}

// Separating even from odd lanes log2(kLanes) times transposes a square of vectors.
template <class T>
HWY_INLINE std::array<Vector, kLanes> transposed_square(const T* from, int64_t from_stride) {
  const Full d;
  std::array<Vector, kLanes> rows;
  HWY_UNROLL(16) for (int r = 0; r < kLanes; ++r) rows[r] = load(d, from + r * from_stride);
#if HWY_TARGET != HWY_SCALAR
  HWY_UNROLL(4) for (int round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
    HWY_UNROLL(8) for (int r = 0; r < kLanes / 2; ++r) {
      next[r] = hn::ConcatEven(d, rows[2 * r + 1], rows[2 * r]);
      next[r + kLanes / 2] = hn::ConcatOdd(d, rows[2 * r + 1], rows[2 * r]);
    }
    HWY_UNROLL(16) for (int r = 0; r < kLanes; ++r) rows[r] = next[r];
  }
#endif
  return rows;
}

template <class T>
HWY_INLINE void transpose_square(const T* from, int64_t from_stride, float* to, int64_t to_stride) {
  const std::array<Vector, kLanes> rows = transposed_square(from, from_stride);
  HWY_UNROLL(16) for (int r = 0; r < kLanes; ++r) hn::StoreU(rows[r], Full(), to + r * to_stride);
}

// to(column, row) = from(row, column), as floats.
template <class T>
void transpose(const T* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    const int64_t height = std::min(kLanes, rows - row);
    int64_t column = 0;
    for (; height == kLanes && column + kLanes <= columns; column += kLanes) {
      transpose_square(from + row * from_stride + column, from_stride,
                       to + column * to_stride + row, to_stride);
    }
    for (; column < columns; ++column) {
      for (int64_t r = row; r < row + height; ++r) {
        to[column * to_stride + r] = hn::GetLane(load(Single(), from + r * from_stride + column));
      }
    }
  }
}

// The same, padding each row of the result with zeros to whole vectors.
template <class T>
void pack_transposed(const T* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                     int64_t to_stride) {
  for (int64_t column = 0; rows % kLanes != 0 && column < columns; ++column) {
    hn::StoreU(hn::Zero(Full()), Full(), to + column * to_stride + rows / kLanes * kLanes);
  }
  transpose(from, from_stride, rows, columns, to, to_stride);
}

// What a word of a packed operand holds. Here it is one float.
struct Floats {
  static constexpr int64_t kPerWord = 1;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    return hn::MulAdd(a, b, sum);
  }
  template <class T>
  static bool are_words(const T* /*from*/, int64_t /*stride*/, int64_t /*depth*/) {
    return hwy::IsSame<T, float>();
  }
  static void pack_along(auto... arguments) { pack(arguments...); }
  static void pack_panel(auto... arguments) { pack(arguments...); }
  static void pack_panel_transposed(auto... arguments) { pack_transposed(arguments...); }
};

// A stretch of the inner dimension: A(i, k) is a[i * a_row + k * a_step], and row k of B starts at
// b[k * b_step] and is readable up to a whole number of vectors.
struct Stretch {
  const float* a;
  int64_t a_row;
  int64_t a_step;
  const float* b;
  int64_t b_step;
  int64_t depth;
};

// Where a product goes: out = product + addend, if there is one. They may be the same memory.
struct Destination {
  void* out;
  int64_t out_stride;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  bool rounds = false;  // `out` is bfloat16 instead of float.

  Destination at(int64_t row, int64_t column) const {
    return {static_cast<std::byte*>(out) + (row * out_stride + column) * (rounds ? 2 : 4),
            out_stride, addend == nullptr ? nullptr : addend + row * addend_stride + column,
            addend_stride, rounds};
  }

  template <class D = Full>
  HWY_INLINE void write(int64_t row, int64_t column, hn::Vec<D> sum, D d = D()) const {
    if (addend != nullptr) sum += hn::LoadU(d, addend + row * addend_stride + column);
    if (HWY_UNLIKELY(rounds))
      return store(sum, d, static_cast<hwy::bfloat16_t*>(out) + row * out_stride + column);
    store(sum, d, static_cast<float*>(out) + row * out_stride + column);
  }
};

inline Destination onto(float* total, int64_t stride) {
  return {total, stride, total, stride};
}

// For a tile at a result's edge, which was computed whole.
inline void copy_part(const float* tile, int64_t stride, int64_t rows, int64_t columns,
                      const Destination& to) {
  for (int64_t r = 0; r < rows; ++r) {
    for_lanes(columns, [&](auto d, int64_t c)
                           HWY_ATTR { to.write(r, c, load(d, tile + r * stride + c), d); });
  }
}

// Covers a result of any size with tiles. The table has one for each number of rows up to Rows,
// first for one vector of columns, then for two, and so on.
template <int Rows, class Tile, class Operands>
HWY_INLINE void cover_with_tiles(const Tile* tiles, const Operands& operands, int64_t rows,
                                 int64_t columns, const Destination& to) {
  for (int64_t row = 0; row < rows; row += Rows) {
    const int64_t height = std::min<int64_t>(Rows, rows - row);
    for (int64_t column = 0; column < columns; column += kPanel) {
      const int64_t width = std::min(kPanel, columns - column);
      const auto tile = tiles[(width - 1) / kLanes * Rows + height - 1];
      const Destination place = to.at(row, column);
      if (width % kLanes == 0) {
        tile(operands, row, column, place);
        continue;
      }
      HWY_ALIGN float whole[Rows * kPanel];
      tile(operands, row, column, {whole, kPanel});
      copy_part(whole, kPanel, height, width, place);
    }
  }
}

template <class Words, int Rows, int Vectors>
void multiply_tile(std::span<const Stretch> stretches, int64_t row, int64_t column,
                   const Destination& to) {
  const Full d;
  Vector sums[Rows][Vectors];
  HWY_UNROLL(8) for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = hn::Zero(d);
      __builtin_prefetch(to.at(r, v * kLanes).out, 1);
    }
  }
  for (const Stretch& stretch : stretches) {
    const int64_t a_row = stretch.a_row;
    const float* a = stretch.a + row * a_row;
    const float* b = stretch.b + column;
    for (int64_t k = stretch.depth; k > 0; --k, a += stretch.a_step, b += stretch.b_step) {
      Vector right[Vectors];
      HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
      HWY_UNROLL(8) for (int r = 0; r < Rows; ++r) {
        const Vector left = hn::Set(d, a[r * a_row]);
        HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = Words::multiply_add(left, right[v], sums[r][v]);
        }
      }
    }
  }
  const Destination place = to;  // A copy, which the stores below cannot alias.
  HWY_UNROLL(8) for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) place.write(r, v * kLanes, sums[r][v]);
  }
}

template <class Words, size_t... Index>
constexpr auto tile_table(std::index_sequence<Index...> /*indices*/) {
  return std::array{multiply_tile<Words, Index % kTileRows + 1, Index / kTileRows + 1>...};
}

// The sum of the stretches' products, for any number of rows and columns, on this thread.
template <class Words = Floats>
void multiply(std::span<const Stretch> stretches, int64_t rows, int64_t columns,
              const Destination& to) {
  static constexpr auto kTiles =
      tile_table<Words>(std::make_index_sequence<kTileRows * kTileVectors>());
  cover_with_tiles<kTileRows>(kTiles.data(), stretches, rows, columns, to);
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
