#include "engine/device/cpu/int8_gemm.h"

#include <bit>
#include <cstring>
#include <vector>

#include "core/buffer.h"
#include "core/shape.h"
#include "core/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/int8_gemm.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/dots-inl.h"
#include "engine/device/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kSpan = 4096;  // This much of the depth shares a scale.

// A packed group holds, for each span, 4 codes of each column in turn until the span ends, and then
// this.
struct ColumnTrailer {
  float scales[kInt8Group];
  int32_t starts[kInt8Group];  // These cancel the bias of the other operand.
};

constexpr int64_t kGroupSpanBytes = kSpan * kInt8Group + sizeof(ColumnTrailer);

// A quantized row holds each span's codes and then its scale, in a cache line of its own.
int64_t row_bytes(int64_t depth) {
  return round_up(depth, kInt8Rotation) + ceil_div(depth, kSpan) * kCacheLine;
}

int64_t group_bytes(int64_t depth) {
  return round_up(depth, kInt8Rotation) * kInt8Group +
         ceil_div(depth, kSpan) * sizeof(ColumnTrailer);
}

// Exchanges each lane with the one whose index differs in the bit Distance.
template <int Distance>
HWY_INLINE Vector partners(Vector v) {
  if constexpr (Distance == 1) return hn::Reverse2(Full(), v);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Distance == 2) return hn::Shuffle1032(v);
#endif
  const auto others = hn::Xor(hn::Iota(Ints(), 0), hn::Set(Ints(), Distance));
  return hn::TableLookupLanes(v, hn::IndicesFromVec(Full(), others));
}

// The stages of the transform that lie within one vector.
template <int Distance = 1>
HWY_INLINE Vector rotate_lanes(Vector v) {
  if constexpr (Distance < kLanes) {
    const auto is_second = hn::TestBit(hn::Iota(Ints(), 0), hn::Set(Ints(), Distance));
    const Vector signs = hn::IfThenElse(hn::RebindMask(Full(), is_second), hn::Set(Full(), -1.0F),
                                        hn::Set(Full(), 1.0F));
    return rotate_lanes<2 * Distance>(hn::MulAdd(v, signs, partners<Distance>(v)));
  }
  return v;
}

// Writes the unnormalized transform of `count` values, padded with zeros, and returns its largest
// magnitude. That is not finite if any value is not.
template <class T>
float rotate(const T* from, int64_t count, float* to) {
  constexpr int kVectors = kInt8Rotation / kLanes;
  Quads top = hn::Zero(Ints());
  const auto rotate_block = [&](const T* block, float* out) HWY_ATTR {
    Vector v[kVectors];
    HWY_UNROLL(16)
    for (int i = 0; i < kVectors; ++i) v[i] = rotate_lanes(load(Full(), block + i * kLanes));
    HWY_UNROLL(6) for (int distance = 1; distance < kVectors; distance *= 2) {
      HWY_UNROLL(16) for (int i = 0; i < kVectors; ++i) {
        if ((i & distance) != 0) continue;
        const Vector difference = v[i] - v[i + distance];
        v[i] += v[i + distance];
        v[i + distance] = difference;
      }
    }
    HWY_UNROLL(16) for (int i = 0; i < kVectors; ++i) {
      hn::StoreU(v[i], Full(), out + i * kLanes);
      top = hn::Max(top, hn::BitCast(Ints(), hn::Abs(v[i])));  // As integers, NaN is the largest.
    }
  };
  T last[kInt8Rotation];
  for (int64_t i = 0; i < count; i += kInt8Rotation) {
    const bool is_whole = i + kInt8Rotation <= count;
    if (!is_whole) std::fill(std::copy(from + i, from + count, last), last + kInt8Rotation, T{});
    rotate_block(is_whole ? from + i : last, to + i);
  }
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Ints(), top)));
}

// The largest sum of like-signed values that would share 16 bits in ShortDots.
HWY_MAYBE_UNUSED float largest_short_sum(const float* values, int64_t count) {
  const Full d;
  Vector top = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector v = load(d, values + i);
    for (Vector part : {hn::Max(v, hn::Zero(d)), hn::Max(hn::Neg(v), hn::Zero(d))}) {
      part += partners<1>(part);
      top = hn::Max(top, part + partners<4>(part));
    }
  }
  return hn::GetLane(hn::MaxOfLanes(d, top));
}

// Writes round(value / scale) + bias for each value, where `top` becomes `limit`. Returns the
// scale.
float quantize(const float* values, int64_t count, float top, float limit, int32_t bias,
               uint8_t* codes) {
  const float scale = std::max(top, 1e-30F) / limit;
  const Vector gain = hn::Set(Full(), 1 / scale);
  // Adding 1.5 * 2^23 rounds, and leaves the code in the low byte.
  const Vector magic = hn::Set(Full(), 0x1.8p23F + bias);
  const hn::RebindToUnsigned<Full> words;
  const hn::Rebind<uint8_t, Full> bytes;
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto code = hn::BitCast(words, hn::MulAdd(load(Full(), values + i), gain, magic));
    hn::StoreU(hn::U8FromU32(code & hn::Set(words, 255)), bytes, codes + i);
  }
  return scale;
}

// Calls action(values, top) with each row of a matrix's part in turn, rotated.
template <class Action>
void for_rotated_rows(const Matrix& matrix, int64_t row, int64_t rows, int64_t first, int64_t depth,
                      const Action& action) {
  thread_local Workspace memory;
  const int64_t stride = round_up(depth, kInt8Rotation) + kLanes;  // Off each other's cache sets.
  auto* values = memory.reserve<float>((matrix.transposed ? rows + 1 : 1) * stride);
  visit(matrix.from(row, first), [&](const auto* from) HWY_ATTR {
    if (matrix.transposed) transpose(from, matrix.stride, depth, rows, values + stride, stride);
    for (int64_t i = 0; i < rows; ++i) {
      action(i, values,
             matrix.transposed ? rotate(values + (i + 1) * stride, depth, values)
                               : rotate(from + i * matrix.stride, depth, values));
    }
  });
}

template <class Dots>
void pack_span(const Matrix& by_column, int64_t column, int64_t columns, int64_t first,
               int64_t depth, std::byte* packed) {
  const int64_t padded = round_up(depth, kInt8Rotation);
  auto* trailer = reinterpret_cast<ColumnTrailer*>(packed + padded * kInt8Group);
  if (columns < kInt8Group) std::memset(packed, 0, padded * kInt8Group + sizeof *trailer);
  const auto pack_column = [&](int64_t c, const float* values, float top) HWY_ATTR {
    if constexpr (Dots::kSumsShorts) top = std::max(top, largest_short_sum(values, padded));
    uint8_t codes[kSpan];
    // Four codes that are rounded up may gain 2. The two transforms multiply a product by 64.
    trailer->scales[c] =
        quantize(values, padded, top, Dots::kSumsShorts ? 125.9F : 127, 0, codes) / kInt8Rotation;
    const float sum = sum_lanes(padded, [&](auto d, int64_t k) HWY_ATTR {  // It is exact.
      const auto bytes =
          hn::LoadU(hn::Rebind<int8_t, decltype(d)>(), reinterpret_cast<int8_t*>(codes) + k);
      return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<decltype(d)>(), bytes));
    });
    trailer->starts[c] = -Dots::kBias * static_cast<int32_t>(sum);
    for (int64_t k = 0; k < padded; k += 4)
      std::memcpy(packed + k * kInt8Group + 4 * c, codes + k, 4);
  };
  for_rotated_rows(by_column, column, columns, first, depth, pack_column);
}

// One span of a product. The depth is padded.
struct Span {
  const uint8_t* a;
  int64_t a_stride;
  const std::byte* b;
  int64_t b_stride;  // From group to group.
  int64_t depth;
};

template <class Dots, int Rows, int Vectors>
void multiply_bytes(const Span& span, int64_t row, int64_t column, const Destination& to) {
  const Ints d;
  const uint8_t* a = span.a + row * span.a_stride;
  const int64_t a_stride = span.a_stride;
  const int64_t depth = span.depth;
  const int32_t* b[Vectors];
  Quads sums[Rows][Vectors];
  HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) {
    // A tile starts at a multiple of its width, so only narrow tiles start within a group.
    const int64_t lane = (kPanel < kInt8Group ? column % kInt8Group : 0) + v * kLanes;
    const std::byte* group = span.b + (column / kInt8Group + lane / kInt8Group) * span.b_stride;
    b[v] = reinterpret_cast<const int32_t*>(group) + lane % kInt8Group;
    HWY_UNROLL(8) for (int r = 0; r < Rows; ++r) {
      sums[r][v] = hn::Zero(d);
      __builtin_prefetch(to.at(r, v * kLanes).out, 1);
    }
  }
  const auto broadcast = [&](const uint8_t* at) HWY_ATTR {
    int32_t quad = 0;
    std::memcpy(&quad, at, 4);
    return hn::Set(d, quad);
  };
  for (int64_t k = 0; k < depth; k += 8) {
    HWY_UNROLL(8) for (int r = 0; r < Rows; ++r) {
      const Quads a0 = broadcast(a + r * a_stride + k);
      const Quads a1 = broadcast(a + r * a_stride + k + 4);
      HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) {
        const int32_t* right = b[v] + k * (kInt8Group / 4);
        sums[r][v] =
            Dots::add(a0, hn::LoadU(d, right), a1, hn::LoadU(d, right + kInt8Group), sums[r][v]);
      }
    }
  }
  const Destination place = to;  // A copy, which the stores below cannot alias.
  HWY_UNROLL(8) for (int r = 0; r < Rows; ++r) {
    const Vector row_scale = hn::BitCast(Full(), broadcast(a + r * a_stride + depth));
    HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) {
      const int32_t* trailer = b[v] + depth * (kInt8Group / 4);
      const Vector sum = hn::ConvertTo(Full(), sums[r][v] + hn::LoadU(d, trailer + kInt8Group));
      place.write(r, v * kLanes, sum * hn::BitCast(Full(), hn::LoadU(d, trailer)) * row_scale);
    }
  }
}

template <class Dots>
void multiply_span(const Span& span, int64_t rows, int64_t columns, const Destination& to) {
  static constexpr auto kTiles = []<size_t... Index>(std::index_sequence<Index...>) {
    return std::array{multiply_bytes<Dots, Index % Dots::kRows + 1, Index / Dots::kRows + 1>...};
  }(std::make_index_sequence<Dots::kRows * kTileVectors>());
  cover_with_tiles<Dots::kRows>(kTiles.data(), span, rows, columns, to);
}

// Multiplies a slab of rows, whose quantized form is held at once.
template <class Dots>
class Slab {
 public:
  Slab(const Gemm& problem, int64_t stride) : problem_(problem), stride_(stride) {
    thread_local Workspace memory;
    codes_ = memory.reserve<uint8_t>(problem.rows * stride);
  }

  void compute() const {
    parallel_ranges(problem_.rows, kInt8Group,
                    [&](int64_t begin, int64_t end) { quantize_rows(begin, end); });

    // A task's weights stay in half of L2 while its rows pass them.
    constexpr int64_t kMostRows = 240;
    const int64_t unit = std::max(kPanel, kInt8Group);
    const int64_t strips = ceil_div(problem_.rows, kMostRows);
    const int64_t height = round_up(ceil_div(problem_.rows, strips), Dots::kRows);
    const int64_t units = ceil_div(problem_.columns, unit);
    const int64_t fitting = half_of_l2() / (unit * std::clamp<int64_t>(stride_, 512, kSpan));
    const int64_t blocks =
        std::clamp<int64_t>(ceil_div(4 * thread_count(), strips),
                            ceil_div(units, std::max<int64_t>(fitting, 1)), units);
    parallel_for(blocks * strips, [&](int64_t task) {
      const int64_t row = task % strips * height;
      const int64_t column = task / strips * units / blocks * unit;
      const int64_t end = std::min(problem_.columns, (task / strips + 1) * units / blocks * unit);
      compute_block(row, std::min(height, problem_.rows - row), column, end - column);
    });
  }

 private:
  void quantize_rows(int64_t begin, int64_t end) const {
    uint8_t* codes = codes_ + begin * stride_;
    for (const Product& product : problem_.products) {
      for (int64_t first = 0; product.int8 != nullptr && first < product.depth; first += kSpan) {
        const int64_t depth = std::min(kSpan, product.depth - first);
        const int64_t padded = round_up(depth, kInt8Rotation);
        const auto quantize_row = [&](int64_t i, const float* values, float top) HWY_ATTR {
          uint8_t* own = codes + i * stride_;
          const float scale = quantize(values, padded, top, 127, Dots::kBias, own);
          std::memcpy(own + padded, &scale, sizeof scale);
        };
        for_rotated_rows(product.a, begin, end - begin, first, depth, quantize_row);
        codes += padded + kCacheLine;
      }
    }
  }

  // The other products, such as a LoRA term, come first, and the block is then still in the cache.
  void compute_block(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    thread_local std::vector<Product> products;
    const Gemm block = part_of(problem_, row, rows, column, columns, products);
    const auto last = std::ranges::find_if(products.rbegin(), products.rend(), &Product::int8);
    PartialSums sums(destination_of(block), rows, columns);
    add_float_products(block, sums);
    const uint8_t* codes = codes_ + row * stride_;
    for (const Product& product : products) {
      for (int64_t first = 0; product.int8 != nullptr && first < product.depth; first += kSpan) {
        const Span span{codes, stride_, product.int8 + first / kSpan * kGroupSpanBytes,
                        group_bytes(product.depth),
                        round_up(std::min(kSpan, product.depth - first), kInt8Rotation)};
        const bool is_last = &product == &*last && first + kSpan >= product.depth;
        multiply_span<Dots>(span, rows, columns, sums.next(is_last));
        codes += span.depth + kCacheLine;
      }
    }
  }

  static void add_float_products(Gemm block, PartialSums& sums) {
    thread_local std::vector<Product> floats;
    floats.clear();
    for (const Product& product : block.products) {
      if (product.int8 == nullptr) floats.push_back(product);
    }
    if (floats.empty()) return;
    const Destination to = sums.next(false);
    block.products = floats;
    block.out = to.out;
    block.out_stride = to.out_stride;
    block.out_dtype = DType::f32;
    gemm(block);
  }

  const Gemm& problem_;
  int64_t stride_;
  uint8_t* codes_;
};

}  // namespace

int64_t count_int8_bytes(int64_t depth, int64_t columns) {
  return ceil_div(columns, kInt8Group) * group_bytes(depth);
}

void run_pack_int8(const Matrix& matrix, int64_t depth, int64_t columns, std::byte* packed) {
  const Matrix by_column{matrix.data, matrix.dtype, matrix.stride, !matrix.transposed};
  with_best_dots([&]<class Dots>(Dots) {
    // Neighbouring groups share the cache lines of a matrix that is stored by rows.
    parallel_ranges(columns, 4 * kInt8Group, [&](int64_t begin, int64_t end) {
      for (int64_t first = 0; first < depth; first += kSpan) {
        for (int64_t column = begin; column < end; column += kInt8Group) {
          pack_span<Dots>(
              by_column, column, std::min(kInt8Group, end - column), first,
              std::min(kSpan, depth - first),
              packed + count_int8_bytes(depth, column) + first / kSpan * kGroupSpanBytes);
        }
      }
    });
  });
}

void run_quantize_columns(const Matrix& matrix, int64_t depth, int64_t columns, uint8_t* codes,
                          float* scales) {
  const Matrix by_column{matrix.data, matrix.dtype, matrix.stride, !matrix.transposed};
  const int64_t padded = round_up(depth, kInt8Rotation);
  parallel_ranges(columns, kInt8Group, [&](int64_t begin, int64_t end) {
    const auto quantize_column = [&](int64_t i, const float* values, float top) HWY_ATTR {
      uint8_t* own = codes + (begin + i) * padded;
      scales[begin + i] = quantize(values, padded, top, 127, 0, own) / kInt8Rotation;
    };
    for_rotated_rows(by_column, begin, end - begin, 0, depth, quantize_column);
  });
}

void run_int8_gemm(const Gemm& problem) {
  constexpr int64_t kSlabBytes = 4 << 20;
  int64_t stride = 0;
  for (const Product& product : problem.products) {
    if (product.int8 != nullptr) stride += row_bytes(product.depth);
  }
  const int64_t most_rows = std::max<int64_t>(kSlabBytes / stride, 96);
  const int64_t height = ceil_div(problem.rows, ceil_div(problem.rows, most_rows));
  thread_local std::vector<Product> products;
  with_best_dots([&]<class Dots>(Dots) {
    for (int64_t row = 0; row < problem.rows; row += height) {
      const int64_t rows = std::min(height, problem.rows - row);
      Slab<Dots>(part_of(problem, row, rows, 0, problem.columns, products), stride).compute();
    }
  });
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(count_int8_bytes);
HWY_EXPORT(run_pack_int8);
HWY_EXPORT(run_quantize_columns);
HWY_EXPORT(run_int8_gemm);

int64_t int8_bytes(int64_t depth, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(count_int8_bytes)(depth, columns);
}

void pack_int8(const Matrix& matrix, int64_t depth, int64_t columns, std::byte* packed) {
  HWY_DYNAMIC_DISPATCH(run_pack_int8)(matrix, depth, columns, packed);
}

void quantize_columns(const Matrix& matrix, int64_t depth, int64_t columns, uint8_t* codes,
                      float* scales) {
  HWY_DYNAMIC_DISPATCH(run_quantize_columns)(matrix, depth, columns, codes, scales);
}

void int8_gemm(const Gemm& problem) {
  HWY_DYNAMIC_DISPATCH(run_int8_gemm)(problem);
}

}  // namespace proa::cpu_kernels
#endif
