#include "nn/optimizer.h"

#include <algorithm>
#include <cmath>

#include "autodiff/grad.h"
#include "ops/ops.h"

namespace proa {

Optimizer::Optimizer(const Parameters& parameters, const OptimizerSettings& settings)
    : settings_(settings) {
  if (settings.scales_loss) loss_scale_.emplace();
  for (const Parameter& parameter : parameters) {
    if (!parameter.trainable) continue;
    const TensorType& type = parameter.state.type();
    Slot& slot = slots_.emplace_back(Slot{&parameter, Variable(type)});
    if (settings.muon && settings.muon->takes(parameter)) {
      slot.momentum = Variable(type);
      continue;
    }
    if (settings.has_byte_moments) slot.bytes = ByteMoments::for_shape(type.shape);
    if (!settings.adam || slot.bytes) continue;
    slot.mean = Variable(type);
    slot.variance = Variable(type);
  }
}

Updates Optimizer::accumulate(const Tensor& loss) const {
  Tensors weights;
  for (const Slot& slot : slots_) weights.push_back(slot.parameter->state);
  const Tensors gradients = grad(loss_scale_ ? loss * loss_scale_->factor() : loss, weights);
  Updates updates;
  for (size_t i = 0; i < slots_.size(); ++i) {
    updates.push_back({slots_[i].gradient, slots_[i].gradient + gradients[i]});
  }
  return updates;
}

Tensor Optimizer::unscaled(const Tensor& x) const {
  return loss_scale_ ? x / loss_scale_->factor() : x;
}

Updates Optimizer::measure() const {
  Tensors squares;
  for (const Slot& slot : slots_) {
    squares.push_back(reshape(sum(slot.gradient * slot.gradient, {-1}), {-1}));
  }
  return {{norm_, unscaled(sqrt(sum(concat(squares, 0))))}};
}

Updates Optimizer::step() const {
  const Tensor clip =
      unscaled(settings_.max_grad_norm > 0 ? minimum(settings_.max_grad_norm / (norm_ + 1e-6), 1)
                                           : full(norm_.type(), 1));
  Updates updates;
  for (const Slot& slot : slots_) std::ranges::move(step(slot, clip), std::back_inserter(updates));
  std::ranges::move(discard(), std::back_inserter(updates));
  return updates;
}

Updates Optimizer::step(const Slot& slot, const Tensor& clip) const {
  const Parameter& parameter = *slot.parameter;
  const Variable& weight = parameter.state;
  const double decay = parameter.decays() ? settings_.weight_decay : 0;
  const Tensor rate =
      parameter.rate_factor == 1 ? Tensor(learning_rate_) : learning_rate_ * parameter.rate_factor;
  const auto along = [&](const Tensor& direction) {
    return weight - (direction + weight * decay) * rate;
  };
  if (settings_.muon && slot.momentum) {
    const MuonStep next = muon(parameter, slot.momentum, slot.gradient * clip, *settings_.muon);
    return {{weight, along(next.direction)}, {slot.momentum, next.momentum}};
  }
  if (!settings_.adam) return {{weight, along(slot.gradient * clip)}};

  AdamSettings adam = *settings_.adam;
  adam.weight_decay = decay;
  const AdamState now = slot.bytes ? AdamState{weight, slot.bytes->mean(), slot.bytes->variance()}
                                   : AdamState{weight, slot.mean, slot.variance};
  const AdamState next =
      adamw(now, slot.gradient, {rate, clip, mean_correction_, variance_correction_}, adam);
  Updates updates = slot.bytes ? slot.bytes->store(next.mean, next.variance, dither_)
                               : Updates{{slot.mean, next.mean}, {slot.variance, next.variance}};
  updates.push_back({weight, next.weight});
  return updates;
}

Updates Optimizer::discard() const {
  Updates updates;
  updates.reserve(slots_.size());
  for (const Slot& slot : slots_) updates.push_back({slot.gradient, zeros(slot.gradient.type())});
  return updates;
}

void Optimizer::prepare(int64_t step, double learning_rate) const {
  learning_rate_.data<float>()[0] = static_cast<float>(learning_rate);
  if (settings_.has_byte_moments) dither_.data<float>()[0] = ByteMoments::dither_at(step);
  if (!settings_.adam) return;
  mean_correction_.data<float>()[0] = static_cast<float>(1 - std::pow(settings_.adam->beta1, step));
  variance_correction_.data<float>()[0] =
      static_cast<float>(1 - std::pow(settings_.adam->beta2, step));
}

std::map<std::string, Variable> Optimizer::moments() const {
  std::map<std::string, Variable> moments;
  for (const Slot& slot : slots_) {
    std::map<std::string, Variable> state{
        {"mean", slot.mean}, {"variance", slot.variance}, {"momentum", slot.momentum}};
    if (slot.bytes) state = slot.bytes->state();
    for (const auto& [name, variable] : state) {
      if (variable) moments[slot.parameter->name + "/" + name] = variable;
    }
  }
  return moments;
}

}  // namespace proa
