// Dropless experts: each token is repeated for each of its experts, the copies are sorted by
// expert, and each projection is one grouped product.
#include "models/layers/router.h"
#include "ops/ops.h"

namespace proa {
namespace {

class Experts {
 public:
  Experts(const ExpertsSpec& spec, const Scope& mlp) : spec_(spec), router_(spec.router, mlp) {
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
    if (spec.shared_width > 0) {
      shared_ =
          build_mlp({spec.shared_width, spec.expert.gating}, mlp / mlp.spec().names.shared_expert);
    }
    if (spec.shared_gate) shared_gate_ = mlp.linear("shared_expert_gate", width, 1);
  }

  Tensor operator()(const Tensor& x, Forward& pass) const {
    if (!shared_) return routed(x, pass);
    Tensor shared = shared_(x, pass);
    if (shared_gate_ != nullptr) shared = shared * sigmoid((*shared_gate_)(x, pass.tokens.noise));
    return shared + routed(x, pass);
  }

 private:
  // In chunks, fewer copies exist at a time, provided that the backward pass recomputes them.
  Tensor routed(const Tensor& x, Forward& pass) const {
    const Routing routing = router_(x, pass);
    const int64_t tokens = x.extent(0);
    const int64_t chunks = std::min(pass.tokens.expert_chunks, tokens);
    if (chunks == 1) return mix(x, routing);
    Shape sizes;
    for (int64_t i = 0; i < chunks; ++i) sizes.push_back((tokens + i) / chunks);
    Tensors parts = split(x, 0, sizes);
    const Tensors experts = split(routing.experts, 0, sizes);
    const Tensors weights = split(routing.weights, 0, sizes);
    for (int64_t i = 0; i < chunks; ++i) parts[i] = mix(parts[i], {experts[i], weights[i]});
    return concat(parts, 0);
  }

  Tensor mix(const Tensor& x, const Routing& routing) const {
    const Tensor experts = reshape(routing.experts, {-1});
    const auto [order, offsets] = group_rows(experts, spec_.router.experts);
    const ExpertRows rows{offsets, gather(experts, order)};
    const Tensor tokens = quotient(order, spec_.router.active);
    const Tensor weights = gather(reshape(routing.weights, {-1, 1}), order);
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
  Sublayer shared_;
  const Linear* shared_gate_ = nullptr;
};

}  // namespace

Sublayer build(const ExpertsSpec& spec, const Scope& layer) {
  return Experts(spec, layer / "mlp");
}

}  // namespace proa
