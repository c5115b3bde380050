// How a CPU kernel is declared and registered.
#pragma once

#include "engine/device/device.h"

namespace proa::cpu_kernels {

// A kernel for one call, or nothing if the CPU declines the call.
using Prepared = std::optional<Kernel>;
using Prepare = Prepared (*)(const Call& call);

// Makes a function the CPU's kernel for an op. Each kernel's file defines one as a constant. The
// kernel takes bfloat16 as well as float32 for the operands that are `convertible`.
struct Registration {
  Registration(const Op& op, Prepare prepare, Convertible convertible = {});
};

// Tells whether a call's first input is float32, or stands for that under mixed precision.
inline bool computes_in_float32(const Call& call) {
  return call.inputs[0].dtype == DType::f32 || call.attributes[attr::narrowed];
}

// Returns the copy in 8-bit integers that int8_index() found, or null.
inline const std::byte* int8_input(const Arguments& arguments, int index) {
  return index < 0 ? nullptr : arguments.in(index);
}

// Prepares an elementwise or movement op on its own. Those ops need no registration.
Prepared prepare_single_step(const Call& call);

// These faster kernels take some calls of op::grouped_matmul and of the convolutions.
Prepared integer_matmul(const Call& call);
Prepared winograd(const Call& call);

// In a kernel that is bound by memory, this many elements are worth a task of their own.
inline constexpr int64_t kGrain = 16384;

}  // namespace proa::cpu_kernels

// Defines the kernel NAME for float32 from each instruction set's prepare_NAME. Other types fall
// back on the op's decomposition.
#define PROA_FLOAT_KERNEL(NAME)                          \
  HWY_EXPORT(prepare_##NAME);                            \
  Prepared NAME(const Call& call) {                      \
    if (!computes_in_float32(call)) return std::nullopt; \
    return HWY_DYNAMIC_DISPATCH(prepare_##NAME)(call);   \
  }
