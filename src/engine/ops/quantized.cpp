#include "engine/ops/quantized.h"

#include <array>
#include <cmath>
#include <limits>

#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/indexing.h"
#include "engine/ops/movement.h"

namespace proa {
namespace {

constexpr std::array kNormalLevels{-1.0F,
                                   -0.6961928009986877F,
                                   -0.5250730514526367F,
                                   -0.39491748809814453F,
                                   -0.28444138169288635F,
                                   -0.18477343022823334F,
                                   -0.09105003625154495F,
                                   0.0F,
                                   0.07958029955625534F,
                                   0.16093020141124725F,
                                   0.24611230194568634F,
                                   0.33791524171829224F,
                                   0.44070982933044434F,
                                   0.5626170039176941F,
                                   0.7229568362236023F,
                                   1.0F};

template <int Half, int Divisor = Half - 1>
constexpr auto kEvenLevels = [] {
  std::array<float, size_t{2} * Half> levels{};
  for (int code = 0; code < 2 * Half; ++code)
    levels[code] = static_cast<float>(code - Half) / Divisor;
  return levels;
}();

// A sign, an exponent and a fraction, with subnormals and without infinities.
float small_float(int code, int exponent_bits, int fraction_bits) {
  const int fraction = code & ((1 << fraction_bits) - 1);
  const int exponent = (code >> fraction_bits) & ((1 << exponent_bits) - 1);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int whole = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  const float size =
      std::ldexp(static_cast<float>(whole), std::max(exponent, 1) - bias - fraction_bits);
  return (code >> (exponent_bits + fraction_bits)) != 0 ? -size : size;
}

// The value at this place within a byte.
float code_value(QuantFormat quant_format, int byte, int place) {
  const int code = codes_per_byte(quant_format) == 2 ? (byte >> (4 * place)) & 15 : byte;
  if (!levels_of(quant_format).empty()) return levels_of(quant_format)[code];
  if (quant_format == QuantFormat::fp4) return small_float(code, 2, 1);
  return (byte & 0x7F) == 0x7F ? std::numeric_limits<float>::quiet_NaN() : small_float(byte, 4, 3);
}

// Replaces each byte by `count` values.
template <class Value>
Tensor translate(const Tensor& bytes, int64_t count, const Value& value) {
  std::vector<float> table;
  table.reserve(256 * count);
  for (int64_t i = 0; i < 256 * count; ++i) table.push_back(value(i / count, i % count));
  Shape shape = bytes.shape();
  shape.back() *= count;
  return reshape(gather(tensor(table, {256, count}), reshape(cast(bytes, DType::i32), {-1})),
                 shape);
}

}  // namespace

std::span<const float> levels_of(QuantFormat quant_format) {
  switch (quant_format) {
    case QuantFormat::nf4: return kNormalLevels;
    case QuantFormat::int4: return kEvenLevels<8>;
    case QuantFormat::int8: return kEvenLevels<128>;
    case QuantFormat::whole4: return kEvenLevels<8, 1>;
    case QuantFormat::whole8: return kEvenLevels<128, 1>;
    default: return {};
  }
}

Shape decoded_shape(std::string_view op, const TensorType& codes, const TensorType& scales,
                    QuantFormat quant_format, int64_t block) {
  if (codes.dtype != DType::u8 || codes.shape.empty() || block < 1 ||
      block % codes_per_byte(quant_format) != 0) {
    throw InputError("{}: got {} in runs of {} as the codes; expected runs of whole bytes", op,
                     to_string(codes), block);
  }
  Shape shape = codes.shape;
  shape.back() *= codes_per_byte(quant_format);
  const bool is_short =
      scales.dtype == DType::u8 || scales.dtype == DType::bf16 || scales.dtype == DType::f16;
  TensorType expected{is_short ? scales.dtype : DType::f32, shape};
  expected.shape.back() = ceil_div(shape.back(), block);
  require(op, "the scales", scales, expected);
  return shape;
}

Tensor dequantize(const Quantized& x) {
  const Shape shape =
      decoded_shape("dequantize", x.codes.type(), x.scales.type(), x.quant_format, x.block);
  const Tensor values =
      translate(x.codes, codes_per_byte(x.quant_format),
                [&](int64_t byte, int64_t i) { return code_value(x.quant_format, byte, i); });
  const Tensor scales =
      x.scales.dtype() != DType::u8
          ? cast(x.scales, DType::f32)
          : translate(x.scales, 1, [](int64_t byte, int64_t) { return exponent_value(byte); });
  const int64_t rows = values.type().elements() / shape.back();
  const auto spread = [&](const Tensor& blocks) {
    const Tensor runs = broadcast_to(reshape(blocks, {-1, 1}), {blocks.type().elements(), x.block});
    return reshape(slice(reshape(runs, {rows, -1}), 1, 0, shape.back()), shape);
  };
  Tensor result = values * spread(scales);
  if (x.offsets) result = result + spread(x.offsets);
  if (!x.order) return result;
  const Tensor columns = transpose(reshape(result, {rows, -1}));
  return reshape(transpose(scatter_add(columns, x.order, shape.back())), shape);
}

}  // namespace proa
