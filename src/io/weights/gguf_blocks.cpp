// GGUF's block codes. Each block's scale is stored as float16, and the codes are chosen after it is
// rounded.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/scalar.h"
#include "core/threads.h"
#include "io/weights/gguf.h"

namespace proa {
namespace {

constexpr int kRun = 32;
using Run = std::span<const float, kRun>;

// Halves round away from zero. Unlike std::lround and comparisons of floats, this vectorizes.
inline int code_of(float value, float step, int low, int high) {
  const float steps = value / (step == 0 ? INFINITY : step);
  const auto size = std::bit_cast<float>(
      std::min(std::bit_cast<int32_t>(std::fabs(steps)), std::bit_cast<int32_t>(256.0F)));
  const auto whole = static_cast<int>(std::copysign(size + 0x1.fffffep-2F, steps));
  return std::min(std::max(whole, low), high);
}

float rounded(float value) {
  return convert<float>(convert<Float16>(value));
}

// Magnitudes sort as their bits do, and a maximum of integers vectorizes.
float largest_magnitude(Run values) {
  int32_t bits = 0;
  for (const float value : values) bits = std::max(bits, std::bit_cast<int32_t>(std::fabs(value)));
  return std::bit_cast<float>(bits);
}

float most_extreme(Run values) {
  const float largest = largest_magnitude(values);
  return *std::ranges::find_if(values, [=](float value) { return !(std::fabs(value) < largest); });
}

// x = step * code
struct Q8 {
  explicit Q8(const float* first) {
    const Run values(first, kRun);
    step = convert<Float16>(largest_magnitude(values) / 127);
    const auto wide = convert<float>(step);
    std::array<int, kRun> whole;
    for (int i = 0; i < kRun; ++i) whole[i] = code_of(values[i], wide, -127, 127);
    for (int i = 0; i < kRun; ++i) codes[i] = static_cast<int8_t>(whole[i]);
  }

  float value(int i) const { return convert<float>(step) * static_cast<float>(codes[i]); }

  Float16 step;
  std::array<int8_t, kRun> codes;
};

// x = step * (code - 8). The extreme value takes the side that reaches further, and a few steps
// near the one that fits it exactly are tried.
struct Q4 {
  explicit Q4(const float* first) {
    const Run values(first, kRun);
    const float extreme = most_extreme(values);
    float least_error = INFINITY;
    for (const float reach : {8.0F, 7.5F, 8.5F, 7.0F}) {
      const float tried = rounded(extreme / -reach);
      float error = 0;
      for (const float value : values) {
        const float miss = value - tried * static_cast<float>(code_of(value, tried, -8, 7));
        error += miss * miss;
      }
      if (error >= least_error) continue;
      least_error = error;
      step = convert<Float16>(tried);
    }
    const auto code = [&](int i) { return code_of(values[i], convert<float>(step), -8, 7) + 8; };
    for (int i = 0; i < kRun / 2; ++i) codes[i] = code(i) | code(i + kRun / 2) << 4;
  }

  float value(int i) const {
    return convert<float>(step) * static_cast<float>((codes[i % 16] >> i / 16 * 4 & 15) - 8);
  }

  Float16 step{};
  std::array<uint8_t, kRun / 2> codes;
};

// x = step * code - drop, for codes from 0 to 15 and a drop that is not negative.
struct Line {
  // From the range, then by turns: the nearest codes, and the least-squares line through them.
  explicit Line(Run values)
      : drop(-std::min(std::ranges::min(values), 0.0F)),
        step((std::ranges::max(values) + drop) / 15) {
    for (int turn = 0; turn < 5; ++turn) {
      float codes = 0, squares = 0, total = 0, products = 0;
      for (const float value : values) {
        const auto code = static_cast<float>(code_of(value + drop, step, 0, 15));
        codes += code;
        squares += code * code;
        total += value;
        products += code * value;
      }
      const float spread = kRun * squares - codes * codes;
      if (spread <= 0) return;
      drop = std::max((products * codes - squares * total) / spread, 0.0F);
      step = (products + drop * codes) / squares;
    }
  }

  float drop, step;
};

// Eight runs, whose steps and drops are 6-bit multiples of two units.
struct Q4K {
  explicit Q4K(const float* first) {
    std::vector<Line> lines;
    lines.reserve(8);
    for (size_t run = 0; run < 8; ++run) lines.emplace_back(Run(first + run * kRun, kRun));
    step_unit = convert<Float16>(std::ranges::max(lines, {}, &Line::step).step / 63);
    drop_unit = convert<Float16>(std::ranges::max(lines, {}, &Line::drop).drop / 63);
    for (int run = 0; run < 8; ++run) {
      const int steps = code_of(lines[run].step, convert<float>(step_unit), 0, 63);
      const int drops = code_of(lines[run].drop, convert<float>(drop_unit), 0, 63);
      if (run < 4) {
        multiples[run] = steps;
        multiples[run + 4] = drops;
      } else {
        multiples[run + 4] = (steps & 15) | (drops & 15) << 4;
        multiples[run - 4] |= steps >> 4 << 6;
        multiples[run] |= drops >> 4 << 6;
      }
      const float step = convert<float>(step_unit) * static_cast<float>(steps);
      const float drop = convert<float>(drop_unit) * static_cast<float>(drops);
      for (int i = 0; i < kRun; ++i)
        codes[run / 2 * kRun + i] |= code_of(first[run * kRun + i] + drop, step, 0, 15)
                                     << run % 2 * 4;
    }
  }

  float value(int i) const {
    const int run = i / kRun;
    const auto multiple = [&](int half) {
      if (run < 4) return multiples[run + half] & 63;
      return (multiples[run + 4] >> half & 15) | multiples[run - 4 + half] >> 6 << 4;
    };
    const int code = codes[run / 2 * kRun + i % kRun] >> run % 2 * 4 & 15;
    return convert<float>(step_unit) * static_cast<float>(multiple(0) * code) -
           convert<float>(drop_unit) * static_cast<float>(multiple(4));
  }

  Float16 step_unit, drop_unit;
  std::array<uint8_t, 12> multiples{};
  std::array<uint8_t, 128> codes{};
};

static_assert(sizeof(Q8) == 34 && sizeof(Q4) == 18 && sizeof(Q4K) == 144);

template <class T>
struct Plain {
  explicit Plain(const float* first) : own(convert<T>(*first)) {}

  float value(int /*i*/) const { return convert<float>(own); }

  T own;
};

struct QuantFormat {
  int64_t elements, bytes;
  void (*encode)(const float* values, int64_t blocks, char* out);
  void (*round)(float* values);
};

template <class Block, int64_t Elements>
constexpr QuantFormat kQuantFormat{Elements, sizeof(Block),
                                   [](const float* values, int64_t blocks, char* out) {
                                     for (int64_t i = 0; i < blocks; ++i) {
                                       const Block block(values + i * Elements);
                                       std::memcpy(out + i * sizeof block, &block, sizeof block);
                                     }
                                   },
                                   [](float* values) {
                                     const Block block(values);
                                     for (int i = 0; i < Elements; ++i) values[i] = block.value(i);
                                   }};

const QuantFormat& quant_format_of(GgufType type) {
  switch (type) {
    case GgufType::f16: return kQuantFormat<Plain<Float16>, 1>;
    case GgufType::q8_0: return kQuantFormat<Q8, kRun>;
    case GgufType::q4_0: return kQuantFormat<Q4, kRun>;
    case GgufType::q4_k: return kQuantFormat<Q4K, 256>;
    default: return kQuantFormat<Plain<float>, 1>;
  }
}

}  // namespace

int64_t block_size(GgufType type) {
  return quant_format_of(type).elements;
}

int64_t coded_bytes(GgufType type, int64_t elements) {
  return elements / block_size(type) * quant_format_of(type).bytes;
}

void round_to_blocks(GgufType type, std::span<float> values) {
  const QuantFormat& quant_format = quant_format_of(type);
  parallel_ranges(std::ssize(values), 1 << 14, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; at += quant_format.elements)
      quant_format.round(values.data() + at);
  });
}

std::string encode_blocks(GgufType type, std::span<const float> values) {
  const QuantFormat& quant_format = quant_format_of(type);
  std::string out(coded_bytes(type, std::ssize(values)), '\0');
  parallel_ranges(std::ssize(values) / quant_format.elements, (1 << 14) / quant_format.elements,
                  [&](int64_t begin, int64_t end) {
                    quant_format.encode(values.data() + begin * quant_format.elements, end - begin,
                                        out.data() + begin * quant_format.bytes);
                  });
  return out;
}

}  // namespace proa
