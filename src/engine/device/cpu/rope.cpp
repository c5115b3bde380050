// The CPU's rotary position embedding.
#include "engine/ops/rope.h"
#include "core/threads.h"
#include "engine/device/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/rope.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

template <class X, class Y>
void rotate_head(const X* x, const float* cosines, const float* sines, float direction,
                 int64_t pairs, Y* y) {
  for_lanes(pairs, [=](auto d, int64_t i) HWY_ATTR {
    const auto cos = load(d, cosines + i);
    const auto sin = load(d, sines + i) * hn::Set(d, direction);
    const auto first = load(d, x + i);
    const auto second = load(d, x + pairs + i);
    store(hn::NegMulAdd(second, sin, first * cos), d, y + i);
    store(hn::MulAdd(first, sin, second * cos), d, y + pairs + i);
  });
}

}  // namespace

Prepared prepare_rope(const Call& call) {
  const int64_t tokens = call.inputs[0].shape[0];
  const int64_t heads = call.inputs[0].shape[1];
  const int64_t pairs = call.inputs[0].shape[2] / 2;
  const float direction = call.attributes[attr::inverse] ? -1 : 1;
  const bool is_x_narrow = call.inputs[0].dtype == DType::bf16;
  const bool is_y_narrow = call.outputs[0].dtype == DType::bf16;
  const auto rotate_all = [=](const Arguments& arguments, const auto* x, auto* y) {
    parallel_ranges(tokens, kGrain / (2 * heads * pairs), [&](int64_t begin, int64_t end) {
      for (int64_t head = begin * heads; head < end * heads; ++head) {
        const int64_t angles = head / heads * pairs;
        rotate_head(x + head * 2 * pairs, arguments.in<float>(1) + angles,
                    arguments.in<float>(2) + angles, direction, pairs, y + head * 2 * pairs);
      }
    });
  };
  const auto run = [=](const Arguments& arguments) {
    visit_floats(arguments.in(0), is_x_narrow, [&](const auto* x) {
      visit_floats(arguments.out(0), is_y_narrow, [&](auto* y) { rotate_all(arguments, x, y); });
    });
  };
  return Kernel{run, {{0, 0}}};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(rope)

const Registration kRopeKernel{op::rope, rope, {1, 1}};

}  // namespace proa::cpu_kernels
#endif
