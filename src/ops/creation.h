#pragma once

#include <type_traits>

#include "core/scalar.h"
#include "graph/tensor.h"

namespace proa {

namespace op {
extern const Op full, iota;
}

// A plain number, which takes its width from the tensor that it meets.
struct Scalar {
  template <class T>
    requires std::is_arithmetic_v<T>
  Scalar(T number)
      : kind(std::is_same_v<T, bool> ? Kind::boolean
             : std::is_integral_v<T> ? Kind::integer
                                     : Kind::real) {
    if constexpr (std::is_integral_v<T>) {
      value = static_cast<int64_t>(number);
    } else {
      value = static_cast<double>(number);
    }
  }

  Kind kind;
  Attributes::Value value;
};

Tensor full(const TensorType& type, const Scalar& value);
Tensor zeros(const TensorType& type);

// 0, 1, ... count - 1.
Tensor iota(int64_t count, DType dtype = DType::i32);

// A constant with these values in row-major order.
template <class T>
Tensor tensor(const std::vector<T>& values, Shape shape) {
  return constant({dtype_of<T>(), std::move(shape)}, std::as_bytes(std::span(values)));
}

// The number in the attributes of op::full.
template <class T>
T fill_value(const Attributes& attributes) {
  const auto* whole = std::get_if<int64_t>(&attributes.at("value"));
  return whole != nullptr ? convert<T>(*whole) : convert<T>(attributes.real("value"));
}

}  // namespace proa
