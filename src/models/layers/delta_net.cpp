// Gated DeltaNet, the linear attention of Qwen3-Next.
#include <cmath>

#include "engine/autodiff/delta_rule.h"
#include "engine/ops/causal_convolution.h"
#include "engine/ops/ops.h"
#include "models/layers/forward.h"

namespace proa {
namespace {

class DeltaNet {
 public:
  DeltaNet(const DeltaNetSpec& spec, const Scope& scope)
      : spec_(spec),
        name_(scope.name("")),
        keys_(spec.key_heads * spec.key_size),
        values_(spec.value_heads * spec.value_size),
        vectors_(scope.linear("in_proj_qkvz", scope.spec().width, 2 * keys_ + 2 * values_)),
        rates_(scope.linear("in_proj_ba", scope.spec().width, 2 * spec.value_heads)),
        filters_(scope.matrix("conv1d.weight", {2 * keys_ + values_, 1, spec.kernel})),
        step_bias_(scope.parameter("dt_bias", {spec.value_heads}, {.amount = 1})),
        log_speed_(scope.parameter("A_log", {spec.value_heads}, {Initial::Law::uniform, 2.75})),
        norm_(scope.norm("norm", spec.value_size, NormKind::rms)),
        output_(scope.linear("out_proj", values_, scope.spec().width)) {}

  Tensor operator()(const Tensor& x, Forward& pass) const {
    const int64_t tokens = x.extent(0);
    const Tensors qkvz = project(*vectors_, x, {keys_, keys_, values_, values_}, pass);
    const Tensors rates = project(*rates_, x, {spec_.value_heads, spec_.value_heads}, pass);
    const Tensors qkv =
        split(convolve(concat({qkvz[0], qkvz[1], qkvz[2]}, 1), pass), 1, {keys_, keys_, values_});
    const Tensor speed = exp(cast(log_speed_->value(), x.dtype()));
    const Tensor mixed = recur({.q = unit_heads(qkv[0], 1 / std::sqrt(spec_.key_size)),
                                .k = unit_heads(qkv[1], 1),
                                .v = reshape(qkv[2], {tokens, spec_.value_heads, -1}),
                                .log_decay = -speed * softplus(rates[1] + step_bias_->value()),
                                .strength = sigmoid(rates[0])},
                               pass);
    const Tensor gated = reshape(norm_(mixed), {tokens, -1}) * activate(Activation::silu, qkvz[3]);
    return (*output_)(gated, pass.tokens.noise);
  }

 private:
  // A projection holds, for each key head in turn, its share of every part.
  Tensors project(const Linear& layer, const Tensor& x, Shape widths, const Forward& pass) const {
    for (int64_t& width : widths) width /= spec_.key_heads;
    Tensors parts =
        split(reshape(layer(x, pass.tokens.noise), {x.extent(0), spec_.key_heads, -1}), 2, widths);
    for (Tensor& part : parts) part = reshape(part, {x.extent(0), -1});
    return parts;
  }

  // A depthwise causal convolution, over the last few tokens of the same row.
  Tensor convolve(const Tensor& x, Forward& pass) const {
    const Tensor rows =
        pass.cache == nullptr ? x : pass.with_last(spec_.kernel - 1, name_ + "inputs", x);
    const Tensor mixed =
        causal_convolution(reshape(rows, {pass.batch_slots(), -1, x.extent(1)}),
                           transpose(reshape(filters_->value(), {-1, spec_.kernel})),
                           reshape(pass.tokens.positions, {pass.batch_slots(), -1}));
    return activate(spec_.activation, reshape(mixed, x.shape()));
  }

  // Gives each key head this length, and repeats it for its value heads.
  Tensor unit_heads(const Tensor& x, double length) const {
    const int64_t size = spec_.key_size;
    const Tensor heads = rms_norm(reshape(x, {-1, 1, size}),
                                  full({x.dtype(), {size}}, length / std::sqrt(size)), 1e-6 / size);
    const Shape repeated{heads.extent(0), spec_.value_heads / spec_.key_heads, size};
    return reshape(broadcast_to(heads, repeated), {x.extent(0), spec_.value_heads, size});
  }

  Tensor recur(DeltaRuleInputs inputs, Forward& pass) const {
    const Shape shape{spec_.value_heads, spec_.key_size, spec_.value_size};
    if (pass.cache == nullptr) {
      inputs.positions = pass.tokens.positions;
      inputs.state = zeros({inputs.q.dtype(), shape});
      return gated_delta_rule(inputs).values;
    }
    // Each batch slot's heads count as further heads. Padding must leave the state as it is.
    const int64_t batch_slots = pass.batch_slots();
    const int64_t length = pass.slot_length();
    const Tensor is_token =
        reshape(less(iota(length), expand_dims(pass.cache->batch_slots().counts, 1)), {-1, 1});
    inputs.log_decay = where(is_token, inputs.log_decay, 0);
    inputs.strength = where(is_token, inputs.strength, 0);
    for (Tensor* x : {&inputs.q, &inputs.k, &inputs.v, &inputs.log_decay, &inputs.strength}) {
      Shape folded = x->shape();
      folded[0] = length;
      folded[1] *= batch_slots;
      *x = reshape(permute(reshape(*x, {batch_slots, length, shape[0], -1}), {1, 2, 0, 3}), folded);
    }
    inputs.positions = iota(length) + 1;
    inputs.state = reshape(permute(pass.cache->read_state(name_ + "state", shape), {1, 0, 2, 3}),
                           {-1, shape[1], shape[2]});
    const auto [values, state] = gated_delta_rule(inputs);
    pass.cache->write_state(
        name_ + "state",
        permute(reshape(state, {-1, batch_slots, shape[1], shape[2]}), {1, 0, 2, 3}));
    return reshape(permute(reshape(values, {length, -1, batch_slots, shape[2]}), {2, 0, 1, 3}),
                   {-1, shape[0], shape[2]});
  }

  DeltaNetSpec spec_;
  std::string name_;
  int64_t keys_, values_;  // The channels of all heads.
  const Linear* vectors_;
  const Linear* rates_;
  const Parameter* filters_;
  const Parameter* step_bias_;
  const Parameter* log_speed_;
  Norm norm_;
  const Linear* output_;
};

}  // namespace

Sublayer build(const DeltaNetSpec& spec, const Scope& layer) {
  return DeltaNet(spec, layer / "linear_attn");
}

}  // namespace proa
