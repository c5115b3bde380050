// The dense feed-forward network, with or without a gate.
#include "engine/ops/ops.h"
#include "models/layers/forward.h"

namespace proa {

Sublayer build_mlp(const MlpSpec& spec, const Scope& scope, Units* channels) {
  const ModuleNames& names = scope.spec().names;
  const int64_t width = scope.spec().width;
  const bool is_joined = spec.gated && names.gate.empty();
  std::vector<const Linear*> inputs;
  if (spec.gated && !is_joined) inputs = {scope.linear(names.gate, width, spec.width, spec.bias)};
  inputs.push_back(scope.linear(names.up, width, spec.width * (is_joined ? 2 : 1), spec.bias));
  if (is_joined) inputs[0]->weight->outputs = {Outputs::Of::mlp, {spec.width, spec.width}};
  const Linear* down = scope.linear(names.down, spec.width, width, spec.bias);
  if (channels != nullptr) {
    for (const Linear* input : inputs)
      channels->add_outputs(*input, std::vector<Units::Run>(is_joined ? 2 : 1));
    channels->add_inputs(*down, 1);
  }

  return [=](const Tensor& x, Forward& pass) {
    const Tensor& noise = pass.tokens.noise;
    Tensors parts;
    for (const Linear* input : inputs) parts.push_back((*input)(x, noise));
    if (is_joined) parts = split(parts[0], 1, {spec.width, spec.width});
    const Tensor hidden =
        pass.gated(channels, spec.gated ? spec.gating(parts[0], parts[1])
                                        : activate(spec.gating.activation, parts[0]));
    return (*down)(dropout(hidden, pass.dropout.activation, noise, down->name + " input"), noise);
  };
}

Sublayer build(const MlpSpec& spec, const Scope& layer) {
  return build_mlp(spec, layer / layer.spec().names.mlp,
                   layer.units(Units::Kind::channels, spec.width));
}

}  // namespace proa
