#include "nn/optimizer.h"

#include <algorithm>

#include "engine/autodiff/grad.h"
#include "engine/distributed/partition.h"
#include "engine/ops/ops.h"
#include "nn/update_rules.h"

namespace proa {
namespace {

// Until a step's last micro-batch, each rank holds a partial sum of a replicated gradient.
Variable as_partial_sum(const Variable& total) {
  Annotations annotations = annotations_of(total.node());
  for (Annotation& annotation : annotations) {
    if (annotation.placement == kReplicate) annotation.placement = kPartial;
  }
  return annotations.empty() ? total : seen_as(total.node(), total.shape(), annotations);
}

// Whether this rank runs the first pipeline stage that uses the leaf, and so counts it in a norm.
bool starts_here(const Tensor& leaf) {
  const Shape stages = stages_of(leaf);
  if (stages.empty()) return true;
  const Axis& axis = *annotations_of(leaf.node())[0].axis;
  return stages[0] % axis.size == axis.index;
}

}  // namespace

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

Tensor Optimizer::loss_cotangent() const {
  return loss_scale_ ? Tensor(loss_scale_->factor()) : full({}, 1);
}

Updates Optimizer::accumulate(Pass& pass) const {
  Tensors inputs = pass.inputs;
  std::vector<Variable> totals;
  for (const Slot& slot : slots_) {
    const Shape stages = stages_of(slot.gradient);
    if (!stages.empty() && std::ranges::count(stages, pass.stage) == 0) continue;
    inputs.push_back(slot.parameter->state);
    totals.push_back(slot.gradient);
  }
  const Tensors found = vjp(pass.outputs, pass.cotangents, inputs);
  auto next = found.begin();
  for (Tensor& input : pass.inputs) input = *next++;
  Updates updates;
  for (const Variable& total : totals) {
    const Variable partial = as_partial_sum(total);
    const bool is_annotated = &partial.node() != &total.node();
    updates.push_back(
        {pass.is_last ? total : partial, partial + (is_annotated ? over_batches(*next) : *next)});
    ++next;
  }
  return updates;
}

Tensor Optimizer::unscaled(const Tensor& x) const {
  return loss_scale_ ? x / loss_scale_->factor() : x;
}

Updates Optimizer::compute_norm() const {
  Tensors owned;
  for (const Slot& slot : slots_) {
    if (starts_here(slot.gradient)) owned.push_back(slot.gradient);
  }
  return {{norm_, unscaled(global_norm(owned, DType::f32))}};
}

Updates Optimizer::step() const {
  const Tensor clip =
      unscaled(settings_.max_grad_norm > 0 ? clipping_factor(norm_, settings_.max_grad_norm)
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
    return sgd({weight}, direction, rate, {.weight_decay = decay}).weight;
  };
  if (settings_.muon && slot.momentum) {
    const MuonStep next = muon(parameter, slot.momentum, slot.gradient * clip, *settings_.muon);
    return {{weight, along(next.direction)}, {slot.momentum, next.momentum}};
  }
  if (!settings_.adam) return {{weight, along(slot.gradient * clip)}};

  AdamSettings adam = *settings_.adam;
  adam.weight_decay = decay;
  const AdamFactors factors{rate, clip, mean_correction_, variance_correction_};
  if (slot.bytes) return slot.bytes->step(weight, slot.gradient, factors, dither_, adam);
  const AdamState next = adamw({weight, slot.mean, slot.variance}, slot.gradient, factors, adam);
  return {{slot.mean, next.mean}, {slot.variance, next.variance}, {weight, next.weight}};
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
  mean_correction_.data<float>()[0] =
      static_cast<float>(bias_correction<double>(settings_.adam->beta1, step));
  variance_correction_.data<float>()[0] =
      static_cast<float>(bias_correction<double>(settings_.adam->beta2, step));
}

std::map<std::string, Variable> Optimizer::gradients() const {
  std::map<std::string, Variable> gradients;
  for (const Slot& slot : slots_) gradients[slot.parameter->name] = slot.gradient;
  return gradients;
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
