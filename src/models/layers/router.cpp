#include "models/layers/router.h"

#include <cmath>
#include <limits>

#include "engine/ops/ops.h"

namespace proa {
namespace {

// Where the chosen columns of each row lie in a flattened matrix.
Tensor flat_places(const Tensor& chosen, int64_t columns) {
  return reshape(chosen + expand_dims(iota(chosen.extent(0)) * columns, 1), {-1});
}

Tensor pick(const Tensor& x, const Tensor& chosen) {
  return reshape(gather(reshape(x, {-1}), flat_places(chosen, x.extent(1))), chosen.shape());
}

// [rows, columns]: how often each column was chosen.
Tensor tally(const Tensor& chosen, int64_t columns) {
  const Tensor ones = full({DType::f32, {chosen.type().elements()}}, 1);
  return reshape(scatter_add(ones, flat_places(chosen, columns), chosen.extent(0) * columns),
                 {-1, columns});
}

Tensor shares(const Tensor& x, double least_sum) {
  return x / expand_dims(maximum(sum(x, {1}), least_sum), 1);
}

Tensor score(Scoring scoring, const Tensor& logits) {
  switch (scoring) {
    case Scoring::softmax: return softmax(logits, 1);
    case Scoring::sigmoid: return sigmoid(logits);
    default: return sqrt(maximum(softplus(logits), 1e-30));  // At 0 the gradient is infinite.
  }
}

}  // namespace

Router::Router(const RouterSpec& spec, const Scope& mlp, Parameter* biases, int64_t row)
    : spec_(spec),
      logits_(mlp.linear(mlp.spec().names.router, mlp.spec().width, spec.experts, spec.bias)),
      experts_(mlp.units(Units::Kind::experts, spec.experts, spec.groups)),
      bias_(biases),
      bias_row_(row) {
  // transformers makes this router of a linear layer, which PEFT adapts like any other.
  if (!spec.learned_scales) logits_->kind = Linear::Kind::router;
  const Scope scope = mlp / mlp.spec().names.router;
  const std::string& statics = mlp.spec().names.router_statics;
  if (spec.choice == RouterSpec::Choice::hashed) {
    table_ = scope.parameter("tid2eid", {mlp.spec().vocabulary, spec.active},
                             {Initial::Law::cycle, static_cast<double>(spec.experts)});
    table_->role = Role::table;
    table_->is_buffer = true;
  } else if (spec.choice == RouterSpec::Choice::corrected && biases == nullptr) {
    bias_ = statics.empty() ? scope.parameter(kRouterBias, {spec.experts})
                            : (scope / statics).parameter(kRouterBias, {1, spec.experts});
    bias_->role = Role::balancing;
    bias_->is_buffer = statics.empty();
  }
  if (spec.learned_scales) {
    norm_ = {mlp.parameter("router.scale", {mlp.spec().width}, {.amount = 1}), nullptr,
             mlp.spec().norm_epsilon};
    expert_scales_ = mlp.parameter("router.per_expert_scale", {spec.experts}, {.amount = 1});
    experts_->add_slices(expert_scales_);
  }
  experts_->add_outputs(*logits_, {Units::Run()});
  experts_->add_slices(bias_, statics.empty() ? 0 : 1);
}

Routing Router::operator()(const Tensor& x, Forward& pass, const Tensor& is_own) const {
  const Tensor input = spec_.learned_scales ? norm_(x) / std::sqrt(x.extent(1)) : x;
  Tensor scores = score(spec_.scoring, (*logits_)(input, pass.tokens.noise));
  // An expert that is switched off has no share of a softmax, and is never chosen.
  const Tensor gates = pass.gates_of(experts_);
  if (gates) scores = scores * gates;
  if (gates && spec_.scoring == Scoring::softmax) scores = shares(scores, 1e-30);
  const Tensor experts = choose(scores, pass.tokens.ids, gates);
  if (pass.auxiliary != nullptr) record_load(scores, experts, is_own, pass);
  const Tensor picked = pick(scores, experts);
  Tensor weights = (spec_.normalized ? shares(picked, spec_.least_sum) : picked) * spec_.scale;
  if (expert_scales_ != nullptr)
    weights = weights *
              reshape(gather(expert_scales_->as_float(), reshape(experts, {-1})), experts.shape());
  if (!is_own) return {experts, weights};
  return {where(is_own, experts, spec_.experts), where(is_own, weights, 0)};
}

Tensor Router::choose(const Tensor& scores, const Tensor& ids, const Tensor& gates) const {
  if (table_ != nullptr) return cast(gather(table_->value(), ids), DType::i32);
  Tensor merit = scores;
  if (bias_ != nullptr) {
    const bool is_shared = element_count(bias_->shape) > spec_.experts;
    merit =
        scores + (is_shared ? slice(bias_->value(), 0, bias_row_, bias_row_ + 1) : bias_->value());
  }
  if (gates) merit = where(less(0, gates), merit, -std::numeric_limits<double>::infinity());
  return top_k(spec_.kept_groups < spec_.groups ? within_best_groups(merit) : merit, spec_.active);
}

Tensor Router::within_best_groups(const Tensor& scores) const {
  const Tensor by_group = reshape(scores, {-1, spec_.experts / spec_.groups});
  const Tensor merit = reshape(sum(pick(by_group, top_k(by_group, 2)), {1}), {-1, spec_.groups});
  const Tensor kept = reshape(tally(top_k(merit, spec_.kept_groups), spec_.groups), {-1, 1});
  return reshape(where(less(0, kept), by_group, -std::numeric_limits<double>::infinity()),
                 scores.shape());
}

// A row's loss is the sum over experts of its share of the choices times its mean share of the
// scores, times the number of experts: 1 when all is even. Sums over a row go to its first token.
void Router::record_load(const Tensor& scores, const Tensor& experts, const Tensor& is_own,
                         Forward& pass) const {
  const int64_t count = pass.tokens.count();
  Tensor present = expand_dims(pass.tokens.presence(), 1);
  if (is_own) present = where(is_own, present, 0);
  const Tensor first = iota(count) - pass.tokens.positions;
  const auto over_row = [&](const Tensor& x) {
    return gather(scatter_add(x, first, count), first);
  };
  const Tensor choices = tally(experts, spec_.experts) * present;
  const Tensor length = maximum(over_row(present), 1);
  const Tensor factor = present * (1.0 * spec_.experts / spec_.active) / (length * length);
  pass.auxiliary->balance_losses.push_back(
      sum(shares(scores, spec_.least_sum) * (over_row(choices) * factor)));
  pass.auxiliary->loads.push_back({bias_, bias_row_, sum(choices, {0})});
}

}  // namespace proa
