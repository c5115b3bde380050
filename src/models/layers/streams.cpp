#include "models/layers/streams.h"

#include <numeric>

#include "engine/ops/ops.h"

namespace proa {
namespace {

// Makes each [from, to] matrix of [from, to, tokens] nearly doubly stochastic. With the tokens
// last, every step runs over whole vectors.
Tensor sinkhorn(const Tensor& logits, const StreamsSpec& spec) {
  Tensor matrix = softmax(logits, 1) + spec.epsilon;
  for (int64_t step = 0; step < 2 * spec.rounds - 1; ++step) {
    matrix = matrix / expand_dims(sum(matrix, {step % 2}) + spec.epsilon, step % 2);
  }
  return matrix;
}

// Each stream gets a share of the output, from 0 to 2.
Tensor spread_over_streams(const Tensor& output, const Tensor& logits) {
  return expand_dims(2 * sigmoid(logits), 2) * expand_dims(output, 1);
}

// DeepSeek-V4's manifold-constrained kind (mHC), which also mixes the streams.
class MixingConnection final : public HyperConnection {
 public:
  MixingConnection(const Scope& scope, bool writes)
      : spec_(*scope.spec().streams),
        norm_epsilon_(scope.spec().norm_epsilon),
        parts_(writes ? Shape{spec_.count, spec_.count, spec_.count * spec_.count}
                      : Shape{spec_.count}) {
    const std::string prefix = writes ? "" : "hc_";
    const int64_t logits = std::reduce(parts_.begin(), parts_.end());
    weight_ = scope.matrix(prefix + "fn", {logits, spec_.count * scope.spec().width});
    bias_ = scope.parameter(prefix + "base", {logits});
    scales_ = scope.parameter(prefix + "scale", {std::ssize(parts_)}, {.amount = 1});
  }

  Reading read(const Tensor& streams, const Tensor& /*noise*/) const override {
    std::vector<int32_t> kinds;
    for (int32_t kind = 0; kind < parts_.size(); ++kind)
      kinds.insert(kinds.end(), parts_[kind], kind);
    const Tensor scales =
        gather(cast(scales_->value(), DType::f32), tensor(kinds, {std::ssize(kinds)}));
    const Tensor flat = unit_rms(reshape(streams, {streams.extent(0), -1}), norm_epsilon_);
    const Tensor logits = exact_linear(flat, weight_->value()) * scales + bias_->value();
    const Tensors parts = split(logits, 1, {spec_.count, logits.extent(1) - spec_.count});
    return {sum(streams * expand_dims(sigmoid(parts[0]) + spec_.epsilon, 2), {1}), parts[1]};
  }

  Tensor write(const Tensor& streams, const Reading& reading, const Tensor& output) const override {
    const int64_t count = spec_.count;
    const Tensors logits = split(reading.logits, 1, {count, count * count});
    const Tensor mixing = sinkhorn(reshape(transpose(logits[1]), {count, count, -1}), spec_);
    const Tensors shares = split(permute(mixing, {2, 1, 0}), 2, Shape(count, 1));
    const Tensors each = split(streams, 1, Shape(count, 1));
    Tensor result = spread_over_streams(output, logits[0]);
    for (int64_t from = 0; from < count; ++from) result = result + shares[from] * each[from];
    return result;
  }

 private:
  StreamsSpec spec_;
  double norm_epsilon_;
  Shape parts_;  // How many logits there are of each kind.
  const Parameter* weight_;
  const Parameter* bias_;
  const Parameter* scales_;
};

// Qwen4's gated residual, which reads each channel of each stream through a gate of its own.
class GatedConnection final : public HyperConnection {
 public:
  GatedConnection(const Scope& scope, bool writes) {
    const StreamsSpec& spec = *scope.spec().streams;
    const int64_t all = spec.count * scope.spec().width;
    norm_ = scope.norm("hc_norm", all);
    down_ = scope.linear("input_mix_weight_down", all, spec.gate_rank);
    up_ = scope.linear("input_mix_weight_up", spec.gate_rank, all);
    if (writes) shares_ = scope.linear("block_inject_weight", all, spec.count);
  }

  Reading read(const Tensor& streams, const Tensor& noise) const override {
    const int64_t count = streams.extent(1);
    const Tensor normed = norm_by_stream(norm_, streams);
    const Tensor flat = reshape(normed, {streams.extent(0), -1});
    const Tensor hidden = activate(Activation::silu, (*down_)(flat, noise) / count);
    const Tensor gates = reshape(sigmoid((*up_)(hidden, noise)), streams.shape());
    return {mean(gates * normed, {1}),
            shares_ != nullptr ? (*shares_)(flat, noise) / count : Tensor()};
  }

  Tensor write(const Tensor& streams, const Reading& reading, const Tensor& output) const override {
    return streams + spread_over_streams(output, reading.logits);
  }

 private:
  Norm norm_;
  const Linear* down_;
  const Linear* up_;
  const Linear* shares_ = nullptr;
};

}  // namespace

std::shared_ptr<const HyperConnection> HyperConnection::declare(const Scope& scope, bool writes) {
  if (scope.spec().streams->gate_rank > 0) return std::make_shared<GatedConnection>(scope, writes);
  return std::make_shared<MixingConnection>(scope, writes);
}

Tensor norm_by_stream(const Norm& norm, const Tensor& streams) {
  return unit_rms(streams, norm.epsilon) *
         reshape(norm.scale->as_float() + norm.offset, {streams.extent(1), -1});
}

}  // namespace proa
