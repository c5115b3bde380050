// Multi-head and grouped-query attention, for self-attention and cross-attention.
#include "engine/ops/ops.h"
#include "models/layers/forward.h"

namespace proa {
namespace {

class Attention {
 public:
  Attention(const AttentionSpec& spec, const Scope& scope)
      : spec_(spec),
        name_(scope.name("")),
        widths_{spec.heads * spec.head_size * (spec.gated ? 2 : 1), spec.groups * spec.head_size,
                spec.groups * spec.head_size} {
    const ModuleNames& names = scope.spec().names;
    const int64_t width = scope.spec().width;
    const Shape outputs =
        names.attention_inputs.size() == 1 ? Shape{widths_[0] + 2 * widths_[1]} : widths_;
    for (size_t i = 0; i < outputs.size(); ++i) {
      inputs_.push_back(scope.linear(names.attention_inputs[i], width, outputs[i],
                                     spec.input_bias && (i != 1 || spec.key_bias)));
      inputs_[i]->weight->outputs = {Outputs::Of::attention,
                                     outputs.size() == 1 ? widths_ : Shape(), spec.head_size};
    }
    if (spec.qk_norm != QkNorm::none) {
      const bool is_per_head = spec.qk_norm == QkNorm::per_head;
      query_norm_ = scope.norm("q_norm", spec.head_size * (is_per_head ? 1 : spec.heads));
      key_norm_ = scope.norm("k_norm", spec.head_size * (is_per_head ? 1 : spec.groups));
    }
    output_ =
        scope.linear(names.attention_output, spec.heads * spec.head_size, width, spec.output_bias);
    if (spec.sinks) sinks_ = scope.matrix("sinks", {spec.heads});
    declare_heads(scope);
  }

  Tensor operator()(const Tensor& x, Forward& pass) const {
    const int64_t tokens = x.extent(0);
    Tensors parts;
    for (const Linear* input : inputs_) parts.push_back((*input)(x, pass.tokens.noise));
    if (parts.size() == 1) parts = split(parts[0], 1, widths_);
    Tensors query{reshape(parts[0], {tokens, spec_.heads, -1})};
    if (spec_.gated) query = split(query[0], 2, {spec_.head_size, spec_.head_size});

    const Tensor q = prepared(query[0], query_norm_, pass);
    const Tensor k = prepared(reshape(parts[1], {tokens, spec_.groups, -1}), key_norm_, pass);
    const Tensor v = reshape(parts[2], k.shape());
    auto [mixed, log_sum] = pass.attend(name_, q, k, v, spec_.scale, spec_.window);
    if (sinks_ != nullptr)
      mixed = mixed * expand_dims(sigmoid(transpose(log_sum) - sinks_->value()), 2);
    if (spec_.gated) mixed = mixed * sigmoid(query[1]);
    mixed = pass.gated(heads_, mixed);
    const auto kept = [&](const Tensor& all) {
      return all && pass.pools ? pass.tokens.pool(all) : all;
    };
    return (*output_)(kept(reshape(mixed, {tokens, -1})), kept(pass.tokens.noise));
  }

  Tensor over_encoder(const Tensor& x, const Forward& pass) const {
    const Tensor& noise = pass.tokens.noise;
    const auto heads = [&](int part, const Tensor& input, const Tensor& keys) {
      if (!input) return Tensor();
      return reshape((*inputs_[part])(input, keys), {input.extent(0), -1, spec_.head_size});
    };
    const Tensor& states = pass.encoder_states;
    const Tensor mixed =
        pass.attend_to_encoder(name_, heads(0, x, noise), heads(1, states, pass.encoder_noise),
                               heads(2, states, pass.encoder_noise), spec_.scale);
    return (*output_)(reshape(mixed, {x.extent(0), -1}), noise);
  }

 private:
  void declare_heads(const Scope& scope) {
    heads_ = scope.units(Units::Kind::heads, spec_.heads, spec_.groups);
    const Units::Run shared{spec_.head_size, true};
    const std::vector<Units::Run> runs{{widths_[0] / spec_.heads}, shared, shared};
    for (size_t i = 0; i < inputs_.size(); ++i)
      heads_->add_outputs(*inputs_[i], inputs_.size() == 1 ? runs : std::vector{runs[i]});
    heads_->add_inputs(*output_, spec_.head_size);
    heads_->add_slices(sinks_);
  }

  Tensor prepared(Tensor heads, const Norm& norm, Forward& pass) const {
    if (norm.scale != nullptr) {
      heads = reshape(norm(reshape(heads, {-1, norm.scale->shape[0]})), heads.shape());
    }
    return spec_.rotary ? spec_.rotary->apply(heads, pass.angles(*spec_.rotary)) : heads;
  }

  AttentionSpec spec_;
  std::string name_;
  Shape widths_;  // Of the queries, keys and values.
  std::vector<const Linear*> inputs_;
  Norm query_norm_, key_norm_;
  const Linear* output_ = nullptr;
  const Parameter* sinks_ = nullptr;
  Units* heads_ = nullptr;
};

}  // namespace

Sublayer build_cross_attention(const AttentionSpec& spec, const Scope& layer) {
  return std::bind_front(&Attention::over_encoder,
                         Attention(spec, layer / layer.spec().names.cross_attention));
}

Sublayer build(const AttentionSpec& spec, const Scope& layer) {
  return Attention(spec, layer / layer.spec().names.attention);
}

}  // namespace proa
