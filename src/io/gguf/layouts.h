// Where each type of block keeps its codes and scales. The encoder and the decoder share these.
#pragma once

#include <array>
#include <cmath>
#include <cstring>

#include "core/scalar.h"
#include "io/gguf/blocks.h"

namespace proa::blocks {

using Byte = uint8_t;

// Numbers of a few bits each, from byte `At` on. They fill the low bits of `Width` bytes, then the
// next bits of the same bytes, and go on to the next bytes when those are full.
template <int At, int Bits, int Width>
struct Field {
  static constexpr int kBits = Bits;
  static constexpr int kMask = (1 << Bits) - 1;
  static constexpr int place(int i) { return At + i / (Width * 8 / Bits) * Width + i % Width; }
  static constexpr int shift(int i) { return i / Width % (8 / Bits) * Bits; }

  static int get(const Byte* block, int i) { return block[place(i)] >> shift(i) & kMask; }
  static void put(Byte* block, int i, int code) { block[place(i)] |= (code & kMask) << shift(i); }
};

// Numbers whose low and high bits lie apart.
template <class Low, class High>
struct Joined {
  static constexpr int kBits = Low::kBits + High::kBits;

  static int get(const Byte* block, int i) {
    return Low::get(block, i) | High::get(block, i) << Low::kBits;
  }

  static void put(Byte* block, int i, int code) {
    Low::put(block, i, code);
    High::put(block, i, code >> Low::kBits);
  }
};

inline float half_at(const Byte* bytes) {
  Float16 value{};
  std::memcpy(&value, bytes, sizeof value);
  return convert<float>(value);
}

using Line = BlockLine;

// A block whose levels lie on both sides of zero, and which has no offsets.
template <int Elements, int Bytes, int Run, class CodeField>
struct Centred {
  using Codes = CodeField;
  static constexpr int kElements = Elements, kBytes = Bytes, kRun = Run;

  static constexpr int kLowest = -(1 << (Codes::kBits - 1)), kHighest = -kLowest - 1;

  static int level(int code) { return code + kLowest; }
  static int code(int level) { return level - kLowest; }
  static Line line(const Byte* block, int /*run*/) { return {half_at(block)}; }
};

// A block whose levels count up from an offset.
template <int Elements, int Bytes, int Run, class CodeField>
struct Offset {
  using Codes = CodeField;
  static constexpr int kElements = Elements, kBytes = Bytes, kRun = Run;

  static constexpr int kLowest = 0, kHighest = (1 << Codes::kBits) - 1;

  static int level(int code) { return code; }
  static int code(int level) { return level; }
  static Line line(const Byte* block, int /*run*/) { return {half_at(block), half_at(block + 2)}; }
};

using Q40 = Centred<32, 18, 32, Field<2, 4, 16>>;
using Q41 = Offset<32, 20, 32, Field<4, 4, 16>>;
using Q50 = Centred<32, 22, 32, Joined<Field<6, 4, 16>, Field<2, 1, 1>>>;
using Q51 = Offset<32, 24, 32, Joined<Field<8, 4, 16>, Field<4, 1, 1>>>;

struct Q80 : Centred<32, 34, 32, Field<2, 8, 32>> {
  static constexpr int kLowest = -127;  // llama.cpp's products negate the codes.

  static int level(int code) { return (code ^ 128) - 128; }
  static int code(int level) { return level; }
};

struct Q2K : Offset<256, 84, 16, Field<16, 2, 32>> {
  static Line line(const Byte* block, int run) {
    return {half_at(block + 80) * (block[run] & 15), -half_at(block + 82) * (block[run] >> 4)};
  }
};

struct Q3K : Centred<256, 110, 16, Joined<Field<32, 2, 32>, Field<0, 1, 32>>> {
  static Line line(const Byte* block, int run) {
    using Multiples = Joined<Field<96, 4, 8>, Field<104, 2, 4>>;
    return {half_at(block + 108) * (Multiples::get(block, run) - 32)};
  }
};

// Eight runs, whose steps and offsets are 6-bit multiples of two units. The multiples of the last
// four runs have their high bits above those of the first four.
template <int Bytes, class CodeField>
struct Nested : Offset<256, Bytes, 32, CodeField> {
  static Line line(const Byte* block, int run) {
    const auto multiple = [&](int half) {
      if (run < 4) return block[4 + run + half] & 63;
      return (block[8 + run] >> half & 15) | block[run + half] >> 6 << 4;
    };
    return {half_at(block) * multiple(0), -half_at(block + 2) * multiple(4)};
  }

  // `half` is 0 for a step, and 4 for an offset.
  static void put_multiple(Byte* block, int run, int half, int multiple) {
    if (run < 4) {
      block[4 + run + half] |= multiple;
    } else {
      block[8 + run] |= (multiple & 15) << half;
      block[run + half] |= multiple >> 4 << 6;
    }
  }
};

using Q4K = Nested<144, Field<16, 4, 32>>;
using Q5K = Nested<176, Joined<Field<48, 4, 32>, Field<16, 1, 32>>>;

struct Q6K : Centred<256, 210, 16, Joined<Field<0, 4, 64>, Field<128, 2, 32>>> {
  static constexpr int kMultiples = 192, kUnit = 208;

  static Line line(const Byte* block, int run) {
    return {half_at(block + kUnit) * Q80::level(block[kMultiples + run])};
  }
};

// Four bits that choose one of some uneven levels.
template <int Elements, int Bytes, int At>
struct Uneven : Centred<Elements, Bytes, 32, Field<At, 4, 16>> {
  static constexpr int kLowest = -127, kHighest = 113;

  static int level(int code) {
    static constexpr std::array kLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                                        1,    13,   25,  38,  53,  69,  89,  113};
    return kLevels[code];
  }
};

using Iq4Nl = Uneven<32, 18, 2>;

struct Iq4Xs : Uneven<256, 136, 8> {
  static Line line(const Byte* block, int run) {
    using Multiples = Joined<Field<4, 4, 1>, Field<2, 2, 1>>;
    return {half_at(block) * (Multiples::get(block, run) - 32)};
  }
};

// E2M1 numbers, here doubled so that they are whole, after a byte that holds an exponent.
struct Mxfp4 : Uneven<32, 17, 1> {
  static constexpr std::array kSizes{0, 1, 2, 3, 4, 6, 8, 12};

  static int level(int code) { return code < 8 ? kSizes[code] : -kSizes[code - 8]; }
  static Line line(const Byte* block, int /*run*/) { return {std::ldexp(1.0F, block[0] - 128)}; }
};

}  // namespace proa::blocks
