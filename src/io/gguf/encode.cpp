// Quantizes values into GGUF's blocks. A block's scales are fitted and rounded first, and its codes
// are then chosen for the scales that a reader will find.
#include <algorithm>

#include "core/error.h"
#include "core/threads.h"
#include "io/gguf/blocks.h"
#include "io/gguf/layouts.h"

namespace proa {
namespace {

using blocks::Byte;
using blocks::Line;

// The compiler does not vectorize sums of floats by itself. Every target has vectors of four.
using Four = float __attribute__((vector_size(16)));

Four larger(Four a, Four b) {
  return a > b ? a : b;
}

Four smaller(Four a, Four b) {
  return a < b ? a : b;
}

float total(Four x) {
  return x[0] + x[1] + (x[2] + x[3]);
}

float inverse_of(float x) {
  return std::fabs(x) < 1e-30F ? 0 : 1 / x;
}

void put_half(Byte* bytes, float value) {
  const auto half = convert<Float16>(value);
  std::memcpy(bytes, &half, sizeof half);
}

// The values that share a step.
template <class Block>
class Run {
 public:
  explicit Run(const float* first) {
    std::memcpy(values_.data(), first, sizeof values_);
    Four low = values_[0], high = low;
    for (const Four x : values_) {
      low = smaller(low, x);
      high = larger(high, x);
    }
    low_ = std::min({low[0], low[1], low[2], low[3]});
    high_ = std::max({high[0], high[1], high[2], high[3]});
  }

  float extreme() const { return high_ > -low_ ? high_ : low_; }

  // Tries steps near the one that just spans the values. Each gives levels, through which a line
  // is fitted by least squares. Large values matter more to a model, so they weigh more.
  Line fit() const {
    Four squares{};
    for (const Four x : values_) squares += x * x;
    const float usual = std::sqrt(total(squares) / Block::kRun);
    Values weights;
    Four weight_sum{}, value_sum{};
    for (int i = 0; i < kVectors; ++i) {
      weights[i] = usual + larger(values_[i], -values_[i]);
      weight_sum += weights[i];
      value_sum += weights[i] * values_[i];
    }
    const double count = total(weight_sum), sum = total(value_sum);
    constexpr bool kHasOffset = Block::kLowest == 0;
    const float floor = kHasOffset ? std::min(low_, 0.0F) : 0;
    Line best{0, floor};
    double best_gain = 0;
    for (const float slack : {0.0F, -0.25F, 0.25F, -0.5F, 0.5F, -0.75F, 0.75F, -1.0F, 1.0F}) {
      const float scale = kHasOffset ? (Block::kHighest + slack) * inverse_of(high_ - floor)
                                     : (Block::kLowest + slack) * inverse_of(extreme());
      Four level_sum{}, square_sum{}, product_sum{};
      for (int i = 0; i < kVectors; ++i) {
        const Four level = nearest((values_[i] - floor) * scale);
        const Four weighted = weights[i] * level;
        level_sum += weighted;
        square_sum += weighted * level;
        product_sum += weighted * values_[i];
      }
      const double levels = total(level_sum), square = total(square_sum);
      const double product = total(product_sum), spread = count * square - levels * levels;
      if (square <= 0) continue;
      const bool has_offset = kHasOffset && spread > 1e-4 * count * square;
      const double offset =
          has_offset ? std::min((square * sum - product * levels) / spread, 0.0) : 0;
      const double step = (product - offset * levels) / square;
      // The squared error is that of all zeros, less this.
      const double gain = step * product + offset * sum;
      if (gain <= best_gain) continue;
      best_gain = gain;
      best = {static_cast<float>(step), static_cast<float>(offset)};
    }
    return best;
  }

  // Writes the levels that are nearest to the values on this line.
  void write_levels(Line line, int* levels) const {
    using FourWhole = int __attribute__((vector_size(16)));
    const float scale = inverse_of(line.step);
    for (int i = 0; i < kVectors; ++i) {
      const auto whole =
          __builtin_convertvector(nearest((values_[i] - line.offset) * scale), FourWhole);
      std::memcpy(levels + 4 * i, &whole, sizeof whole);
    }
  }

 private:
  static constexpr int kVectors = Block::kRun / 4;
  using Values = std::array<Four, kVectors>;

  // Floats of this size have no fraction, so adding it rounds.
  static Four nearest(Four x) {
    constexpr float kWhole = 0x1.8p23F, kLow = Block::kLowest, kHigh = Block::kHighest;
    return smaller(larger(x, Four{} + kLow), Four{} + kHigh) + kWhole - kWhole;
  }

  Values values_;
  float low_, high_;
};

template <class Block>
auto fit_runs(const float* values) {
  std::array<Line, Block::kElements / Block::kRun> lines;
  for (size_t run = 0; run < lines.size(); ++run)
    lines[run] = Run<Block>(values + run * Block::kRun).fit();
  return lines;
}

int multiple_of(float value, float unit, int low, int high) {
  return static_cast<int>(std::clamp<float>(std::rint(value * inverse_of(unit)), low, high));
}

template <class Block>
void write_scales(const float* values, Byte* block) {
  if constexpr (std::is_same_v<Block, blocks::Q80>) {
    put_half(block, std::fabs(Run<Block>(values).extreme()) / Block::kHighest);
  } else if constexpr (std::is_same_v<Block, blocks::Q6K>) {
    const auto lines = fit_runs<Block>(values);
    const auto size = [](Line line) { return std::fabs(line.step); };
    put_half(block + Block::kUnit, std::ranges::max(lines, {}, size).step / -128);
    const float unit = blocks::half_at(block + Block::kUnit);
    for (size_t run = 0; run < lines.size(); ++run)
      block[Block::kMultiples + run] = multiple_of(lines[run].step, unit, -128, 127);
  } else if constexpr (Block::kElements == Block::kRun) {
    const Line line = Run<Block>(values).fit();
    put_half(block, line.step);
    if (Block::kLowest == 0) put_half(block + 2, line.offset);
  } else {
    const auto lines = fit_runs<Block>(values);
    put_half(block, std::ranges::max(lines, {}, &Line::step).step / 63);
    put_half(block + 2, std::ranges::min(lines, {}, &Line::offset).offset / -63);
    const float step = blocks::half_at(block), offset = -blocks::half_at(block + 2);
    for (int run = 0; run < std::ssize(lines); ++run) {
      Block::put_multiple(block, run, 0, multiple_of(lines[run].step, step, 0, 63));
      Block::put_multiple(block, run, 4, multiple_of(lines[run].offset, offset, 0, 63));
    }
  }
}

template <class Block>
void encode_block(const float* values, Byte* out) {
  std::array<Byte, Block::kBytes> block{};
  write_scales<Block>(values, block.data());
  std::array<int, Block::kElements> levels{};
  for (int at = 0; at < Block::kElements; at += Block::kRun)
    Run<Block>(values + at).write_levels(Block::line(block.data(), at / Block::kRun), &levels[at]);
#pragma GCC unroll 256
  for (int i = 0; i < Block::kElements; ++i)
    Block::Codes::put(block.data(), i, Block::code(levels[i]));
  std::memcpy(out, block.data(), sizeof block);
}

// Values that were decoded from MXFP4 come back exactly.
void encode_mxfp4(const float* values, Byte* block) {
  using blocks::Mxfp4;
  const float largest = std::fabs(Run<Mxfp4>(values).extreme());
  block[0] = largest > 0 ? std::clamp(std::ilogb(largest) + 125, 0, 254) : 0;
  const float step = Mxfp4::line(block, 0).step;
  for (int i = 0; i < Mxfp4::kElements; ++i) {
    const float twice = 2 * std::fabs(values[i]) / step;
    int code = 0;
    for (int above = 1; above < 8; ++above)
      code += twice > Mxfp4::kSizes[above - 1] + Mxfp4::kSizes[above] ? 1 : 0;
    Mxfp4::Codes::put(block, i, values[i] < 0 ? code + 8 : code);
  }
}

template <class T>
void encode_plain(const float* value, Byte* out) {
  const auto narrow = convert<T>(*value);
  std::memcpy(out, &narrow, sizeof narrow);
}

template <void (*Encode)(const float*, Byte*)>
std::string encode_all(const BlockFormat& format, std::span<const float> values) {
  std::string out(format.bytes_for(std::ssize(values)), '\0');
  auto* bytes = reinterpret_cast<Byte*>(out.data());
  const int64_t elements = format.elements, size = format.bytes;
  parallel_ranges(std::ssize(values) / elements, (1 << 14) / elements,
                  [=](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i)
                      Encode(&values[i * elements], bytes + i * size);
                  });
  return out;
}

}  // namespace

std::string encode_blocks(GgufType type, std::span<const float> values) {
  const BlockFormat& format = *block_format(type);
  switch (type) {
    case GgufType::f32: return encode_all<encode_plain<float>>(format, values);
    case GgufType::f16: return encode_all<encode_plain<Float16>>(format, values);
    case GgufType::q4_0: return encode_all<encode_block<blocks::Q40>>(format, values);
    case GgufType::q5_0: return encode_all<encode_block<blocks::Q50>>(format, values);
    case GgufType::q5_1: return encode_all<encode_block<blocks::Q51>>(format, values);
    case GgufType::q8_0: return encode_all<encode_block<blocks::Q80>>(format, values);
    case GgufType::q4_k: return encode_all<encode_block<blocks::Q4K>>(format, values);
    case GgufType::q5_k: return encode_all<encode_block<blocks::Q5K>>(format, values);
    case GgufType::q6_k: return encode_all<encode_block<blocks::Q6K>>(format, values);
    case GgufType::mxfp4: return encode_all<encode_mxfp4>(format, values);
    default: throw Error("there is no encoder for GGUF's type {}", static_cast<uint32_t>(type));
  }
}

}  // namespace proa
