#pragma once

#include <cstdint>
#include <string_view>

namespace proa {

enum class DType : uint8_t { boolean, u8, i8, i16, i32, i64, bf16, f16, f32, f64, c64, c128 };

// Kinds of number, from narrowest to widest.
enum class Kind : uint8_t { boolean, integer, real, complex };

Kind kind_of(DType dtype);
int64_t size_of(DType dtype);

// The name that NumPy and PyTorch use: "float32", "bfloat16".
std::string_view name_of(DType dtype);

// The type of an operation on two tensors. Throws TypeError where the rules give none: integers
// never mix silently with reals or with integers of another width.
DType promote(DType a, DType b);

// The type of an operation on a tensor and a plain number of the given kind.
DType promote(DType tensor, Kind scalar);

}  // namespace proa
