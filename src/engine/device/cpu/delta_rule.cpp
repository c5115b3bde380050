// The CPU's gated delta rule, which goes token by token. That takes less arithmetic than chunks do,
// and the state's columns are independent, so a strip of them stays in L1 for all the tokens.
#include "engine/autodiff/delta_rule.h"

#include <array>
#include <cmath>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// A stronger decay counts as complete, because subnormal products are slow on many CPUs.
constexpr float kLeastLogDecay = -50;

// One head's vector for each token.
template <class T>
struct Rows {
  T* data;
  int64_t stride;

  T* operator[](int64_t token) const { return data + token * stride; }
  Rows<const float> view() const { return {data, stride}; }
};

// A matrix that follows the tokens. Each token multiplies it by a decay, reads it with its probes,
// and then adds an outer product for each term.
template <size_t Terms, size_t Probes>
struct Recurrence {
  int64_t rows, columns;
  const float* start;  // Null for zeros.
  bool is_transposed;  // `start` is stored by columns.
  std::array<Rows<const float>, Terms> lefts;
  std::array<Rows<const float>, Probes> probes;
  std::initializer_list<Rows<const float>> ruled;  // What the rule reads and writes, to be fetched.
  float* end = nullptr;                            // It gets the last matrix, unless it is null.
};

// The order of the tokens, and the decay of each.
struct Sweep {
  int64_t tokens, first, step;
  const float* decays;
};

// Follows `Vectors` vectors of columns. A token's update and the next one's probes share a pass.
template <int Vectors, class D, size_t Terms, size_t Probes, class Rule>
void follow_strip(D d, const Recurrence<Terms, Probes>& matrix, const Sweep& sweep, int64_t column,
                  float* strip, const Rule& rule) {
  using V = hn::Vec<D>;
  constexpr int64_t kStep = hn::MaxLanes(D());
  constexpr int64_t kWidth = Vectors * kStep;
  const int64_t rows = matrix.rows;
  for (int64_t row = 0; row < rows; ++row) {
    float* to = strip + row * kWidth;
    if (matrix.start == nullptr) {
      std::fill_n(to, kWidth, 0);
    } else if (matrix.is_transposed) {
      for (int64_t i = 0; i < kWidth; ++i) to[i] = matrix.start[(column + i) * rows + row];
    } else {
      std::copy_n(matrix.start + row * matrix.columns + column, kWidth, to);
    }
  }

  std::array<V, Terms> rights[Vectors];
  for (auto& each : rights) each.fill(hn::Zero(d));
  V decay = hn::Set(d, 1);
  const auto token_at = [&](int64_t turn) {
    return sweep.first + std::clamp<int64_t>(turn, 0, sweep.tokens - 1) * sweep.step;
  };
  for (int64_t turn = 0;; ++turn) {
    const int64_t token = token_at(turn);
    std::array<const float*, Terms> lefts;
    std::array<const float*, Probes> probes;
    HWY_UNROLL(2) for (size_t i = 0; i < Terms; ++i) lefts[i] = matrix.lefts[i][token_at(turn - 1)];
    HWY_UNROLL(2) for (size_t i = 0; i < Probes; ++i) probes[i] = matrix.probes[i][token];
    // The hardware does not foresee short runs that lie far apart.
    for (int64_t row = 0; row < rows; row += 16) {
      for (const auto& left : matrix.lefts) __builtin_prefetch(left[token] + row);
      for (const auto& probe : matrix.probes) __builtin_prefetch(probe[token_at(turn + 1)] + row);
    }
    for (const auto& each : matrix.ruled) {
      for (int64_t i = 0; i < kWidth; i += 16) __builtin_prefetch(each[token] + column + i);
    }
    std::array<V, Probes> found[Vectors];
    HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) {
      HWY_UNROLL(2) for (size_t i = 0; i < Probes; ++i) found[v][i] = hn::Zero(d);
    }
    HWY_UNROLL(2) for (int64_t row = 0; row < rows; ++row) {
      V values[Vectors];
      float* at = strip + row * kWidth;
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) values[v] = hn::Load(d, at + v * kStep) * decay;
      HWY_UNROLL(2) for (size_t i = 0; i < Terms; ++i) {
        const V left = hn::Set(d, lefts[i][row]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) values[v] = hn::MulAdd(left, rights[v][i], values[v]);
      }
      HWY_UNROLL(2) for (size_t i = 0; i < Probes; ++i) {
        const V probe = hn::Set(d, probes[i][row]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) found[v][i] = hn::MulAdd(probe, values[v], found[v][i]);
      }
      HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) hn::Store(values[v], d, at + v * kStep);
    }
    if (turn == sweep.tokens) break;
    decay = hn::Set(d, sweep.decays[token]);
    HWY_UNROLL(4) for (int v = 0; v < Vectors; ++v) {
      HWY_UNROLL(2) for (size_t i = 0; i < Probes; ++i) found[v][i] *= decay;
      rights[v] = rule(d, token, column + v * kStep, found[v]);
    }
  }
  for (int64_t row = 0; matrix.end != nullptr && row < rows; ++row)
    std::copy_n(strip + row * kWidth, kWidth, matrix.end + row * matrix.columns + column);
}

// rule(d, token, column, found) gets what the probes found in one vector of columns, and returns
// the right factors of the token's terms.
template <size_t Terms, size_t Probes, class Rule>
void follow(const Recurrence<Terms, Probes>& matrix, const Sweep& sweep, const Rule& rule) {
  constexpr int kVectors = 2;
  thread_local Workspace memory;
  float* strip = memory.reserve<float>(matrix.rows * kVectors * kLanes);
  int64_t column = 0;
  for (; column + kVectors * kLanes <= matrix.columns; column += kVectors * kLanes)
    follow_strip<kVectors>(Full(), matrix, sweep, column, strip, rule);
  for (; column < matrix.columns; ++column)
    follow_strip<1>(Single(), matrix, sweep, column, strip, rule);
}

float dot(const float* a, const float* b, int64_t count) {
  return sum_lanes(count,
                   [=](auto d, int64_t i) HWY_ATTR { return load(d, a + i) * load(d, b + i); });
}

struct Sizes {
  explicit Sizes(const Call& call)
      : tokens(call.inputs[0].shape[0]),
        heads(call.inputs[0].shape[1]),
        keys(call.inputs[0].shape[2]),
        values(call.inputs[2].shape[2]) {}

  int64_t tokens, heads, keys, values;
};

// One head's share of the operands of op::delta_rule, with which those of its backward op begin.
class Head : Sizes {
 public:
  Head(const Sizes& sizes, const Arguments& arguments, int64_t head)
      : Sizes(sizes),
        arguments_(arguments),
        head_(head),
        q_(in(0, keys)),
        k_(in(1, keys)),
        v_(in(2, values)),
        strength_(in(4, 1)),
        state_(in(6, keys * values).data) {
    thread_local Workspace memory;
    decays_ = memory.reserve<float>(5 * tokens + 1);
    overlaps_ = decays_ + tokens + 1;
    for (int64_t t = 0; t < tokens; ++t) {
      const float log_decay = *in(3, 1)[t];
      decays_[t] = starts_row(t) || log_decay < kLeastLogDecay ? 0 : std::exp(log_decay);
      overlaps_[t] = dot(q_[t], k_[t], keys);
    }
    decays_[tokens] = 1;
  }

  // With S as the decayed state before a token, that token writes u = strength (v - S^T k).
  void forward() const {
    const Rows results = out(0, values);
    const Rows writes = out(2, values);
    follow<1, 2>({keys,
                  values,
                  state_,
                  false,
                  {k_},
                  {k_, q_},
                  {v_, results.view(), writes.view()},
                  out(1, keys * values).data},
                 onwards(), [&](auto d, int64_t t, int64_t at, const auto& found) HWY_ATTR {
                   const auto u = (load(d, v_[t] + at) - found[0]) * hn::Set(d, *strength_[t]);
                   hn::StoreU(u, d, writes[t] + at);
                   hn::StoreU(hn::MulAdd(hn::Set(d, overlaps_[t]), u, found[1]), d,
                              results[t] + at);
                   return std::array{u};
                 });
  }

  // No state is stored. Given u, the state is a plain sum that can be followed again, and so is its
  // cotangent given d u. Both are followed transposed, so that each sum runs down a column.
  void backward(bool has_d_end) const {
    const Rows u = in(7, values);
    const Rows d_result = in(8, values);
    const float* d_end = has_d_end ? in(9, keys * values).data : nullptr;
    const Rows d_q = out(0, keys);
    const Rows d_k = out(1, keys);
    const Rows d_v = out(2, values);
    const Rows d_u = d_v.view();  // It is scaled to d v at the end.
    float* d_start = out(5, keys * values).data;

    follow<2, 1>({keys, values, d_end, false, {q_, k_}, {k_}, {d_result, d_u}, d_start},
                 backwards(), [&](auto d, int64_t t, int64_t at, const auto& found) HWY_ATTR {
                   const auto given = load(d, d_result[t] + at);
                   const auto d_write = hn::MulAdd(hn::Set(d, overlaps_[t]), given, found[0]);
                   hn::StoreU(d_write, d, d_v[t] + at);
                   return std::array{given, d_write * hn::Set(d, -*strength_[t])};
                 });
    scale(d_start, keys * values, decays_[0]);

    float* d_overlaps = overlaps_ + tokens;
    float* d_strengths = d_overlaps + tokens;
    float* rises = d_strengths + tokens;  // From a token's d log_decay to that of the next.
    for (int64_t t = 0; t < tokens; ++t) {
      d_overlaps[t] = dot(u[t], d_result[t], values);
      d_strengths[t] = dot(d_u[t], v_[t], values);
      rises[t] = 0;
    }
    follow<1, 2>(
        {values, keys, state_, true, {u}, {d_result, d_u}, {q_, k_, d_q.view(), d_k.view()}},
        onwards(), [&](auto d, int64_t t, int64_t at, const auto& found) HWY_ATTR {
          const auto q = load(d, q_[t] + at);
          const auto k = load(d, k_[t] + at);
          const auto d_overlap = hn::Set(d, d_overlaps[t]);
          const auto recalled = found[1] * hn::Set(d, *strength_[t]);
          hn::StoreU(hn::MulAdd(d_overlap, k, found[0]), d, d_q[t] + at);
          hn::StoreU(d_overlap * q - recalled, d, d_k[t] + at);
          d_strengths[t] -= hn::GetLane(hn::SumOfLanes(d, k * found[1]));
          rises[t] += hn::GetLane(hn::SumOfLanes(d, k * recalled - q * found[0]));
          return std::array{k};
        });
    follow<2, 1>({values, keys, d_end, true, {d_result, d_u}, {u}, {q_, k_, d_k.view()}},
                 backwards(), [&](auto d, int64_t t, int64_t at, const auto& found) HWY_ATTR {
                   const auto k = load(d, k_[t] + at);
                   hn::StoreU(load(d, d_k[t] + at) + found[0], d, d_k[t] + at);
                   rises[t] += hn::GetLane(hn::SumOfLanes(d, k * found[0]));
                   return std::array{load(d, q_[t] + at), k * hn::Set(d, -*strength_[t])};
                 });

    // d log_decay is the inner product of the state with its cotangent. Every term of a rise has a
    // decay as a factor, so the sum stays accurate where the decay is strong.
    double d_log_decay = dot(d_start, state_, keys * values);
    for (int64_t t = 0; t < tokens; d_log_decay += rises[t++]) {
      if (decays_[t] == 0) d_log_decay = 0;
      *out(3, 1)[t] = static_cast<float>(d_log_decay);
      *out(4, 1)[t] = d_strengths[t];
      scale(d_v[t], values, *strength_[t]);
    }
  }

 private:
  Rows<const float> in(size_t index, int64_t size) const {
    return {arguments_.in<float>(index) + head_ * size, heads * size};
  }
  Rows<float> out(size_t index, int64_t size) const {
    return {arguments_.out<float>(index) + head_ * size, heads * size};
  }
  bool starts_row(int64_t token) const { return arguments_.in<int32_t>(5)[token] <= 0; }

  Sweep onwards() const { return {tokens, 0, 1, decays_}; }
  // A cotangent reaches a token through the next one's decay.
  Sweep backwards() const { return {tokens, tokens - 1, -1, decays_ + 1}; }

  static void scale(float* x, int64_t count, float factor) {
    for_lanes(count, [=](auto d, int64_t i)
                         HWY_ATTR { hn::StoreU(load(d, x + i) * hn::Set(d, factor), d, x + i); });
  }

  const Arguments& arguments_;
  int64_t head_;
  Rows<const float> q_, k_, v_, strength_;
  const float* state_;
  float* decays_;
  float* overlaps_;  // q . k, for each token.
};

}  // namespace

Prepared prepare_delta_rule(const Call& call) {
  const auto run = [sizes = Sizes(call), is_forward = &call.op == &op::delta_rule,
                    has_d_end = call.inputs.size() > 9](const Arguments& arguments) {
    parallel_for(sizes.heads, [&](int64_t index) {
      const Head head(sizes, arguments, index);
      is_forward ? head.forward() : head.backward(has_d_end);
    });
  };
  if (&call.op == &op::delta_rule) return Kernel{run, {{6, 1}}};
  return Kernel{run};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(delta_rule)

const Registration kDeltaRuleKernel{op::delta_rule, delta_rule};
const Registration kDeltaRuleGradKernel{op::delta_rule_grad, delta_rule};

}  // namespace proa::cpu_kernels
#endif
