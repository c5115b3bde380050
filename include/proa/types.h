// Element types and shapes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace proa {

enum class DType : uint8_t { boolean, u8, i8, i16, i32, i64, bf16, f16, f32, f64, c64, c128 };

// Kinds of number, from narrowest to widest.
enum class Kind : uint8_t { boolean, integer, real, complex };

Kind kind_of(DType dtype);
int64_t size_of(DType dtype);

// The name that NumPy and PyTorch use: "float32", "bfloat16".
std::string_view name_of(DType dtype);

// The type of an operation on two tensors. Throws where the rules give none: integers never mix
// silently with reals or with integers of another width.
DType promote(DType a, DType b);

// The type of an operation on a tensor and a plain number of the given kind.
DType promote(DType tensor, Kind scalar);

// std::complex, whose header is slow to compile.
template <class T>
concept ComplexNumber = requires(T z) { z.imag(); };

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>)
    return DType::boolean;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::u8;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::i8;
  else if constexpr (std::is_same_v<T, int16_t>)
    return DType::i16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::i32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::i64;
  else if constexpr (std::is_same_v<T, float>)
    return DType::f32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::f64;
  else if constexpr (ComplexNumber<T>)
    return sizeof(T) == 8 ? DType::c64 : DType::c128;
  else
    return T::kDType;
}

// Extents, outermost first. An empty shape is a 0-dim tensor, which holds one element.
using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);

// "[2, 3]"
std::string to_string(const Shape& shape);

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int64_t elements() const { return element_count(shape); }
  int64_t bytes() const { return elements() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

// "float32[2, 3]"
std::string to_string(const TensorType& type);

}  // namespace proa
