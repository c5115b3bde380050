#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace proa {

// Extents, outermost first. An empty shape is a 0-dim tensor, which holds one element.
using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);

// The distance in elements between neighbours along each axis of a dense row-major tensor.
Shape dense_strides(const Shape& shape);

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

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace proa
