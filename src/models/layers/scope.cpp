#include "models/layers/scope.h"

namespace proa {

Scope Scope::operator/(std::string_view module) const {
  Scope inner = *this;
  if (!module.empty()) inner.prefix_ = name(module) + ".";
  return inner;
}

Scope Scope::as_indexer() const {
  Scope same = *this;
  same.role_ = Role::indexer;
  return same;
}

Scope Scope::as_mtp_head() const {
  Scope same = *this;
  same.in_mtp_head_ = true;
  return same;
}

Scope Scope::as_head() const {
  Scope same = *this;
  same.in_head_ = true;
  return same;
}

Scope Scope::in_block(int block) const {
  Scope same = *this;
  same.block_ = block;
  return same;
}

Parameter* Scope::parameter(std::string_view member, Shape shape, Initial initial) const {
  return &modules_->parameters.emplace_back(Parameter{.name = name(member),
                                                      .shape = std::move(shape),
                                                      .initial = initial,
                                                      .role = role_,
                                                      .in_mtp_head = in_mtp_head_,
                                                      .in_head = in_head_,
                                                      .block = block_});
}

Parameter* Scope::matrix(std::string_view member, Shape shape) const {
  return parameter(member, std::move(shape), {Initial::Law::normal, spec_->initial_deviation});
}

Linear* Scope::linear(std::string_view module, int64_t inputs, int64_t outputs, bool bias) const {
  const Scope inner = *this / module;
  const bool in_by_out = spec_->in_by_out && !in_head_;  // GPT-2's classifiers are plain layers.
  Parameter* weight =
      inner.matrix("weight", in_by_out ? Shape{inputs, outputs} : Shape{outputs, inputs});
  weight->in_by_out = in_by_out;
  weight->outputs = Outputs();
  return &modules_->linears.emplace_back(
      Linear{name(module), weight, bias ? inner.parameter("bias", {outputs}) : nullptr});
}

Linear* Scope::convolution(std::string_view module, Shape shape, const ConvParams& params,
                           Initial initial) const {
  return &modules_->linears.emplace_back(
      Linear{.name = name(module),
             .weight = (*this / module).parameter("weight", std::move(shape), initial),
             .convolution = params});
}

Linear* Scope::stack(std::string_view member, int64_t experts, int64_t inputs, int64_t outputs,
                     bool bias, bool in_by_out) const {
  Parameter* weight =
      matrix(member, in_by_out ? Shape{experts, inputs, outputs} : Shape{experts, outputs, inputs});
  weight->in_by_out = in_by_out;
  weight->outputs = Outputs();
  return &modules_->linears.emplace_back(
      Linear{name(member), weight,
             bias ? parameter(std::string(member) + "_bias", {experts, outputs}) : nullptr,
             Linear::Kind::stack});
}

Units* Scope::units(Units::Kind kind, int64_t count, int64_t groups) const {
  return &modules_->units.emplace_back(Units{kind, block_.value_or(0), count, groups});
}

Norm Scope::norm(std::string_view module, int64_t width, std::optional<NormKind> kind,
                 std::optional<double> epsilon) const {
  const Scope inner = *this / module;
  Norm norm{.epsilon = epsilon.value_or(spec_->norm_epsilon)};
  if (kind.value_or(spec_->norm) == NormKind::rms_from_one) norm.offset = 1;
  norm.scale = inner.parameter("weight", {width}, {.amount = 1 - norm.offset});
  if (kind.value_or(spec_->norm) == NormKind::layer) norm.bias = inner.parameter("bias", {width});
  return norm;
}

}  // namespace proa
