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
    slots_.push_back({&parameter, Variable(type), Variable(type), Variable(type)});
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
  for (const Slot& slot : slots_) {
    const Variable& weight = slot.parameter->state;
    const double decay = slot.parameter->decays() ? settings_.weight_decay : 0;
    if (settings_.adam) {
      AdamSettings adam = *settings_.adam;
      adam.weight_decay = decay;
      const AdamState next =
          adamw({weight, slot.mean, slot.variance}, slot.gradient,
                {learning_rate_, clip, mean_correction_, variance_correction_}, adam);
      updates.insert(
          updates.end(),
          {{weight, next.weight}, {slot.mean, next.mean}, {slot.variance, next.variance}});
    } else {
      updates.push_back(
          {weight, weight - (slot.gradient * clip + weight * decay) * learning_rate_});
    }
  }
  std::ranges::move(discard(), std::back_inserter(updates));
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
  if (!settings_.adam) return;
  mean_correction_.data<float>()[0] = static_cast<float>(1 - std::pow(settings_.adam->beta1, step));
  variance_correction_.data<float>()[0] =
      static_cast<float>(1 - std::pow(settings_.adam->beta2, step));
}

std::map<std::string, Variable> Optimizer::moments() const {
  std::map<std::string, Variable> moments;
  if (!settings_.adam) return moments;
  for (const Slot& slot : slots_) {
    moments[slot.parameter->name + "/mean"] = slot.mean;
    moments[slot.parameter->name + "/variance"] = slot.variance;
  }
  return moments;
}

}  // namespace proa
