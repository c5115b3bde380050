// The CPU's AdamW kernels, which update a weight and both moments in one pass.
#include <cmath>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/adamw_8bit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/adamw.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

AdamSettings settings_of(const Attributes& given) {
  return {given[attr::beta1], given[attr::beta2], given[attr::epsilon], given[attr::weight_decay]};
}

// One step of the weight that is input 0 and output 0, whose gradient is input 1.
class AdamStep {
 public:
  // The four inputs from `factors` on are those of AdamFactors.
  AdamStep(const AdamSettings& settings, const Arguments& arguments, size_t factors)
      : settings_(settings),
        weights_(arguments.in<float>(0)),
        gradients_(arguments.in<float>(1)),
        new_weights_(arguments.out<float>(0)) {
    const double learning_rate = *arguments.in<float>(factors);
    gradient_scale_ = *arguments.in<float>(factors + 1);
    step_size_ = static_cast<float>(learning_rate / *arguments.in<float>(factors + 2));
    spread_gain_ = 1 / std::sqrt(*arguments.in<float>(factors + 3));
    kept_ = static_cast<float>(1 - learning_rate * settings.weight_decay);
  }

  // Updates the weights at `i` and these moments. Returns the new variance's square root.
  template <class D>
  HWY_INLINE hn::Vec<D> update(D d, int64_t i, hn::Vec<D>& mean, hn::Vec<D>& variance) const {
    const auto all = [d](double value) HWY_ATTR { return hn::Set(d, static_cast<float>(value)); };
    const auto gradient = load(d, gradients_ + i) * all(gradient_scale_);
    mean = hn::MulAdd(mean, all(settings_.beta1), gradient * all(1 - settings_.beta1));
    variance =
        hn::MulAdd(variance, all(settings_.beta2), gradient * gradient * all(1 - settings_.beta2));
    const auto root = hn::Sqrt(variance);
    const auto spread = hn::MulAdd(root, all(spread_gain_), all(settings_.epsilon));
    const auto decayed = load(d, weights_ + i) * all(kept_);
    hn::StoreU(hn::NegMulAdd(all(step_size_), mean / spread, decayed), d, new_weights_ + i);
    return root;
  }

 private:
  AdamSettings settings_;
  const float* weights_;
  const float* gradients_;
  float* new_weights_;
  float gradient_scale_, step_size_, spread_gain_, kept_;
};

void update(const AdamSettings& settings, const Arguments& arguments, int64_t begin, int64_t end) {
  const AdamStep step(settings, arguments, 4);
  const float* means = arguments.in<float>(2) + begin;
  const float* variances = arguments.in<float>(3) + begin;
  float* new_means = arguments.out<float>(1) + begin;
  float* new_variances = arguments.out<float>(2) + begin;
  for_lanes(end - begin, [=](auto d, int64_t i) HWY_ATTR {
    auto mean = load(d, means + i);
    auto variance = load(d, variances + i);
    step.update(d, begin + i, mean, variance);
    hn::StoreU(mean, d, new_means + i);
    hn::StoreU(variance, d, new_variances + i);
  });
}

template <class Code>
HWY_INLINE Vector load_codes(const Code* from) {
  const auto codes = hn::LoadU(hn::Rebind<Code, Full>(), from);
  return hn::ConvertTo(Full(), hn::PromoteTo(hn::RebindToSigned<Full>(), codes));
}

// Rounds towards zero.
template <class Code>
HWY_INLINE void store_codes(Vector codes, Code* to) {
  const hn::Rebind<Code, Full> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(hn::RebindToSigned<Full>(), codes)), bytes, to);
}

// A block's new moments wait in the cache until its scales are known.
void update_block(const AdamStep step, const Arguments& arguments, int64_t block, int64_t size) {
  static_assert(CodedMoments::kShortestBlock % kLanes == 0);
  const Full d;
  const int64_t first = block * size;
  const int8_t* mean_codes = arguments.in<int8_t>(2) + first;
  const uint8_t* variance_codes = arguments.in<uint8_t>(4) + first;
  const Vector mean_unit = hn::Set(d, arguments.in<float>(3)[block] / (127 * 127));
  const Vector variance_scale = hn::Set(d, arguments.in<float>(5)[block]);
  const Vector variance_step = hn::Set(d, 1.0F / 256);
  HWY_ALIGN float means[CodedMoments::kLongestBlock];
  HWY_ALIGN float roots[CodedMoments::kLongestBlock];
  Vector top_mean = hn::Zero(d);
  Vector top_variance = hn::Zero(d);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vector code = load_codes(mean_codes + i);
    const Vector root = hn::MulAdd(load_codes(variance_codes + i), variance_step, variance_step);
    Vector mean = code * hn::Abs(code) * mean_unit;
    Vector variance = root * root * (root * root) * variance_scale;
    hn::Store(step.update(d, first + i, mean, variance), d, roots + i);
    hn::Store(mean, d, means + i);
    top_mean = hn::Max(top_mean, hn::Abs(mean));
    top_variance = hn::Max(top_variance, variance);
  }

  const auto store_scale = [&](Vector tops, size_t output) HWY_ATTR {
    const float scale = arguments.out<float>(output)[block] = hn::GetLane(hn::MaxOfLanes(d, tops));
    return std::max(scale, CodedMoments::kSmallestScale);
  };
  const Vector mean_gain = hn::Set(d, 127 / std::sqrt(store_scale(top_mean, 2)));
  const Vector root_gain = hn::Set(d, 256 / std::sqrt(std::sqrt(store_scale(top_variance, 4))));
  const Vector dither = hn::Set(d, *arguments.in<float>(10));
  int8_t* new_mean_codes = arguments.out<int8_t>(1) + first;
  uint8_t* new_variance_codes = arguments.out<uint8_t>(3) + first;
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vector mean = hn::Load(d, means + i);
    store_codes(hn::CopySignToAbs(hn::MulAdd(hn::Sqrt(hn::Abs(mean)), mean_gain, dither), mean),
                new_mean_codes + i);
    store_codes(hn::MulAdd(hn::Sqrt(hn::Load(d, roots + i)), root_gain, dither - hn::Set(d, 1)),
                new_variance_codes + i);
  }
}

}  // namespace

Prepared prepare_adamw(const Call& call) {
  const auto run = [settings = settings_of(call.attributes),
                    count = call.inputs[0].elements()](const Arguments& arguments) {
    parallel_ranges(count, kGrain,
                    [&](int64_t begin, int64_t end) { update(settings, arguments, begin, end); });
  };
  return Kernel{run, {{0, 0}, {2, 1}, {3, 2}}};
}

Prepared prepare_adamw_8bit(const Call& call) {
  const auto run = [settings = settings_of(call.attributes), blocks = call.inputs[2].shape[0],
                    size = call.inputs[2].shape[1]](const Arguments& arguments) {
    const AdamStep step(settings, arguments, 6);
    parallel_ranges(blocks, kGrain / size, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) update_block(step, arguments, block, size);
    });
  };
  return Kernel{run, {{0, 0}, {2, 1}, {3, 2}, {4, 3}, {5, 4}}};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(adamw)
PROA_FLOAT_KERNEL(adamw_8bit)

const Registration kAdamwKernel{op::adamw, adamw};
const Registration kAdamw8bitKernel{op::adamw_8bit, adamw_8bit};

}  // namespace proa::cpu_kernels
#endif
