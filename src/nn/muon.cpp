#include "nn/muon.h"

#include <algorithm>
#include <cmath>

#include "engine/ops/newton_schulz.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

double gain(double outputs, double inputs, MuonSettings::Scaling scaling) {
  using enum MuonSettings::Scaling;
  if (scaling == longer_side) return std::sqrt(std::max(outputs, inputs));
  return std::sqrt(scaling == tall ? std::max(1.0, outputs / inputs) : outputs / inputs);
}

// Takes each run of `height` rows as a matrix.
Tensor direction_of(const Tensor& x, int64_t height, const MuonSettings& settings) {
  const Tensor matrices = newton_schulz(reshape(x, {-1, height, x.extent(-1)}), settings.steps);
  return reshape(matrices, x.shape()) *
         (settings.scale * gain(height, x.extent(-1), settings.scaling));
}

// The direction for x [..., out, in], with its heads or projections orthogonalized apart.
Tensor direction_of(const Tensor& x, const Outputs& outputs, const MuonSettings& settings) {
  if (settings.splits_heads && outputs.head_size > 0)
    return direction_of(x, outputs.head_size, settings);
  if (outputs.projections.empty() || (outputs.of == Outputs::Of::mlp && !settings.splits_mlps)) {
    return direction_of(x, x.extent(-2), settings);
  }
  Tensors parts = split(x, -2, outputs.projections);
  for (Tensor& part : parts) part = direction_of(part, part.extent(-2), settings);
  return concat(parts, -2);
}

}  // namespace

bool MuonSettings::takes(const Parameter& parameter) const {
  return parameter.outputs && std::ranges::none_of(excluded, [&](const std::string& part) {
           return parameter.name.find(part) != std::string::npos;
         });
}

MuonStep muon(const Parameter& parameter, const Tensor& momentum, const Tensor& gradient,
              const MuonSettings& settings) {
  const auto blend = [&](const Tensor& old) {
    return old * settings.momentum + gradient * (1 - settings.momentum);
  };
  const auto oriented = [&](const Tensor& x) { return parameter.in_by_out ? transpose(x) : x; };
  const Tensor next = blend(momentum);
  return {next, oriented(direction_of(oriented(blend(next)), parameter.outputs.value_or(Outputs()),
                                      settings))};
}

}  // namespace proa
