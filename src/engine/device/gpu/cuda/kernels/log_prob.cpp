// Scores 16-bit logits, and writes their gradient over them. The target's own logit is made again
// in float32: it is usually the largest, and so would lose the most by rounding.
#include "engine/device/gpu/kernels/log_prob.h"

#include <cmath>

#include "engine/device/gpu/cuda/kernels/offers.h"
#include "engine/device/gpu/kernels/soft_cap.h"
#include "engine/ops/log_prob.h"

namespace proa::cuda {
namespace {

using namespace gpu;

// So few rows are then open at a time that the second pass finds its row in the L2 cache.
constexpr int64_t kItems = 1024;

// Logits are in units of log 2.
constexpr Shader kScore{R"(
  constexpr float LOG2_E = 1.442695041f, NONE = -3e38f;
  SHARED(float);
  const i64 first = GROUP * classes;
  const int target = targets[GROUP];
  if (target < 0 || target >= classes) {
    if (ITEM == 0) PUT(result, GROUP, 0);
    if (ITEM == 0 && target >= 0) REPORT(kind, target, classes);
    if (BACKWARD) for (int c = ITEM * RUN; c < classes; c += LANES * RUN) STORE(logits, first + c, 0);
    return;
  }
  float chosen = 0;
  for (int c = ITEM; c < width; c += LANES) chosen += GET(hidden, GROUP * width + c) * GET(weight, target * width + c);
  REDUCE_ROW(ADD, chosen);
  chosen = CAPPED(chosen) * LOG2_E;

  float own_top = chosen, others = 0;
  _Pragma("unroll 4") for (int c = ITEM * RUN; c < classes; c += LANES * RUN) {
    LOAD(values, logits, first + c);
    float next = own_top;
    EACH(k) {
      values[k] = c + k == target ? NONE : CAPPED(values[k]) * LOG2_E;
      next = fmax(next, values[k]);
    }
    others *= fast_exp2(own_top - next);
    EACH(k) others += fast_exp2(values[k] - next);
    own_top = next;
  }
  float top = own_top;
  REDUCE_ROW(fmax, top);
  others *= fast_exp2(own_top - top);
  REDUCE_ROW(ADD, others);
  const float total = others + fast_exp2(chosen - top);
  if (ITEM == 0) PUT(result, GROUP, (chosen - top) / LOG2_E - log(total));
  if (!BACKWARD) return;

  const float grad = GET(d_result, GROUP) / total;
  _Pragma("unroll 4") for (int c = ITEM * RUN; c < classes; c += LANES * RUN) {
    LOAD(values, logits, first + c);
    EACH(k) values[k] = CAPPED(values[k]);
    STORE(logits, first + c,
          grad * (c + k == target ? others * CAP_SLOPE(chosen / LOG2_E) : -fast_exp2(values[k] * LOG2_E - top) * CAP_SLOPE(values[k])));
  }
)",
                        kSoftCap};

void score(const Launcher& gpu, const LogitChunk& chunk) {
  gpu.launch(
      kScore, Geometry{chunk.tokens, kItems},
      with_cap({{"logits", chunk.logits.moving((chunk.d_result ? 2 : 1) * chunk.logits.count)},
                {"hidden", chunk.hidden},
                {"weight", chunk.weight.moving(chunk.hidden.count)},
                {"targets", chunk.targets},
                {"result", chunk.result},
                {"d_result", chunk.d_result.value_or(chunk.result.moving(0))},
                {"classes", chunk.classes},
                {"width", chunk.width},
                {"fault", gpu.fault()},
                {"kind", static_cast<int64_t>(Fault::log_prob)},
                {"RUN", Fixed{run_for({chunk.classes})}},
                {"LANES", Fixed{kItems}},
                {"BACKWARD", Fixed{chunk.d_result.has_value()}}},
               chunk.cap));
}

Prepared prepare_log_prob(const Call& call, const Hardware& /*hardware*/) {
  const DType dtype = call.inputs[0].dtype;
  if (size_of(dtype) != 2 || call.inputs[1].dtype != dtype) return std::nullopt;
  return log_prob_with(call, dtype, score);
}

void resize_log_prob(Signature& call) {
  constexpr int64_t kTokens = 45;
  call.attributes.set(attr::most_labelled, kTokens - 8);
  for (const size_t i : {0, 2, 3}) {
    if (i < call.inputs.size()) call.inputs[i].shape[0] = kTokens;
  }
  for (size_t i = 0; i < std::min<size_t>(call.outputs.size(), 2); ++i)
    call.outputs[i].shape[0] = kTokens;
}

// The logits spread over a few units, and every fourth token has no label.
Operands log_prob_operands(const Call& call) {
  const int64_t classes = call.inputs[1].shape[0];
  const int64_t labelled = most_labelled_of(call.inputs[0].shape[0], call.attributes);
  const double size = 4 / std::sqrt(call.inputs[0].shape[1]);
  const auto target = [=](int64_t token) {
    const bool has_label = token % 4 != 3 && token - token / 4 < labelled;
    return has_label ? static_cast<double>(random_bits(0, token) % classes) : -1;
  };
  return {{0, uniform(-size, size)}, {2, target}, {4, uniform(-size / 8, size / 8, 4)}};
}

}  // namespace

const Offer offer::log_prob{"loss on 16-bit logits", &op::log_prob, prepare_log_prob,
                            resize_log_prob, log_prob_operands};
const Offer offer::log_prob_grad{"loss on 16-bit logits", &op::log_prob_grad, prepare_log_prob,
                                 resize_log_prob, log_prob_operands};

}  // namespace proa::cuda
