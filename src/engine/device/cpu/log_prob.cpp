// The CPU's fused head and cross-entropy, which makes logits for a chunk of tokens at a time.
#include <array>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/threads.h"
#include "engine/device/cpu/gemm.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/log_prob.h"
#include "engine/ops/soft_cap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/log_prob.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// Fewer rows at a time would spend their time reading the weight again.
constexpr int64_t kLogitBytes = 56 << 20;
constexpr int64_t kLeastRows = 192;

float largest(const float* values, int64_t count) {
  const Full d;
  Vector top = hn::Set(d, values[0]);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) top = hn::Max(top, load(d, values + i));
  float result = hn::GetLane(hn::MaxOfLanes(d, top));
  for (; i < count; ++i) result = std::max(result, values[i]);
  return result;
}

// Returns the target's log-probability. Given its cotangent, turns the logits into theirs.
float score_row(float* logits, int64_t classes, int32_t target, float cap, const float* cotangent) {
  if (cap != 0) apply_soft_cap(logits, classes, cap);
  const float top = largest(logits, classes);
  const float shifted_target = logits[target] - top;
  const float target_slope =
      cap == 0 ? 1 : hn::GetLane(soft_cap_slope(Single(), load(Single(), logits + target), cap));
  const float total = sum_lanes(classes, [=](auto d, int64_t i) HWY_ATTR {
    const auto logit = load(d, logits + i);
    const auto weight = exp(d, logit - hn::Set(d, top));
    hn::StoreU(cap == 0 ? weight : weight * soft_cap_slope(d, logit, cap), d, logits + i);
    return weight;
  });
  if (cotangent != nullptr) {
    // What would be subnormal is zero: products with subnormals are very slow on some CPUs.
    const float factor = -*cotangent / total;
    const float least = 1e-30F / std::fabs(factor);
    for_lanes(classes, [=](auto d, int64_t i) HWY_ATTR {
      const auto weight = load(d, logits + i);
      hn::StoreU(hn::IfThenZeroElse(weight < hn::Set(d, least), weight) * hn::Set(d, factor), d,
                 logits + i);
    });
    logits[target] += *cotangent * target_slope;
  }
  return shifted_target - std::log(total);
}

// Moves the largest entries of a row of d logits, times their exact weights, into `sum`. In int8
// they would set the scale, the other classes would round to nothing, and training would drift. The
// magnitudes add up to twice the target's, so there are at most 2 * kShare of them.
void take_largest(float* d_logits, int64_t classes, int32_t target, const Matrix& weight,
                  int64_t width, float* sum) {
  constexpr float kShare = 128;
  const float least = std::fabs(d_logits[target]) / kShare;
  std::fill_n(sum, width, 0.0F);
  for (int64_t first = 0; first < classes; first += kLanes) {
    // The row's stride leaves a whole vector readable.
    if (hn::AllFalse(Full(), hn::Abs(load(Full(), d_logits + first)) > hn::Set(Full(), least)))
      continue;
    for (int64_t i = first; i < std::min(first + kLanes, classes); ++i) {
      if (!(std::fabs(d_logits[i]) > least)) continue;
      const float factor = std::exchange(d_logits[i], 0.0F);
      visit(weight.from(i, 0), [&](const auto* row) HWY_ATTR {
        for_lanes(width, [&](auto d, int64_t c) HWY_ATTR {
          store(hn::MulAdd(load(d, row + c), hn::Set(d, factor), load(d, sum + c)), d, sum + c);
        });
      });
    }
  }
}

// Gathers the labelled tokens and takes them through the weight a chunk at a time.
class LogProb {
 public:
  explicit LogProb(const Call& call)
      : tokens_(call.inputs[0].shape[0]),
        width_(call.inputs[0].shape[1]),
        classes_(call.inputs[1].shape[0]),
        stride_(round_up(classes_, 32) + 16),  // Keeps rows off each other's cache sets.
        chunk_(std::min(tokens_, std::max(kLeastRows, kLogitBytes / (4 * stride_)))),
        cap_(static_cast<float>(soft_cap_of(call.attributes))),
        weight_dtype_(call.inputs[1].dtype),
        hidden_grad_(call.outputs.size() > 1),
        weight_grad_(call.outputs.size() > 2),
        allow_bf16_(call.attributes[attr::allow_bf16]),
        addend_(addend_index(call)),
        int8_inputs_{int8_index(call, 0), int8_index(call, 1)} {}

  int64_t scratch_bytes() const { return 4 * (chunk_ * (stride_ + width_) + tokens_); }

  void operator()(const Arguments& arguments) const {
    auto* logits = reinterpret_cast<float*>(arguments.scratch);
    float* rows = logits + chunk_ * stride_;
    auto* labelled = reinterpret_cast<int32_t*>(rows + chunk_ * width_);
    const int64_t count = find_labelled(arguments.in<int32_t>(2), labelled);
    std::fill_n(arguments.out<float>(0), tokens_, 0.0F);
    if (hidden_grad_) std::fill_n(arguments.out<float>(1), tokens_ * width_, 0.0F);

    // With nothing labelled, one empty chunk still writes the weight's gradient.
    const int64_t chunks = count == 0 ? 1 : ceil_div(count, chunk_);
    const float* addend = addend_ < 0 ? nullptr : arguments.in<float>(addend_);
    for (int64_t i = 0; i < chunks; ++i) {
      const std::span chunk(labelled + count * i / chunks, labelled + count * (i + 1) / chunks);
      score_chunk(arguments, chunk, rows, logits);
      if (weight_grad_) {
        const Product product{
            {logits, DType::f32, stride_, true}, {rows, DType::f32, width_}, std::ssize(chunk)};
        multiply(product, classes_, width_, arguments.out<float>(2), width_, addend);
        addend = arguments.out<float>(2);
      }
      if (hidden_grad_) write_hidden_grad(arguments, chunk, rows, logits);
    }
  }

 private:
  void multiply(const Product& product, int64_t rows, int64_t columns, float* out, int64_t stride,
                const float* addend = nullptr) const {
    gemm({{&product, 1}, rows, columns, out, stride, addend, stride, allow_bf16_});
  }

  int64_t find_labelled(const int32_t* targets, int32_t* labelled) const {
    int64_t count = 0;
    for (int32_t token = 0; token < tokens_; ++token) {
      if (targets[token] >= classes_) {
        throw InputError("log_prob: target {} is outside the {} classes", targets[token], classes_);
      }
      if (targets[token] >= 0) labelled[count++] = token;
    }
    return count;
  }

  void score_chunk(const Arguments& arguments, std::span<const int32_t> chunk, float* rows,
                   float* logits) const {
    for (size_t i = 0; i < chunk.size(); ++i) {
      std::copy_n(arguments.in<float>(0) + chunk[i] * width_, width_, rows + i * width_);
    }
    const Product product{{rows, DType::f32, width_},
                          {arguments.in(1), weight_dtype_, width_, true},
                          width_,
                          int8_input(arguments, int8_inputs_[0])};
    multiply(product, std::ssize(chunk), classes_, logits, stride_);
    parallel_ranges(std::ssize(chunk), kGrain / stride_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int32_t token = chunk[i];
        arguments.out<float>(0)[token] =
            score_row(logits + i * stride_, classes_, arguments.in<int32_t>(2)[token], cap_,
                      hidden_grad_ ? arguments.in<float>(3) + token : nullptr);
      }
    });
  }

  void write_hidden_grad(const Arguments& arguments, std::span<const int32_t> chunk, float* rows,
                         float* d_logits) const {
    const Product product{{d_logits, DType::f32, stride_},
                          {arguments.in(1), weight_dtype_, width_},
                          classes_,
                          int8_input(arguments, int8_inputs_[1])};
    if (product.int8 != nullptr) {
      parallel_for(std::ssize(chunk), [&](int64_t i) {
        take_largest(d_logits + i * stride_, classes_, arguments.in<int32_t>(2)[chunk[i]],
                     product.b, width_, rows + i * width_);
      });
    }
    multiply(product, std::ssize(chunk), width_, rows, width_,
             product.int8 != nullptr ? rows : nullptr);
    for (size_t i = 0; i < chunk.size(); ++i) {
      std::copy_n(rows + i * width_, width_, arguments.out<float>(1) + chunk[i] * width_);
    }
  }

  int64_t tokens_, width_, classes_, stride_, chunk_;
  float cap_;
  DType weight_dtype_;
  bool hidden_grad_, weight_grad_, allow_bf16_;
  int addend_;
  std::array<int, 2> int8_inputs_;
};

}  // namespace

Prepared prepare_log_prob(const Call& call) {
  const LogProb kernel(call);
  return Kernel{kernel, over_addend(call), kernel.scratch_bytes()};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(log_prob)

const Registration kLogProbKernel{op::log_prob, log_prob};
const Registration kLogProbGradKernel{op::log_prob_grad, log_prob};

}  // namespace proa::cpu_kernels
#endif
