// Products of integer weights with inputs that are quantized to 8 bits, in blocks of 32. The
// weights stay as their file has them. A panel of them is transposed so that each SIMD lane is one
// output, which leaves no horizontal sums and lets the panel serve every token.
#include <cstring>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/operands.h"
#include "engine/ops/grouped.h"
#include "engine/ops/quantized.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/integer_matmul.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

using Ints = hn::RebindToSigned<Full>;
using Words = hn::Vec<Ints>;

constexpr int64_t kWidth = 2 * kLanes;  // Outputs in a panel.
// The registers hold the sums of this many tokens.
constexpr int kMostTokens = kLanes == 16 ? 6 : 3;

// Highway 1.0 has none of these instructions, and no target that enables the VNNI ones.
#define PROA_INSTRUCTION(NAME, TEXT)                                  \
  HWY_INLINE Words NAME(Words a, Words b) {                           \
    Words out;                                                        \
    asm(TEXT " %2, %1, %0" : "=v"(out.raw) : "v"(a.raw), "v"(b.raw)); \
    return out;                                                       \
  }
PROA_INSTRUCTION(byte_pairs, "vpmaddubsw")
PROA_INSTRUCTION(short_pairs, "vpmaddwd")
PROA_INSTRUCTION(add_shorts, "vpaddw")
#undef PROA_INSTRUCTION

// A word of codes becomes two words, of its even codes and of its odd ones, each widened to twice
// its bits. The inputs are stored in the same order and width.
template <int Bits, bool HasVnni>
struct Arithmetic {
  using Input = std::conditional_t<Bits == 4, int8_t, int16_t>;
  static constexpr int kBits = Bits;
  static constexpr int64_t kWordsInRun = kInputRun * sizeof(Input) / 4;
  static constexpr int32_t kMask = Bits == 4 ? 0x0F0F0F0F : 0x00FF00FF;
  // A run's sums fit in 16 bits: they are at most 32 * 8 * 127.
  static constexpr bool kSumsShorts = Bits == 4 && !HasVnni;

  static HWY_INLINE Words multiply_add(Words codes, Words inputs, Words sum) {
    if constexpr (kSumsShorts) return add_shorts(sum, byte_pairs(codes, inputs));
    if constexpr (!HasVnni) return sum + short_pairs(codes, inputs);
    if constexpr (Bits == 4) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(inputs.raw));
    } else {
      asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(inputs.raw));
    }
    return sum;
  }

  static HWY_INLINE Vector total(Words sum) {
    return hn::ConvertTo(Full(), kSumsShorts ? short_pairs(sum, hn::Set(Ints(), 0x00010001)) : sum);
  }
};

// A sum starts at `offset`, which takes away what the codes' middle value adds.
template <class Math>
struct Run {
  std::array<int32_t, Math::kWordsInRun> words;
  int32_t offset;
  float scale;
};

template <class Math>
void round_run(const float* x, float unit, Run<Math>& run) {
  const Full d;
  Vector top = hn::Zero(d);
  Vector nothing = hn::Zero(d);  // NaN if any input is not finite.
  for (int64_t i = 0; i < kInputRun; i += kLanes) {
    top = hn::Max(top, hn::Abs(load(d, x + i)));
    nothing = hn::MulAdd(load(d, x + i), hn::Zero(d), nothing);
  }
  const float step = std::max(hn::GetLane(hn::MaxOfLanes(d, top)), 1e-30F) / 127;
  const hn::Rebind<typename Math::Input, Full> narrow;
  std::array<typename Math::Input, kInputRun> rounded;
  Words sum = hn::Zero(Ints());
  constexpr int kInWord = 32 / Math::kBits;
  static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int i = 0; i < kLanes; ++i)
      order[i] = i / kInWord * kInWord + i % (kInWord / 2) * 2 + i % kInWord / (kInWord / 2);
    return order;
  }();
  for (int64_t i = 0; i < kInputRun; i += kLanes) {
    const Vector ordered =
        hn::TableLookupLanes(load(d, x + i), hn::SetTableIndices(d, kOrder.data()));
    const Words whole = hn::NearestInt(ordered * hn::Set(d, 1 / step));
    hn::StoreU(hn::DemoteTo(narrow, whole), narrow, rounded.data() + i);
    sum += whole;
  }
  std::memcpy(run.words.data(), rounded.data(), sizeof(rounded));
  run.offset = -hn::GetLane(hn::SumOfLanes(Ints(), sum)) * (1 << (Math::kBits - 1));
  if (Math::kSumsShorts) run.offset &= 0xFFFF;
  run.scale = step * unit + hn::GetLane(hn::SumOfLanes(d, nothing));
}

// Fetches the next panel's memory at an even pace, while this one is turned and multiplied. A burst
// would only wait.
struct Prefetcher {
  const char* next;

  template <int Lines>
  HWY_INLINE void advance() {
    HWY_UNROLL(16)
    for (int i = 0; i < Lines; ++i, next += kCacheLine) __builtin_prefetch(next, 0, 2);
  }
};

struct Panel {
  Prefetcher ahead;
  const int32_t* words;
  const float* scales;
  int64_t runs, runs_in_block;
};

template <class Math, int Tokens>
void multiply_panel(const Panel& panel, const Run<Math>* inputs, const Destination& to) {
  const Full d;
  Vector totals[Tokens][2];
  HWY_UNROLL(8) for (int t = 0; t < Tokens; ++t) totals[t][0] = totals[t][1] = hn::Zero(d);
  const int32_t* words = panel.words;
  const float* scales = panel.scales;
  const int64_t runs = panel.runs;
  Prefetcher ahead = panel.ahead;
  for (int64_t run = 0, left = panel.runs_in_block; run < runs; ++run, ++inputs) {
    ahead.advance<kWidth * kInputRun * Math::kBits / 8 / kCacheLine * 3 / 8>();
    Words sums[Tokens][2];
    HWY_UNROLL(8)
    for (int t = 0; t < Tokens; ++t)
      sums[t][0] = sums[t][1] = hn::Set(Ints(), inputs[t * runs].offset);
    HWY_UNROLL(8) for (int64_t k = 0; k < Math::kWordsInRun; ++k, words += kWidth) {
      const Words first = hn::Load(Ints(), words);
      const Words second = hn::Load(Ints(), words + kLanes);
      HWY_UNROLL(8) for (int t = 0; t < Tokens; ++t) {
        const Words x = hn::Set(Ints(), inputs[t * runs].words[k]);
        sums[t][0] = Math::multiply_add(first, x, sums[t][0]);
        sums[t][1] = Math::multiply_add(second, x, sums[t][1]);
      }
    }
    HWY_UNROLL(8) for (int t = 0; t < Tokens; ++t) {
      const Vector scale = hn::Set(d, inputs[t * runs].scale);
      HWY_UNROLL(2)
      for (int v = 0; v < 2; ++v)
        totals[t][v] =
            hn::MulAdd(Math::total(sums[t][v]), scale * load(d, scales + v * kLanes), totals[t][v]);
    }
    if (--left > 0) continue;
    left = panel.runs_in_block;
    scales += kWidth;
  }
  HWY_UNROLL(8) for (int t = 0; t < Tokens; ++t) {
    HWY_UNROLL(2) for (int v = 0; v < 2; ++v) {
      if (to.addend != nullptr)
        totals[t][v] += load(d, to.addend + t * to.addend_stride + v * kLanes);
      hn::StoreU(totals[t][v], d, static_cast<float*>(to.out) + t * to.out_stride + v * kLanes);
    }
  }
}

template <class Math>
class Product {
 public:
  explicit Product(const Call& call)
      : rows_(call.inputs[0].shape[0]),
        runs_(call.inputs[0].shape[1] / kInputRun),
        groups_(call.inputs[1].shape[0]),
        columns_(call.inputs[1].shape[1]),
        row_words_(call.inputs[1].shape[2] / 4),
        blocks_(call.inputs[3].shape[2]),
        runs_in_block_(call.attributes[attr::block] / kInputRun),
        scale_type_(call.inputs[3].dtype),
        unit_(step_of(call.attributes[attr::quant_format])),
        addend_(addend_index(call)) {}

  int64_t scratch_bytes() const { return rows_ * runs_ * static_cast<int64_t>(sizeof(Run<Math>)); }

  void operator()(const Arguments& arguments) const {
    const auto* offsets = arguments.in<int32_t>(2);
    check_offsets(offsets, groups_, rows_);
    auto* inputs = reinterpret_cast<Run<Math>*>(arguments.scratch);
    parallel_ranges(offsets[groups_] * runs_, 128, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        round_run(arguments.in<float>(0) + i * kInputRun, unit_, inputs[i]);
    });
    const int64_t panels = ceil_div(columns_, kWidth);
    parallel_for(groups_ * panels, [&](int64_t task) {
      const int64_t group = task / panels;
      if (offsets[group] < offsets[group + 1]) multiply(arguments, group, task % panels * kWidth);
    });
  }

 private:
  void multiply(const Arguments& arguments, int64_t group, int64_t column) const {
    static constexpr auto kTiles = []<size_t... Index>(std::index_sequence<Index...>) {
      return std::array{multiply_panel<Math, Index + 1>...};
    }(std::make_index_sequence<kMostTokens>());
    const int64_t width = std::min(kWidth, columns_ - column);
    const Destination all{arguments.out<float>(0), columns_,
                          addend_ < 0 ? nullptr : arguments.in<float>(addend_), columns_};
    const int64_t end = arguments.in<int32_t>(2)[group + 1];
    int64_t row = arguments.in<int32_t>(2)[group];
    const auto* inputs = reinterpret_cast<const Run<Math>*>(arguments.scratch);
    if (end - row == 1 && width == kWidth && row_words_ >= kLanes)
      return multiply_one(arguments, group * columns_ + column, inputs + row * runs_,
                          all.at(row, column));
    const Panel panel = turn(arguments, group * columns_ + column, width);
    while (row < end) {
      const int64_t count = ceil_div(end - row, ceil_div(end - row, kMostTokens));
      const Destination to = all.at(row, column);
      HWY_ALIGN float whole[kMostTokens * kWidth];
      kTiles[count - 1](panel, inputs + row * runs_,
                        width == kWidth ? to : Destination{whole, kWidth});
      if (width < kWidth) copy_part(whole, kWidth, count, width, to);
      row += count;
    }
  }

  Panel turn(const Arguments& arguments, int64_t first, int64_t width) const {
    thread_local Workspace memory;
    const int64_t padded = std::max(row_words_, kLanes);
    auto* words = memory.reserve<int32_t>(3 * padded * kWidth);
    const float* codes = arguments.in<float>(1) + first * row_words_;
    Prefetcher ahead{reinterpret_cast<const char*>(codes + kWidth * row_words_)};
    if (width < kWidth || padded > row_words_) {
      auto* copy = reinterpret_cast<float*>(words + 2 * padded * kWidth);
      for (int64_t i = 0; i < width; ++i)
        std::memcpy(copy + i * padded, codes + i * row_words_, row_words_ * 4);
      codes = copy;
    }
    const Words mask = hn::Set(Ints(), Math::kMask);
    for (int64_t half = 0; half < kWidth; half += kLanes) {
      for (int64_t next = 0; next < padded; next += kLanes) {
        const int64_t word = std::min(next, padded - kLanes);  // The last square may overlap.
        ahead.advance<(kLanes * kLanes * 4 / kCacheLine * 5 + 7) / 8>();
        const std::array<Vector, kLanes> square =
            transposed_square(codes + half * padded + word, padded);
        int32_t* to = words + 2 * word * kWidth + half;
        HWY_UNROLL(16) for (int64_t i = 0; i < kLanes; ++i) {
          const Words both = hn::BitCast(Ints(), square[i]);
          hn::Store(both & mask, Ints(), to + 2 * i * kWidth);
          hn::Store(hn::ShiftRight<Math::kBits>(both) & mask, Ints(), to + (2 * i + 1) * kWidth);
        }
      }
    }
    return {ahead, words, turn_scales(arguments, first, width), runs_, runs_in_block_};
  }

  const float* turn_scales(const Arguments& arguments, int64_t first, int64_t width) const {
    thread_local Workspace memory;
    auto* scales = memory.reserve<float>(2 * (blocks_ + kLanes) * kWidth);
    const auto from = [&](const auto* all) HWY_ATTR {
      const auto* own = all + first * blocks_;
      for (int64_t i = 0; i < kWidth * blocks_; i += kCacheLine / sizeof(*all))
        __builtin_prefetch(own + kWidth * blocks_ + i, 0, 2);
      // From a copy, whole squares can be read past a row's end.
      float* copy = scales + (blocks_ + kLanes) * kWidth;
      pack(own, 0, 1, width * blocks_, blocks_ == 1 ? scales : copy, 0);
      if (blocks_ > 1) transpose(copy, blocks_, kWidth, round_up(blocks_, kLanes), scales, kWidth);
    };
    if (scale_type_ == DType::f32) from(arguments.in<float>(3));
    if (scale_type_ == DType::bf16) from(arguments.in<hwy::bfloat16_t>(3));
    if (scale_type_ == DType::f16) from(arguments.in<hwy::float16_t>(3));
    return scales;
  }

  // One token uses each square once, so that stays in registers.
  void multiply_one(const Arguments& arguments, int64_t first, const Run<Math>* inputs,
                    const Destination& to) const {
    constexpr int64_t kStoredWords = Math::kWordsInRun / 2;  // Of a run.
    constexpr int64_t kRunsInSquare = kLanes / kStoredWords;
    const Full d;
    const Words mask = hn::Set(Ints(), Math::kMask);
    const float* codes = arguments.in<float>(1) + first * row_words_;
    const float* all_scales = turn_scales(arguments, first, kWidth);
    Prefetcher ahead{reinterpret_cast<const char*>(codes + kWidth * row_words_)};
    for (int64_t half = 0; half < kWidth; half += kLanes) {
      Vector total = to.addend != nullptr ? load(d, to.addend + half) : hn::Zero(d);
      const float* scales = all_scales + half;
      for (int64_t done = 0, left = runs_in_block_; done < runs_; done += kRunsInSquare) {
        const int64_t start = std::min(done, runs_ - kRunsInSquare);
        const auto square =
            transposed_square(codes + half * row_words_ + start * kStoredWords, row_words_);
        HWY_UNROLL(4) for (int64_t r = 0; r < kRunsInSquare; ++r) {
          if (start + r < done) continue;
          ahead.advance<kLanes * kStoredWords * 4 / kCacheLine>();
          const Run<Math>& run = inputs[start + r];
          Words sum = hn::Set(Ints(), run.offset);
          HWY_UNROLL(8) for (int64_t i = 0; i < kStoredWords; ++i) {
            const Words both = hn::BitCast(Ints(), square[r * kStoredWords + i]);
            sum = Math::multiply_add(both & mask, hn::Set(Ints(), run.words[2 * i]), sum);
            sum = Math::multiply_add(hn::ShiftRight<Math::kBits>(both) & mask,
                                     hn::Set(Ints(), run.words[2 * i + 1]), sum);
          }
          total = hn::MulAdd(Math::total(sum), hn::Set(d, run.scale) * load(d, scales), total);
          if (--left > 0) continue;
          left = runs_in_block_;
          scales += kWidth;
        }
      }
      hn::StoreU(total, d, static_cast<float*>(to.out) + half);
    }
  }

  int64_t rows_, runs_, groups_, columns_, row_words_, blocks_, runs_in_block_;
  DType scale_type_;
  float unit_;
  int addend_;
};

template <int Bits>
Kernel kernel_for(const Call& call) {
  const auto make = [&]<class Math>(Math) {
    const Product<Math> product(call);
    return Kernel{product, over_addend(call), product.scratch_bytes()};
  };
#if HWY_TARGET <= HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni") != 0) return make(Arithmetic<Bits, true>());
#endif
  return make(Arithmetic<Bits, false>());
}

}  // namespace

Prepared prepare_integer_matmul(const Call& call) {
  if (!call.attributes[attr::allow_int8] || !call.attributes[attr::weights_transposed])
    return std::nullopt;
  const auto quant_format = call.attributes[attr::quant_format];
  if (step_of(quant_format) == 0 || call.inputs[3].dtype == DType::u8 ||
      call.inputs[0].shape[1] % kInputRun != 0 || call.attributes[attr::block] % kInputRun != 0) {
    return std::nullopt;
  }
  return codes_per_byte(quant_format) == 2 ? kernel_for<4>(call) : kernel_for<8>(call);
}
#else
Prepared prepare_integer_matmul(const Call& /*call*/) {
  return std::nullopt;
}
#endif

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {
PROA_FLOAT_KERNEL(integer_matmul)
}  // namespace proa::cpu_kernels
#endif
