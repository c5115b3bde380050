// The CPU's short convolution over tokens.
#include "engine/ops/causal_convolution.h"
#include "core/threads.h"
#include "engine/device/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/causal_convolution.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

class CausalConvolution {
 public:
  explicit CausalConvolution(const Call& call)
      : runs_(call.inputs[0].shape[0]),
        read_(call.inputs[0].shape[1]),
        written_(call.outputs[0].shape[1]),
        channels_(call.inputs[0].shape[2]),
        size_(call.inputs[1].shape[0]),
        earlier_(call.attributes[attr::count]),
        is_transposed_(call.attributes[attr::inverse]) {}

  void operator()(const Arguments& arguments) const {
    parallel_ranges(runs_ * written_, kGrain / channels_, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) write(arguments, at / written_, at % written_);
    });
  }

 private:
  void write(const Arguments& arguments, int64_t run, int64_t token) const {
    const int32_t* positions = arguments.in<int32_t>(2) + run * std::min(read_, written_);
    float* y = arguments.out<float>(0) + (run * written_ + token) * channels_;
    std::fill_n(y, channels_, 0);
    for (int64_t lag = 0; lag < size_; ++lag) {
      const int64_t source = is_transposed_ ? token - earlier_ + lag : token + earlier_ - lag;
      if (source < 0 || source >= read_) continue;
      if (lag > 0 && positions[is_transposed_ ? source : token] < lag) continue;
      const float* x = arguments.in<float>(0) + (run * read_ + source) * channels_;
      const float* taps = arguments.in<float>(1) + (size_ - 1 - lag) * channels_;
      for_lanes(channels_, [=](auto d, int64_t i) HWY_ATTR {
        hn::StoreU(hn::MulAdd(load(d, x + i), load(d, taps + i), load(d, y + i)), d, y + i);
      });
    }
  }

  int64_t runs_, read_, written_, channels_, size_, earlier_;
  bool is_transposed_;
};

}  // namespace

Prepared prepare_causal_convolution(const Call& call) {
  return Kernel{CausalConvolution(call)};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(causal_convolution)

const Registration kCausalConvolutionKernel{op::causal_convolution, causal_convolution};

}  // namespace proa::cpu_kernels
#endif
