#include "models/layers/layer_inputs.h"

#include <cmath>
#include <numbers>

#include "engine/ops/ops.h"
#include "nn/table.h"

namespace proa {
namespace {

constexpr const char* kLayerInputs = "layer inputs";

}  // namespace

LayerInputs::LayerInputs(const Scope& body) : spec_(&body.spec()) {
  const LayerInputsSpec& own = *spec_->layer_inputs;
  const int64_t all = std::ssize(spec_->layers) * own.width;
  table_ = body.matrix("embed_tokens_per_layer.weight", {own.vocabulary, all});
  projection_ = body.linear("per_layer_model_projection", spec_->width, all);
  norm_ = body.norm("per_layer_projection_norm", own.width);
}

void LayerInputs::pass_on(const Tensor& x, Forward& pass) const {
  const Tokens& tokens = pass.tokens;
  const int64_t width = spec_->layer_inputs->width;
  const int64_t padding = spec_->padding_id.value_or(0);
  // An image's tokens have the row of padding.
  const Tensor ids =
      tokens.image_rows ? where(less(tokens.image_rows, 0), tokens.ids, padding) : tokens.ids;
  const Tensor projected = (*projection_)(x, tokens.noise) / std::sqrt(spec_->width);
  const Tensor both =
      reshape(norm_(reshape(projected, {-1, width})), projected.shape()) +
      without_gradient_of(spec_->frozen_id(), ids, rows_of(*table_, ids)) * std::sqrt(width);
  pass.passed_on[kLayerInputs] =
      split(both / std::numbers::sqrt2, 1, Shape(spec_->layers.size(), width));
}

Sublayer build_layer_input(const Scope& layer, int index) {
  const LayerInputsSpec& spec = *layer.spec().layer_inputs;
  const Linear* gate = layer.linear("per_layer_input_gate", layer.spec().width, spec.width);
  const Linear* output = layer.linear("per_layer_projection", spec.width, layer.spec().width);
  return [=](const Tensor& x, Forward& pass) {
    const Tensor& noise = pass.tokens.noise;
    const Tensor& input = pass.passed_on.at(kLayerInputs)[index];
    return (*output)(activate(spec.activation, (*gate)(x, noise)) * input, noise);
  };
}

}  // namespace proa
