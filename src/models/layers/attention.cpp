// Multi-head and grouped-query attention, for self-attention and cross-attention.
#include <fmt/core.h>

#include "engine/ops/numeric.h"
#include "engine/ops/ops.h"
#include "models/layers/run_indexer.h"

namespace proa {
namespace {

class Attention {
 public:
  Attention(const AttentionSpec& spec, const Scope& scope)
      : spec_(spec),
        name_(scope.name("")),
        widths_{spec.heads * spec.head_size * (spec.gated ? 2 : 1), spec.groups * spec.head_size,
                spec.groups * spec.head_size},
        is_joined_(scope.spec().names.attention_inputs.size() == 1),
        norm_epsilon_(scope.spec().norm_epsilon) {
    const ModuleNames& names = scope.spec().names;
    const int64_t width = scope.spec().width;
    const bool has_keys = spec.keys_and_values != Sharing::takes;
    Shape outputs = is_joined_ ? Shape{widths_[0] + 2 * widths_[1]} : widths_;
    if (!has_keys || spec.keys_as_values) outputs.resize(has_keys ? 2 : 1);
    for (size_t i = 0; i < outputs.size(); ++i) {
      inputs_.push_back(scope.linear(names.attention_inputs[i], width, outputs[i],
                                     spec.input_bias && (i != 1 || spec.key_bias)));
      inputs_[i]->weight->outputs = {Outputs::Of::attention, is_joined_ ? widths_ : Shape(),
                                     spec.head_size};
    }
    if (spec.qk_norm != QkNorm::none) {
      const bool is_per_head = spec.qk_norm == QkNorm::per_head;
      query_norm_ = scope.norm(names.query_norm, spec.head_size * (is_per_head ? 1 : spec.heads));
      if (has_keys)
        key_norm_ = scope.norm(names.key_norm, spec.head_size * (is_per_head ? 1 : spec.groups));
    }
    output_ =
        scope.linear(names.attention_output, spec.heads * spec.head_size, width, spec.output_bias);
    if (spec.sinks) sinks_ = scope.matrix("sinks", {spec.heads});
    if (spec.indexer) indexer_.emplace(spec, (scope / "indexer").as_indexer());
    declare_heads(scope);
  }

  Tensor operator()(const Tensor& x, Forward& pass) const {
    const int64_t tokens = x.extent(0);
    Tensors parts;
    for (const Linear* input : inputs_) parts.push_back((*input)(x, pass.tokens.noise));
    if (is_joined_) parts = split(parts[0], 1, widths_);
    Tensors query{reshape(parts[0], {tokens, spec_.heads, -1})};
    if (spec_.gated) query = split(query[0], 2, {spec_.head_size, spec_.head_size});

    Tensor q = prepared(query[0], query_norm_, pass);
    if (const auto& temperature = spec_.temperature) {
      const Tensor periods = cast(quotient(pass.tokens.positions, temperature->period), DType::f32);
      q = q * reshape(1 + temperature->weight * log1p(periods), {-1, 1, 1});
    }
    const KeysAndValues kept = keys_and_values(parts, pass);
    const std::optional<Tensor> chosen = indexer_ ? (*indexer_)(x, pass) : std::nullopt;
    auto [mixed, log_sum] =
        chosen ? Attended{attend_to_chosen(q, kept, *chosen, spec_.scale, pass)}
               : pass.attend(name_, q, kept, {spec_.scale, spec_.window, spec_.soft_cap});
    if (sinks_ != nullptr)
      mixed = mixed * expand_dims(sigmoid(transpose(log_sum) - sinks_->value()), 2);
    if (spec_.gated) mixed = mixed * sigmoid(query[1]);
    mixed = pass.gated(heads_, mixed);
    const auto pooled = [&](const Tensor& all) {
      return all && pass.pools ? pass.tokens.pool(all) : all;
    };
    return (*output_)(pooled(reshape(mixed, {tokens, -1})), pooled(pass.tokens.noise));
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
      heads_->add_outputs(*inputs_[i], is_joined_ ? runs : std::vector{runs[i]});
    heads_->add_inputs(*output_, spec_.head_size);
    heads_->add_slices(sinks_);
  }

  KeysAndValues keys_and_values(const Tensors& parts, Forward& pass) const {
    const Shape shape{parts[0].extent(0), spec_.groups, spec_.head_size};
    const std::string shared_as = fmt::format("keys and values in a window of {}", spec_.window);
    if (spec_.keys_and_values == Sharing::takes) {
      const auto given = pass.passed_on.find(shared_as);
      // An estimate may leave out the layer that gives them.
      if (given == pass.passed_on.end()) return pass.keep(name_, zeros({DType::f32, shape}), {});
      const Tensors& all = given->second;
      return {{all[0], all[1]}, {all[2], all[3]}, all[4], all[5]};
    }
    const Tensor k = prepared(reshape(parts[1], shape), key_norm_, pass);
    const Tensor v = reshape(parts.back(), shape);
    KeysAndValues kept =
        pass.keep(name_, k, spec_.normalizes_values ? unit_rms(v, norm_epsilon_) : v, spec_.window);
    if (spec_.keys_and_values == Sharing::gives)
      pass.passed_on[shared_as] = {kept.keys.rows,     kept.keys.scales, kept.values.rows,
                                   kept.values.scales, kept.new_keys,    kept.new_values};
    return kept;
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
  bool is_joined_;
  double norm_epsilon_;
  std::vector<const Linear*> inputs_;
  Norm query_norm_, key_norm_;
  const Linear* output_ = nullptr;
  const Parameter* sinks_ = nullptr;
  Units* heads_ = nullptr;
  std::optional<RunIndexer> indexer_;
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
