// Products with frozen weights in 8-bit integers, on a driver that has Hardware::has_int8.
#pragma once

#include "engine/device/gpu/kernels/kernels.h"

namespace proa::gpu {

// As Device::int8_form. Stacks of experts have none.
std::optional<Int8Form> int8_form(const TensorType& weights, bool transposed);

// Returns the copy that int8_index() found, if it found one.
std::optional<View> int8_input(const Launcher& gpu, int index);

// Computes a product that has Product::int8. multiply() calls it.
void multiply_in_int8(Launcher gpu, View out, const Product& product);

}  // namespace proa::gpu
