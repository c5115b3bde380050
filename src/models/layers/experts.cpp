// Dropless experts: each token is repeated for each of its experts, the copies are sorted by
// expert, and each projection is one grouped product.
#include "engine/ops/ops.h"
#include "models/layers/router.h"
#include "models/vision/spec.h"

namespace proa {
namespace {

// A router and its experts.
class Pool {
 public:
  Pool(const ExpertsSpec& spec, const Scope& mlp, Parameter* biases = nullptr, int64_t row = 0)
      : spec_(spec), router_(spec.router, mlp, biases, row) {
    const int64_t width = mlp.spec().width;
    const auto stack = [&](std::string_view name, int64_t inputs, int64_t outputs,
                           std::vector<std::string> parts) {
      Linear* layer = (mlp / "experts")
                          .stack(name, spec.router.experts, inputs, outputs, spec.expert.bias,
                                 spec.interleaved);
      if (!spec.interleaved) layer->weight->parts = std::move(parts);
      return layer;
    };
    gate_up_ = stack("gate_up_proj", width, 2 * spec.expert.width, {"gate_proj", "up_proj"});
    if (!spec.interleaved) {
      gate_up_->weight->outputs = {Outputs::Of::mlp, {spec.expert.width, spec.expert.width}};
    }
    down_ = stack("down_proj", spec.expert.width, width, {"down_proj"});
    for (const Linear* layer : {gate_up_, down_}) {
      router_.experts().add_slices(layer->weight);
      router_.experts().add_slices(layer->bias);
    }
  }

  Tensor operator()(const Tensor& x, Forward& pass, const Tensor& is_own = {}) const {
    return run(x, router_(x, pass, is_own), pass);
  }

  const Router& router() const { return router_; }

  // In chunks, fewer copies exist at a time, provided that the backward pass recomputes them.
  Tensor run(const Tensor& x, const Routing& routing, const Forward& pass) const {
    const int64_t tokens = x.extent(0);
    const int64_t chunks = std::min(pass.tokens.expert_chunks, tokens);
    if (chunks == 1) return mix(x, routing, pass.tokens.noise);
    Shape sizes;
    for (int64_t i = 0; i < chunks; ++i) sizes.push_back((tokens + i) / chunks);
    Tensors parts = split(x, 0, sizes);
    const Tensors experts = split(routing.experts, 0, sizes);
    const Tensors weights = split(routing.weights, 0, sizes);
    const Tensors noise = pass.tokens.noise ? split(pass.tokens.noise, 0, sizes) : Tensors(chunks);
    for (int64_t i = 0; i < chunks; ++i)
      parts[i] = mix(parts[i], {experts[i], weights[i]}, noise[i]);
    return concat(parts, 0);
  }

 private:
  Tensor mix(const Tensor& x, const Routing& routing, const Tensor& noise) const {
    const int64_t count = spec_.router.experts;
    const bool has_others = spec_.image_width > 0;
    const Tensor experts = reshape(routing.experts, {-1});
    const auto [order, offsets] = group_rows(experts, count + (has_others ? 1 : 0));
    const Tensor sorted = gather(experts, order);
    const Tensor tokens = quotient(order, spec_.router.active);
    const Tensor weights = gather(reshape(routing.weights, {-1, 1}), order);
    if (!has_others) return mix(x, tokens, weights, {offsets, sorted, tokens, x.extent(0), noise});
    // Another pool's copies sort last, where the products skip them. They belong to a spare token,
    // which takes whatever is left in their rows, forward and backward.
    const int64_t spare = x.extent(0);
    return slice(mix(concat({x, zeros({x.dtype(), {1, x.extent(1)}})}, 0),
                     where(less(sorted, count), tokens, spare), weights,
                     {slice(offsets, 0, 0, count + 1), sorted, tokens, spare, noise}),
                 0, 0, spare);
  }

  // Each copy has a token and a weight.
  Tensor mix(const Tensor& x, const Tensor& tokens, const Tensor& weights,
             const ExpertRows& rows) const {
    const Tensor hidden = gated((*gate_up_)(gather(x, tokens), rows));
    // Weighing first spares the backward pass the wide results, but would leave out a bias.
    const Tensor results = down_->bias == nullptr ? (*down_)(hidden * weights, rows)
                                                  : (*down_)(hidden, rows) * weights;
    return scatter_add(results, tokens, x.extent(0));
  }

  Tensor gated(Tensor both) const {
    const int64_t width = spec_.expert.width;
    if (spec_.interleaved) both = reshape(transpose(reshape(both, {-1, width, 2})), both.shape());
    const Tensors halves = split(both, 1, {width, width});
    return spec_.expert.gating(halves[0], halves[1]);
  }

  ExpertsSpec spec_;
  Router router_;
  const Linear* gate_up_ = nullptr;
  const Linear* down_ = nullptr;
};

Sublayer build_pools_by_kind(const ExpertsSpec& spec, const Scope& mlp) {
  Parameter* biases =
      (mlp / mlp.spec().names.router_statics).parameter(kRouterBias, {2, spec.router.experts});
  biases->role = Role::balancing;
  ExpertsSpec narrow = spec;
  narrow.expert.width = spec.image_width;
  return [text = Pool(spec, mlp / "text_moe", biases, 0),
          images = Pool(narrow, mlp / "vision_moe", biases, 1),
          ids = mlp.spec().vision->tokens](const Tensor& x, Forward& pass) {
    const Tensor matches = equal(expand_dims(pass.tokens.ids, 1), tensor(ids, {std::ssize(ids)}));
    const Tensor count = expand_dims(sum(cast(matches, DType::f32), {1}), 1);
    const Tensor from_text = text(x, pass, equal(count, 0));
    return from_text + images(x, pass, less(0, count));
  };
}

// The router reads the residual itself.
Sublayer build_with_own_norms(const ExpertsSpec& spec, const Scope& layer) {
  const auto norm = [&](std::string_view name) { return layer.norm(name, layer.spec().width); };
  const Sublayer shared = build_mlp({spec.shared_width, spec.expert.gating}, layer / "mlp");
  const Pool routed(spec, layer);
  const Norm before_shared = norm("pre_feedforward_layernorm");
  const Norm after_shared = norm("post_feedforward_layernorm_1");
  const Norm before_routed = norm("pre_feedforward_layernorm_2");
  const Norm after_routed = norm("post_feedforward_layernorm_2");
  return [=](const Tensor& x, Forward& pass) {
    const Tensor y = after_shared(shared(before_shared(x), pass));
    return y + after_routed(routed.run(before_routed(x), routed.router()(x, pass), pass));
  };
}

}  // namespace

Sublayer build(const ExpertsSpec& spec, const Scope& layer) {
  if (spec.own_norms) return build_with_own_norms(spec, layer);
  const Scope mlp = layer / layer.spec().names.mlp;
  Sublayer routed = spec.image_width > 0 ? build_pools_by_kind(spec, mlp) : Pool(spec, mlp);
  if (spec.shared_width == 0) return routed;
  const Sublayer shared =
      build_mlp({spec.shared_width, spec.expert.gating}, mlp / mlp.spec().names.shared_expert);
  const Linear* gate =
      spec.shared_gate ? mlp.linear("shared_expert_gate", mlp.spec().width, 1) : nullptr;
  return [=](const Tensor& x, Forward& pass) {
    Tensor y = shared(x, pass);
    if (gate != nullptr) y = y * sigmoid((*gate)(x, pass.tokens.noise));
    return y + routed(x, pass);
  };
}

}  // namespace proa
