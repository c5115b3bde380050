// The logits of a chunk of tokens are made, scored and turned into their gradient, which then goes
// back through the head. If few tokens can have labels, those are gathered first.
#include "engine/device/gpu/kernels/log_prob.h"

#include "engine/device/gpu/kernels/kernels.h"
#include "engine/device/gpu/kernels/soft_cap.h"
#include "engine/ops/log_prob.h"
#include "engine/ops/soft_cap.h"

namespace proa::gpu {
namespace {

// A chunk's logits take this many bytes for each class. A chunk is then long enough that its
// products are bound by arithmetic, and not by reading the head's gradient.
constexpr int64_t kChunkBytes = 4096;

// One group puts the labelled tokens first, in order. Each item counts one stretch of them.
constexpr Shader kFindLabelled{R"(
  SHARED(i32);
  const i64 begin = ITEM * stretch, end = begin + stretch < tokens ? begin + stretch : tokens;
  i32 own = 0, before = 0, total = 0;
  for (i64 token = begin; token < end; ++token) own += targets[token] >= 0;
  shared[ITEM] = own;
  BARRIER();
  for (int other = 0; other < GROUP_SIZE; ++other) {
    if (other == ITEM) before = total;
    total += shared[other];
  }
  if (total > room && ITEM == 0) REPORT(kind, total, room);
  for (i64 token = begin; token < end; ++token) {
    const bool is_kept = targets[token] >= 0 && before < room;
    places[token] = is_kept ? before : -1;
    if (is_kept) sources[before++] = (i32)token;
  }
  for (i64 place = total + ITEM; place < room; place += GROUP_SIZE) sources[place] = -1;
)"};

// A negative index gives a row of `missing`.
constexpr Shader kPickRows{R"(
  TAKE_RUN(at);
  const i64 row = QUOTIENT(at, width), index = indices[row];
  if (index < 0) {
    STORE(to, at, missing);
  } else {
    LOAD(values, from, at + (index - row) * width);
    STORE(to, at, values[k]);
  }
)"};

constexpr Shader kScore{R"(
  SHARED(float);
  const i64 first = ROW * width;
  const i64 target = HAS_ROW ? targets[ROW] : -1;
  const bool is_labelled = target >= 0 && target < width;
  const float chosen = is_labelled ? CAPPED(logits[first + target]) : 0;
  float top = chosen, total = 0;
  ALONG_ROW(c) {
    if (!is_labelled) break;
    LOAD(values, logits, first + c);
    EACH(k) top = fmax(top, CAPPED(values[k]));
  }
  REDUCE_ROW(fmax, top);
  ALONG_ROW(c) {
    if (!is_labelled) break;
    LOAD(values, logits, first + c);
    EACH(k) total += exp(CAPPED(values[k]) - top);
  }
  REDUCE_ROW(ADD, total);
  if (LEADS_ROW) {
    PUT(result, ROW, is_labelled ? chosen - top - log(total) : 0);
    if (target >= width) REPORT(kind, target, width);
  }
#if BACKWARD
  ALONG_ROW(c) {
    LOAD(values, logits, first + c);
    EACH(k) values[k] = CAPPED(values[k]);
    const float grad = GET(d_result, ROW);
    STORE(d_logits, first + c,
          is_labelled ? grad * ((c + k == target ? 1 : 0) - exp(values[k] - top) / total) * CAP_SLOPE(values[k]) : 0);
  }
#endif
)",
                        kSoftCap};

void score_in_float32(const Launcher& gpu, const LogitChunk& chunk) {
  gpu.launch(kScore, by_rows(chunk.tokens, chunk.classes, run_for({chunk.classes})),
             with_cap({{"logits", chunk.logits},
                       {"d_logits", chunk.d_result ? chunk.d_logits : chunk.d_logits.moving(0)},
                       {"targets", chunk.targets},
                       {"result", chunk.result},
                       {"d_result", chunk.d_result.value_or(chunk.result.moving(0))},
                       {"fault", gpu.fault()},
                       {"kind", static_cast<int64_t>(Fault::log_prob)},
                       {"BACKWARD", Fixed{chunk.d_result.has_value()}}},
                      chunk.cap));
}

void pick_rows(const Launcher& gpu, View to, View from, View indices, float missing = 0) {
  const int64_t width = to.count / indices.count;
  gpu.launch(kPickRows, flat(to.count, run_for({width})),
             {{"to", to},
              {"from", from.moving(std::min(from.count, to.count))},
              {"indices", indices},
              {"width", width},
              {"missing", missing}});
}

class LogProb {
 public:
  using Score = void (*)(const Launcher&, const LogitChunk&);

  LogProb(const Call& call, DType logits, Score score)
      : tokens_(call.inputs[0].shape[0]),
        labelled_(most_labelled_of(tokens_, call.attributes)),
        width_(call.inputs[0].shape[1]),
        classes_(call.inputs[1].shape[0]),
        addend_(addend_index(call)),
        is_backward_(&call.op == &op::log_prob_grad),
        has_weight_grad_(call.attributes[attr::weight_grad]),
        cap_(static_cast<float>(soft_cap_of(call.attributes))),
        logits_(logits),
        score_(score) {}

  void operator()(Launcher& gpu) const {
    Tokens all{gpu.in(0), gpu.in(2), gpu.out(0)};
    if (is_backward_) all = {gpu.in(0), gpu.in(2), gpu.out(0), gpu.in(3), gpu.out(1)};

    // The room is for all tokens, so that a plan for those holds for any count of labels.
    const auto room_for = [&](View whole) {
      return gpu.scratch(whole.dtype, whole.count)
          .moving(whole.count / std::max<int64_t>(tokens_, 1) * labelled_);
    };
    const Tokens some{room_for(all.hidden), room_for(all.targets), room_for(all.result),
                      room_for(all.d_result), room_for(all.d_hidden)};
    const View sources = room_for(all.targets);
    const View places = gpu.scratch(DType::i32, tokens_);
    if (labelled_ == tokens_) return run(gpu, all);

    gpu.launch(kFindLabelled, flat(kGroupSize),
               {{"targets", all.targets},
                {"sources", sources},
                {"places", places},
                {"tokens", tokens_},
                {"stretch", ceil_div(tokens_, kGroupSize)},
                {"room", labelled_},
                {"fault", gpu.fault()},
                {"kind", static_cast<int64_t>(Fault::labelled)}});
    pick_rows(gpu, some.hidden, all.hidden, sources);
    pick_rows(gpu, some.targets, all.targets, sources, -1);
    if (is_backward_) pick_rows(gpu, some.d_result, all.d_result, sources);
    run(gpu, some);
    pick_rows(gpu, all.result, some.result, places);
    if (is_backward_) pick_rows(gpu, all.d_hidden, some.d_hidden, places);
  }

 private:
  // The operands and results that have a row for each token.
  struct Tokens {
    View hidden, targets, result;
    View d_result{DType::f32}, d_hidden{DType::f32};
  };

  void run(Launcher gpu, const Tokens& rows) const {
    const int64_t longest = std::min(labelled_, kChunkBytes / size_of(logits_));
    const DType operands = rows.hidden.dtype;
    const View logits = gpu.scratch(logits_, longest * classes_);
    const View d_logits =
        is_backward_ && operands != logits_ ? gpu.scratch(operands, logits.count) : logits;
    const View weight = gpu.in(1);
    std::optional<View> d_weight;
    if (addend_ >= 0) d_weight = gpu.in(addend_);
    for (int64_t first = 0; first == 0 || first < labelled_;
         first += std::max<int64_t>(longest, 1)) {
      const int64_t count = std::min(longest, labelled_ - first);
      const View hidden = (rows.hidden + first * width_).moving(count * width_);
      const auto own = [&](View by_token) { return (by_token + first).moving(count); };
      multiply(gpu, logits, {{hidden}, {weight, true}, count, classes_, width_});
      score_(gpu, {count, classes_, width_, logits.moving(count * classes_),
                   d_logits.moving(count * classes_), hidden, weight, own(rows.targets),
                   own(rows.result),
                   is_backward_ ? std::optional(own(rows.d_result)) : std::nullopt, cap_});
      if (!is_backward_) continue;
      multiply(gpu, rows.d_hidden + first * width_,
               {{d_logits}, {weight}, count, width_, classes_});
      if (!has_weight_grad_) continue;
      multiply(gpu, gpu.out(2), {{d_logits, true}, {hidden}, classes_, width_, count, 1, d_weight});
      d_weight = gpu.out(2);
    }
  }

  int64_t tokens_, labelled_, width_, classes_;
  int addend_;
  bool is_backward_;
  bool has_weight_grad_;
  float cap_;
  DType logits_;
  Score score_;
};

}  // namespace

Routine log_prob_with(const Call& call, DType logits,
                      void (*score)(const Launcher&, const LogitChunk&)) {
  return {LogProb(call, logits, score), over_addend(call)};
}

namespace {

Prepared prepare_log_prob(const Call& call) {
  return log_prob_with(call, DType::f32, score_in_float32);
}

const Registration kLogProbKernel{op::log_prob, prepare_log_prob};
const Registration kLogProbGradKernel{op::log_prob_grad, prepare_log_prob};

}  // namespace

}  // namespace proa::gpu
