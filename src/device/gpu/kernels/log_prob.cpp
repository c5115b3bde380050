// The logits of a chunk of tokens are made, scored and turned into their gradient, which then goes
// back through the head.
#include "ops/log_prob.h"

#include "device/gpu/kernels/kernels.h"

namespace proa::gpu {
namespace {

// Enough that the products are bound by arithmetic, and not by reading the head's gradient.
constexpr int64_t kChunk = 1024;

constexpr Shader kScore{R"(
  SHARED(float);
  const i64 first = ROW * width;
  const i64 target = HAS_ROW ? targets[ROW] : -1;
  const bool is_labelled = target >= 0 && target < width;
  const float chosen = is_labelled ? logits[first + target] : 0;
  float top = chosen, total = 0;
  ALONG_ROW(c) {
    if (!is_labelled) break;
    LOAD(values, logits, first + c);
    EACH(k) top = fmax(top, values[k]);
  }
  REDUCE_ROW(fmax, top);
  ALONG_ROW(c) {
    if (!is_labelled) break;
    LOAD(values, logits, first + c);
    EACH(k) total += exp(values[k] - top);
  }
  REDUCE_ROW(ADD, total);
  if (LEADS_ROW) {
    PUT(result, ROW, is_labelled ? chosen - top - log(total) : 0);
    if (target >= width) REPORT(kind, target, width);
  }
#if BACKWARD
  ALONG_ROW(c) {
    LOAD(values, logits, first + c);
    const float slope = GET(d_result, ROW);
    STORE(d_logits, first + c,
          is_labelled ? slope * ((c + k == target ? 1 : 0) - exp(values[k] - top) / total) : 0);
  }
#endif
)"};

class LogProb {
 public:
  explicit LogProb(const Call& call)
      : tokens_(call.inputs[0].shape[0]),
        width_(call.inputs[0].shape[1]),
        classes_(call.inputs[1].shape[0]),
        addend_(addend_index(call)),
        is_backward_(&call.op == &op::log_prob_grad),
        has_weight_grad_(call.attributes.flag("weight_grad")) {}

  void operator()(Launcher& gpu) const {
    const int64_t size = std::min(tokens_, kChunk) * classes_;
    const DType operands = gpu.in(0).dtype;
    const View logits = gpu.scratch(DType::f32, size);
    const View d_logits =
        is_backward_ && operands != DType::f32 ? gpu.scratch(operands, size) : logits;
    if (addend_ >= 0) {
      copy(gpu, gpu.out(2), gpu.in(addend_), classes_ * width_);
    } else if (has_weight_grad_) {
      fill(gpu, gpu.out(2), classes_ * width_, 0);
    }
    for (int64_t first = 0; first < tokens_; first += kChunk) {
      run_chunk(gpu, first, std::min(kChunk, tokens_ - first), logits, d_logits);
    }
  }

 private:
  void run_chunk(const Launcher& gpu, int64_t first, int64_t count, View logits,
                 View d_logits) const {
    const View hidden = gpu.in(0) + first * width_;
    const View weight = gpu.in(1);
    multiply(gpu, logits, {{hidden}, {weight, true}, count, classes_, width_});
    gpu.launch(kScore, by_rows(count, classes_, run_for({classes_})),
               {{"logits", logits},
                {"d_logits", d_logits},
                {"targets", gpu.in(2) + first},
                {"result", gpu.out(0) + first},
                {"d_result", (is_backward_ ? gpu.in(3) : gpu.out(0)) + first},
                {"fault", gpu.fault()},
                {"kind", static_cast<int64_t>(Fault::log_prob)},
                {"BACKWARD", Fixed{is_backward_}}});
    if (!is_backward_) return;
    multiply(gpu, gpu.out(1) + first * width_, {{d_logits}, {weight}, count, width_, classes_});
    if (!has_weight_grad_) return;
    multiply(gpu, gpu.out(2), {{d_logits, true}, {hidden}, classes_, width_, count, 1, true});
  }

  int64_t tokens_, width_, classes_;
  int addend_;
  bool is_backward_;
  bool has_weight_grad_;
};

}  // namespace

Prepared kernels::log_prob(const Call& call) {
  return Routine{LogProb(call), over_addend(call)};
}

}  // namespace proa::gpu
