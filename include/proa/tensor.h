// Tensors, and the plain numbers that mix with them.
#pragma once

#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <variant>

#include "proa/types.h"

namespace proa {

struct Node;
class Tensor;
using Tensors = std::vector<Tensor>;

// A cheap handle to a value that never changes. Nothing is computed until a value is read.
class Tensor {
 public:
  Tensor() = default;

  // False for one that was default-constructed.
  explicit operator bool() const { return node_ != nullptr; }

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }

  // Negative axes count from the end.
  int64_t extent(int64_t axis) const;

  // The only element, as a T.
  template <class T = double>
  T item(const std::source_location& place = std::source_location::current()) const {
    T value{};
    read_into(&value, 1, dtype_of<T>(), place);
    return value;
  }

  // The elements in row-major order. Read booleans as uint8_t.
  template <class T>
  std::vector<T> values(const std::source_location& place = std::source_location::current()) const {
    std::vector<T> all(type().elements());
    read_into(all.data(), type().elements(), dtype_of<T>(), place);
    return all;
  }

  // The rest serves the engine, and may change. A tensor is one of a node's results.
  Tensor(std::shared_ptr<Node> node, int index) : node_(std::move(node)), index_(index) {}
  Node& node() const { return *node_; }
  int index() const { return index_; }
  Tensors siblings() const;
  int64_t handles_to_node() const { return node_.use_count(); }

 private:
  void read_into(void* out, int64_t count, DType dtype, const std::source_location& place) const;

  std::shared_ptr<Node> node_;
  int index_ = 0;
};

template <class T>
concept Number = std::is_arithmetic_v<T> || ComplexNumber<T>;

// A plain number, which takes its width from the tensor that it meets.
struct Scalar {
  template <Number T>
  Scalar(T number) {
    if constexpr (ComplexNumber<T>) {
      kind = Kind::complex;
      value = static_cast<double>(number.real());
      imaginary = number.imag();
    } else if constexpr (std::is_integral_v<T>) {
      kind = std::is_same_v<T, bool> ? Kind::boolean : Kind::integer;
      value = static_cast<int64_t>(number);
    } else {
      value = static_cast<double>(number);
    }
  }

  Kind kind = Kind::real;
  std::variant<int64_t, double> value;
  double imaginary = 0;
};

// A tensor or a plain number.
struct Operand {
  template <std::convertible_to<Tensor> T>
  Operand(const T& value) : tensor(value) {}
  template <std::convertible_to<Scalar> T>
  Operand(const T& number) : scalar(number) {}

  Tensor tensor;
  std::optional<Scalar> scalar;
};

// A tensor over a copy of these bytes, which are dense and row-major.
Tensor constant(TensorType type, std::span<const std::byte> values);

template <class T>
Tensor tensor(const std::vector<T>& values, Shape shape) {
  return constant({dtype_of<T>(), std::move(shape)}, std::as_bytes(std::span(values)));
}

}  // namespace proa
