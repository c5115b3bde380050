#include "models/layers/short_convolution.h"

#include "engine/ops/causal_convolution.h"
#include "engine/ops/ops.h"

namespace proa {

Tensor convolve_tokens(const Tensor& x, const Parameter& filters, const Forward& pass,
                       int64_t dilation) {
  const int64_t channels = x.extent(1);
  Tensor taps = transpose(reshape(filters.value(), {channels, -1}));
  if (dilation > 1) {
    const Tensor gaps = zeros({taps.dtype(), {taps.extent(0), (dilation - 1) * channels}});
    taps = reshape(concat({gaps, taps}, 1), {-1, channels});
    taps = slice(taps, 0, dilation - 1, taps.extent(0));
  }
  const Tensor rows =
      pass.cache == nullptr ? x : pass.with_last(taps.extent(0) - 1, filters.name, x);
  return reshape(causal_convolution(reshape(rows, {pass.batch_slots(), -1, channels}), taps,
                                    reshape(pass.tokens.positions, {pass.batch_slots(), -1})),
                 x.shape());
}

Sublayer build(const ShortConvSpec& spec, const Scope& layer) {
  const Scope scope = layer / "conv";
  const int64_t width = scope.spec().width;
  const Parameter* filters = scope.matrix("conv.weight", {width, 1, spec.kernel});
  const Parameter* bias = spec.bias ? scope.parameter("conv.bias", {width}) : nullptr;
  const Linear* input = scope.linear("in_proj", width, 3 * width, spec.bias);
  input->weight->outputs = {Outputs::Of::other, Shape(3, width)};
  const Linear* output = scope.linear("out_proj", width, width, spec.bias);
  return [=](const Tensor& x, Forward& pass) {
    const Tensors parts = split((*input)(x, pass.tokens.noise), 1, Shape(3, width));
    Tensor mixed = convolve_tokens(parts[0] * parts[2], *filters, pass);
    if (bias != nullptr) mixed = mixed + bias->as_float();
    return (*output)(parts[1] * mixed, pass.tokens.noise);
  };
}

}  // namespace proa
