// Products of integer weights with inputs that are quantized to 8 bits, in blocks of 32. The
// weights stay as their file has them. For many tokens, a panel of them is transposed so that each
// SIMD lane is one output, which leaves no horizontal sums and lets the panel serve every token.
// For a few, transposing would take longer than reading the weights, so those take dot products.
#include <cstring>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/operands.h"
#include "engine/ops/grouped.h"
#include "engine/ops/quantized.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/integer_matmul.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
namespace {

using Words = hn::Vec<Ints>;

constexpr int64_t kWidth = 2 * kLanes;  // Outputs in a panel.
// The registers hold the sums of this many tokens.
constexpr int kMostTokens = kLanes == 16 ? 6 : 3;

// These add neighbouring products into lanes that are twice as wide. Highway 1.0 has neither.
#if HWY_ARCH_X86
HWY_INLINE Words byte_pairs(Words a, Words b) {
  asm("vpmaddubsw %2, %1, %0" : "=v"(a.raw) : "v"(a.raw), "v"(b.raw));
  return a;
}
HWY_INLINE Words short_pairs(Words a, Words b) {
  asm("vpmaddwd %2, %1, %0" : "=v"(a.raw) : "v"(a.raw), "v"(b.raw));
  return a;
}
#else
HWY_INLINE Words byte_pairs(Words a, Words b) {
  const int8x16_t x = vreinterpretq_s8_s32(a.raw);
  const int8x16_t y = vreinterpretq_s8_s32(b.raw);
  return Words(vreinterpretq_s32_s16(
      vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y))));
}
HWY_INLINE Words short_pairs(Words a, Words b) {
  const int16x8_t x = vreinterpretq_s16_s32(a.raw);
  const int16x8_t y = vreinterpretq_s16_s32(b.raw);
  return Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}
#endif

// A word of codes becomes two parts, of its even codes and of its odd ones, each widened to twice
// its bits. The inputs are stored in the same order and width. Dot products take bytes as they are.
template <int Bits, bool HasDots>
struct Arithmetic {
  static constexpr int kBits = Bits;
  static constexpr int kParts = Bits == 8 && HasDots ? 1 : 2;
  using Input = std::conditional_t<Bits * kParts == 8, int8_t, int16_t>;
  static constexpr int64_t kWordsInRun = kInputRun * sizeof(Input) / 4;
  // Arm multiplies signed bytes, so there the middle value is taken from the codes themselves.
  static constexpr bool kIsSigned = NativeDots::kBias == 0 && kParts == 1;
  static constexpr int32_t kMiddle = kIsSigned ? 0 : 1 << (Bits - 1);
  static constexpr auto kZeros = static_cast<int32_t>(Bits == 4 ? 0x88888888 : 0x80808080);
  // A run's sums fit in 16 bits: they are at most 32 * 8 * 127.
  static constexpr bool kSumsShorts = Bits == 4 && !HasDots;

  static HWY_INLINE Words part(Words codes, int index) {
    if constexpr (kParts == 1) return kIsSigned ? codes ^ hn::Set(Ints(), kZeros) : codes;
    const hn::Repartition<uint16_t, Ints> halves;
    if (index == 1) codes = hn::BitCast(Ints(), hn::ShiftRight<Bits>(hn::BitCast(halves, codes)));
    if (index == 1 && Bits == 8) return codes;
    return codes & hn::Set(Ints(), Bits == 4 ? 0x0F0F0F0F : 0x00FF00FF);
  }

  static HWY_INLINE Words multiply_add(Words codes, Words inputs, Words sum) {
    const hn::Repartition<int16_t, Ints> shorts;
    if constexpr (kSumsShorts) {
      return hn::BitCast(Ints(),
                         hn::BitCast(shorts, sum) + hn::BitCast(shorts, byte_pairs(codes, inputs)));
    }
    return HasDots ? NativeDots::step(codes, inputs, sum) : sum + short_pairs(codes, inputs);
  }

  static HWY_INLINE Words total(Words sum) {
    return kSumsShorts ? short_pairs(sum, hn::Set(Ints(), 0x00010001)) : sum;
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
  for (int64_t i = 0; i < kInputRun; i += kLanes) {
    const Words whole = hn::NearestInt(load(d, x + i) * hn::Set(d, 1 / step));
    hn::StoreU(hn::DemoteTo(narrow, whole), narrow, rounded.data() + i);
    sum += whole;
  }
  static constexpr std::array<uint8_t, 16> kEvenFirst =
      Math::kBits == 4
          ? std::to_array<uint8_t>({0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15})
          : std::to_array<uint8_t>({0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15});
  const hn::Full128<uint8_t> bytes;
  for (size_t i = 0; i < sizeof(rounded); i += kEvenFirst.size()) {
    const auto plain = hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(rounded.data()) + i);
    const auto ordered = hn::TableLookupBytes(plain, hn::LoadU(bytes, kEvenFirst.data()));
    hn::StoreU(Math::kParts == 2 ? ordered : plain, bytes,
               reinterpret_cast<uint8_t*>(run.words.data()) + i);
  }
  run.offset = -hn::GetLane(hn::SumOfLanes(Ints(), sum)) * Math::kMiddle;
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
        totals[t][v] = hn::MulAdd(hn::ConvertTo(d, Math::total(sums[t][v])),
                                  scale * load(d, scales + v * kLanes), totals[t][v]);
    }
    if (--left > 0) continue;
    left = panel.runs_in_block;
    scales += kWidth;
  }
  HWY_UNROLL(8) for (int t = 0; t < Tokens; ++t) {
    HWY_UNROLL(2) for (int v = 0; v < 2; ++v) to.write(t, v * kLanes, totals[t][v]);
  }
}

// What both ways of multiplying know of a call.
class IntegerProduct {
 public:
  explicit IntegerProduct(const Call& call)
      : rows_(call.inputs[0].shape[0]),
        runs_(call.inputs[0].shape[1] / kInputRun),
        groups_(call.inputs[1].shape[0]),
        columns_(call.inputs[1].shape[1]),
        row_words_(call.inputs[1].shape[2] / 4),
        blocks_(call.inputs[3].shape[2]),
        runs_in_block_(call.attributes[attr::block] / kInputRun),
        unit_(step_of(call.attributes[attr::quant_format])),
        scale_type_(call.inputs[3].dtype),
        addend_(addend_index(call)) {}

  // With this few tokens for each matrix, transposing it would not pay.
  bool suits_dots() const { return rows_ <= 2 * groups_ && row_words_ >= kLanes; }

 protected:
  Destination destination(const Arguments& arguments) const {
    return {arguments.out<float>(0), columns_, addend_ < 0 ? nullptr : arguments.in<float>(addend_),
            columns_};
  }

  // Calls task(its group, its first column) for each panel of a group that has tokens.
  template <class Task>
  void for_each_panel(const int32_t* offsets, int64_t width, const Task& task) const {
    const int64_t panels = ceil_div(columns_, width);
    parallel_for(groups_ * panels, [&](int64_t index) {
      const int64_t group = index / panels;
      if (offsets[group] < offsets[group + 1]) task(group, index % panels * width);
    });
  }

  // Copies the scales of some outputs as floats, and fetches those of as many more.
  void widen_scales(const Arguments& arguments, int64_t first, int64_t width, float* to) const {
    const auto from = [&](const auto* all) HWY_ATTR {
      const auto* own = all + first * blocks_;
      for (int64_t i = 0; i < width * blocks_; i += kCacheLine / sizeof(*all))
        __builtin_prefetch(own + width * blocks_ + i, 0, 2);
      pack(own, 0, 1, width * blocks_, to, 0);
    };
    if (scale_type_ == DType::f32) from(arguments.in<float>(3));
    if (scale_type_ == DType::bf16) from(arguments.in<hwy::bfloat16_t>(3));
    if (scale_type_ == DType::f16) from(arguments.in<hwy::float16_t>(3));
  }

  int64_t rows_, runs_, groups_, columns_, row_words_, blocks_, runs_in_block_;
  float unit_;

 private:
  DType scale_type_;
  int addend_;
};

template <class Math>
class PanelProduct : IntegerProduct {
 public:
  using IntegerProduct::IntegerProduct;

  int64_t scratch_bytes() const { return rows_ * runs_ * static_cast<int64_t>(sizeof(Run<Math>)); }

  void operator()(const Arguments& arguments) const {
    const auto* offsets = arguments.in<int32_t>(2);
    check_offsets(offsets, groups_, rows_);
    auto* inputs = reinterpret_cast<Run<Math>*>(arguments.scratch);
    parallel_ranges(offsets[groups_] * runs_, 128, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        round_run(arguments.in<float>(0) + i * kInputRun, unit_, inputs[i]);
    });
    for_each_panel(offsets, kWidth,
                   [&](int64_t group, int64_t column) { multiply(arguments, group, column); });
  }

 private:
  void multiply(const Arguments& arguments, int64_t group, int64_t column) const {
    static constexpr auto kTiles = []<size_t... Index>(std::index_sequence<Index...>) {
      return std::array{multiply_panel<Math, Index + 1>...};
    }(std::make_index_sequence<kMostTokens>());
    const int64_t width = std::min(kWidth, columns_ - column);
    const int64_t end = arguments.in<int32_t>(2)[group + 1];
    int64_t row = arguments.in<int32_t>(2)[group];
    const auto* inputs = reinterpret_cast<const Run<Math>*>(arguments.scratch);
    const Panel panel = turn(arguments, group * columns_ + column, width);
    while (row < end) {
      const int64_t count = ceil_div(end - row, ceil_div(end - row, kMostTokens));
      const Destination to = destination(arguments).at(row, column);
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
    for (int64_t half = 0; half < kWidth; half += kLanes) {
      for (int64_t next = 0; next < padded; next += kLanes) {
        const int64_t word = std::min(next, padded - kLanes);  // The last square may overlap.
        ahead.advance<(kLanes * kLanes * 4 / kCacheLine * 5 + 7) / 8>();
        const std::array<Vector, kLanes> square =
            transposed_square(codes + half * padded + word, padded);
        int32_t* to = words + Math::kParts * word * kWidth + half;
        HWY_UNROLL(32) for (int i = 0; i < Math::kParts * kLanes; ++i) {
          const Words whole = hn::BitCast(Ints(), square[i / Math::kParts]);
          hn::Store(Math::part(whole, i % Math::kParts), Ints(), to + i * kWidth);
        }
      }
    }
    return {ahead, words, turn_scales(arguments, first, width), runs_, runs_in_block_};
  }

  const float* turn_scales(const Arguments& arguments, int64_t first, int64_t width) const {
    thread_local Workspace memory;
    auto* scales = memory.reserve<float>(2 * (blocks_ + kLanes) * kWidth);
    // From a copy, whole squares can be read past a row's end.
    float* copy = scales + (blocks_ + kLanes) * kWidth;
    widen_scales(arguments, first, width, blocks_ == 1 ? scales : copy);
    if (blocks_ > 1) transpose(copy, blocks_, kWidth, round_up(blocks_, kLanes), scales, kWidth);
    return scales;
  }
};

// Each lane sums one word of a row's codes, and so lies within one run and one block.
template <class Math>
class DotProducts : IntegerProduct {
 public:
  explicit DotProducts(const Call& call) : IntegerProduct(call) {
    const int64_t block_words = runs_in_block_ * kStoredWords;
    for (int64_t next = 0; next < row_words_; next += kLanes) {
      Step& step = steps_.emplace_back();
      step.word = std::min(next, row_words_ - kLanes);  // The last vector may overlap.
      step.block = step.word / block_words;
      for (int64_t i = 0; i < std::ssize(step.scale_bytes); ++i)
        step.scale_bytes[i] = ((step.word + i / 4) / block_words - step.block) * 4 + i % 4;
    }
  }

  int64_t scratch_bytes() const {
    return rows_ * std::ssize(steps_) * static_cast<int64_t>(sizeof(Inputs));
  }

  void operator()(const Arguments& arguments) const {
    const auto* offsets = arguments.in<int32_t>(2);
    check_offsets(offsets, groups_, rows_);
    auto* inputs = reinterpret_cast<Inputs*>(arguments.scratch);
    parallel_for(offsets[groups_], [&](int64_t row) {
      spread(arguments.in<float>(0) + row * runs_ * kInputRun, inputs + row * steps_.size());
    });
    for_each_panel(offsets, kOutputs, [&](int64_t group, int64_t column) {
      multiply(arguments, group, column, inputs);
    });
  }

 private:
  static constexpr int64_t kStoredWords = Math::kWordsInRun / Math::kParts;  // Of a run.
  static constexpr int64_t kOutputs = 32;                                    // In a task.
  static constexpr int kTogether = 4;  // Outputs that share each load of the inputs.
  static constexpr int64_t kBytesAhead = 4096;

  // Where one vector of codes lies in its row. It spans at most four blocks, whose scales a shuffle
  // of bytes deals out to the lanes.
  struct Step {
    int64_t word, block;
    std::array<uint8_t, 4 * kLanes> scale_bytes;
  };

  // What one vector of codes is multiplied with. `bias` is what the codes' middle value adds.
  struct Inputs {
    std::array<std::array<int32_t, kLanes>, Math::kParts> parts;
    std::array<int32_t, kLanes> bias;
    std::array<float, kLanes> scale;
  };

  static HWY_INLINE Words dots(Words codes, const Inputs& x) {
    Words sum = hn::Zero(Ints());
    HWY_UNROLL(2)
    for (int i = 0; i < Math::kParts; ++i)
      sum = Math::multiply_add(Math::part(codes, i), hn::LoadU(Ints(), x.parts[i].data()), sum);
    return Math::total(sum);
  }

  void spread(const float* x, Inputs* inputs) const {
    thread_local Workspace memory;
    auto* runs = memory.reserve<Run<Math>>(runs_);
    for (int64_t i = 0; i < runs_; ++i) round_run(x + i * kInputRun, unit_, runs[i]);
    for (size_t i = 0; i < steps_.size(); ++i) {
      HWY_UNROLL(16) for (size_t lane = 0; lane < kLanes; ++lane) {
        const size_t word = steps_[i].word + lane;
        const Run<Math>& run = runs[word / kStoredWords];
        HWY_UNROLL(2)
        for (int part = 0; part < Math::kParts; ++part)
          inputs[i].parts[part][lane] = run.words[word % kStoredWords * Math::kParts + part];
        inputs[i].scale[lane] = word < i * kLanes ? 0 : run.scale;
      }
    }
    for (Inputs& each : std::span(inputs, steps_.size()))
      hn::StoreU(dots(hn::Set(Ints(), Math::kZeros), each), Ints(), each.bias.data());
  }

  void multiply(const Arguments& arguments, int64_t group, int64_t column,
                const Inputs* inputs) const {
    thread_local Workspace memory;
    const int64_t first = group * columns_ + column;
    const int64_t width = std::min(kOutputs, columns_ - column);
    auto* scales = memory.reserve<float>(kOutputs * blocks_ + kLanes);
    widen_scales(arguments, first, width, scales);
    const auto* offsets = arguments.in<int32_t>(2);
    for (int64_t row = offsets[group]; row < offsets[group + 1]; ++row) {
      std::array<float, kOutputs> results;
      for (int64_t i = 0; i < width;) {
        const bool is_whole = i + kTogether <= width;
        (this->*(is_whole ? &DotProducts::sum_rows<kTogether> : &DotProducts::sum_rows<1>))(
            arguments.in<int32_t>(1) + (first + i) * row_words_, scales + i * blocks_,
            inputs + row * steps_.size(), &results[i]);
        i += is_whole ? kTogether : 1;
      }
      copy_part(results.data(), 0, 1, width, destination(arguments).at(row, column));
    }
  }

  template <int Count>
  void sum_rows(const int32_t* codes, const float* scales, const Inputs* x, float* out) const {
    const Full d;
    const hn::Repartition<uint8_t, Full> bytes;
    Vector totals[Count];
    HWY_UNROLL(4) for (Vector& total : totals) total = hn::Zero(d);
    Prefetcher ahead{reinterpret_cast<const char*>(codes) + kBytesAhead};
    for (const Step& step : steps_) {
      ahead.advance<Count * kLanes * 4 / kCacheLine>();
      const auto places = hn::LoadU(bytes, step.scale_bytes.data());
      HWY_UNROLL(4) for (int i = 0; i < Count; ++i) {
        const Words sums = dots(hn::LoadU(Ints(), codes + i * row_words_ + step.word), *x) -
                           hn::LoadU(Ints(), x->bias.data());
        const auto four = hn::BitCast(bytes, hn::LoadDup128(d, scales + i * blocks_ + step.block));
        const Vector scale = hn::BitCast(d, hn::TableLookupBytes(four, places));
        totals[i] = hn::MulAdd(hn::ConvertTo(d, sums), scale * load(d, x->scale.data()), totals[i]);
      }
      ++x;
    }
    HWY_UNROLL(4)
    for (int i = 0; i < Count; ++i) out[i] = hn::GetLane(hn::SumOfLanes(d, totals[i]));
  }

  std::vector<Step> steps_;
};

template <class Math>
Kernel kernel_with(const Call& call) {
  const auto kernel = [&](const auto& product) {
    return Kernel{product, over_addend(call), product.scratch_bytes()};
  };
  return IntegerProduct(call).suits_dots() ? kernel(DotProducts<Math>(call))
                                           : kernel(PanelProduct<Math>(call));
}

template <int Bits>
Kernel kernel_for(const Call& call) {
  return NativeDots::is_available() ? kernel_with<Arithmetic<Bits, true>>(call)
                                    : kernel_with<Arithmetic<Bits, false>>(call);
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
