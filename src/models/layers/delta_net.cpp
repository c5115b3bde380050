// Gated DeltaNet, the linear attention of Qwen3-Next and its successors.
#include <cmath>

#include "engine/autodiff/delta_rule.h"
#include "engine/ops/ops.h"
#include "models/layers/short_convolution.h"

namespace proa {
namespace {

class DeltaNet {
 public:
  DeltaNet(const DeltaNetSpec& spec, const Scope& scope)
      : spec_(spec),
        name_(scope.name("")),
        keys_(spec.key_heads * spec.key_size),
        values_(spec.value_heads * spec.value_size),
        inputs_(declare_inputs(scope)),
        filters_(scope.matrix("conv1d.weight", {2 * keys_ + values_, 1, spec.kernel})),
        step_bias_(scope.parameter("dt_bias", {spec.value_heads}, {.amount = 1})),
        log_speed_(scope.parameter("A_log", {spec.value_heads}, {Initial::Law::uniform, 2.75})),
        norm_(scope.norm("norm", spec.value_size, NormKind::rms)),
        output_(scope.linear("out_proj", values_, scope.spec().width)) {}

  Tensor operator()(const Tensor& x, Forward& pass) const {
    const int64_t tokens = x.extent(0);
    const auto [vectors, gate, strength, step] = project(x, pass);
    const Tensors qkv = split(activate(spec_.activation, convolve_tokens(vectors, *filters_, pass)),
                              1, {keys_, keys_, values_});
    const Tensor speed = exp(cast(log_speed_->value(), x.dtype()));
    const Tensor mixed = recur({.q = unit_heads(qkv[0], 1 / std::sqrt(spec_.key_size)),
                                .k = unit_heads(qkv[1], 1),
                                .v = reshape(qkv[2], {tokens, spec_.value_heads, -1}),
                                .log_decay = -speed * softplus(step + step_bias_->value()),
                                .strength = sigmoid(strength)},
                               pass);
    const Tensor gated = reshape(norm_(mixed), {tokens, -1}) *
                         (spec_.sigmoid_gate ? sigmoid(gate) : activate(Activation::silu, gate));
    return (*output_)(gated, pass.tokens.noise);
  }

 private:
  struct Inputs {
    Tensor vectors;  // The queries, keys and values.
    Tensor gate, strength, step;
  };

  std::vector<const Linear*> declare_inputs(const Scope& scope) const {
    const int64_t width = scope.spec().width;
    if (spec_.joins_inputs) {
      return {scope.linear("in_proj_qkvz", width, 2 * keys_ + 2 * values_),
              scope.linear("in_proj_ba", width, 2 * spec_.value_heads)};
    }
    const Linear* vectors = scope.linear("in_proj_qkv", width, 2 * keys_ + values_);
    vectors->weight->outputs = {Outputs::Of::other, {keys_, keys_, values_}};
    return {vectors, scope.linear("in_proj_z", width, values_),
            scope.linear("in_proj_b", width, spec_.value_heads),
            scope.linear("in_proj_a", width, spec_.value_heads)};
  }

  Inputs project(const Tensor& x, const Forward& pass) const {
    Tensors all;
    for (const Linear* layer : inputs_) all.push_back((*layer)(x, pass.tokens.noise));
    if (!spec_.joins_inputs) return {all[0], all[1], all[2], all[3]};
    const Tensors qkvz = parts_of(all[0], {keys_, keys_, values_, values_});
    const Tensors rates = parts_of(all[1], {spec_.value_heads, spec_.value_heads});
    return {concat({qkvz[0], qkvz[1], qkvz[2]}, 1), qkvz[3], rates[0], rates[1]};
  }

  // A joined projection holds, for each key head in turn, its share of every part.
  Tensors parts_of(const Tensor& joined, Shape widths) const {
    for (int64_t& width : widths) width /= spec_.key_heads;
    Tensors parts = split(reshape(joined, {joined.extent(0), spec_.key_heads, -1}), 2, widths);
    for (Tensor& part : parts) part = reshape(part, {joined.extent(0), -1});
    return parts;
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
  std::vector<const Linear*> inputs_;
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
