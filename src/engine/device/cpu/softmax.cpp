// The CPU's softmax along the last axis, which reads a row from memory once.
#include "engine/ops/softmax.h"
#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/cpu/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/softmax.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/extreme-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

void softmax_row(const float* x, int64_t length, bool is_logarithmic, float* y) {
  const float top = extreme<true>(x, length);
  for_lanes(length, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(exp(d, load(d, x + i) - hn::Set(d, top)), d, y + i);
  });
  const auto total = static_cast<float>(sum_floats(y, length));
  if (is_logarithmic) {
    for_lanes(length, [=, shift = std::log(total)](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(load(d, x + i) - hn::Set(d, top) - hn::Set(d, shift), d, y + i);
    });
  } else {
    for_lanes(length, [=, scale = 1 / total](auto d, int64_t i)
                          HWY_ATTR { hn::StoreU(load(d, y + i) * hn::Set(d, scale), d, y + i); });
  }
}

}  // namespace

Prepared prepare_row_softmax(const Call& call) {
  const TensorType& type = call.inputs[0];
  if (call.attributes[attr::axis] != std::ssize(type.shape) - 1) return std::nullopt;
  const int64_t length = type.shape.back();
  const bool is_logarithmic = call.attributes[attr::logarithmic];
  return Kernel{[=, rows = type.elements() / length](const Arguments& arguments) {
    parallel_ranges(rows, kGrain / length, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * length; at < end * length; at += length)
        softmax_row(arguments.in<float>(0) + at, length, is_logarithmic,
                    arguments.out<float>(0) + at);
    });
  }};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {
namespace {

PROA_FLOAT_KERNEL(row_softmax)
const Registration kSoftmaxKernel{op::softmax, row_softmax};

}  // namespace
}  // namespace proa::cpu_kernels
#endif
