// Weights that are quantized in blocks, and their formats.
#pragma once

#include <bit>
#include <limits>

#include "engine/graph/tensor.h"

namespace proa {

// The format of quantized weights. Saved programs store these numbers.
enum class QuantFormat : int64_t {
  none,
  fp8,  // E4M3, one to a byte.
  fp4,  // E2M1, two to a byte, the low half first.
  // These stand for levels from -1 to 1. The 4-bit ones are packed as fp4 is.
  nf4,   // QLoRA's quantiles of a normal distribution.
  int4,  // (code - 8) / 7
  int8,  // (code - 128) / 127
  // These are the same codes read as integers, as compressed-tensors files have them.
  whole4,  // code - 8
  whole8,  // code - 128
};

// A product that quantizes its input does so in blocks of this size.
inline constexpr int64_t kInputRun = 32;

// A quantized tensor, with a scale for each block of `block` elements along the last axis. The last
// block may be shorter.
struct Quantized {
  Tensor codes;   // uint8 [..., bytes]
  Tensor scales;  // [..., blocks]: reals of up to 32 bits, or uint8 exponents (E8M0).
  QuantFormat quant_format = QuantFormat::none;
  int64_t block = 0;
  // A product may quantize its input to 8 bits, where that is faster.
  bool rounds_inputs = false;
  // If set, float32 [..., blocks]: what is added to each value of a block, for its zero point.
  Tensor offsets;
  // If set, int32: the place along the last axis of each code's value, as in GPTQ's act-order.
  Tensor order;
};

// Returns 2 for the 4-bit formats, and 1 for the others.
constexpr int64_t codes_per_byte(QuantFormat quant_format) {
  return quant_format == QuantFormat::fp4 || quant_format == QuantFormat::nf4 ||
                 quant_format == QuantFormat::int4 || quant_format == QuantFormat::whole4
             ? 2
             : 1;
}

// Returns the distance between a format's levels if they are evenly spaced, and otherwise 0.
constexpr float step_of(QuantFormat quant_format) {
  if (quant_format == QuantFormat::whole4 || quant_format == QuantFormat::whole8) return 1;
  return quant_format == QuantFormat::int4   ? 1.0F / 7
         : quant_format == QuantFormat::int8 ? 1.0F / 127
                                             : 0;
}

// Returns the value of each code, in rising order, or nothing for the floating-point formats.
std::span<const float> levels_of(QuantFormat quant_format);

// Returns the scale that an E8M0 byte stands for.
inline float exponent_value(uint8_t exponent) {
  if (exponent == 255) return std::numeric_limits<float>::quiet_NaN();
  return exponent == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{exponent} << 23);
}

// Checks the codes and scales, and returns the dequantized shape. Errors name `op`.
Shape decoded_shape(std::string_view op, const TensorType& codes, const TensorType& scales,
                    QuantFormat quant_format, int64_t block);

// Returns the values of a quantized tensor, as float32.
Tensor dequantize(const Quantized& x);

}  // namespace proa
