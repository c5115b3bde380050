// The router of a mixture of experts.
#pragma once

#include "models/layers/forward.h"

namespace proa {

// The name of the bias that loss-free balancing moves.
inline constexpr std::string_view kRouterBias = "e_score_correction_bias";

// Each token's experts, and their weights.
struct Routing {
  Tensor experts;  // int32 [tokens, active]
  Tensor weights;  // [tokens, active]
};

// Chooses each token's experts, and adds their load and its balance loss to the pass's auxiliary
// outputs.
class Router {
 public:
  // Declares the parameters. If `biases` is given, the router's bias is one row of it.
  Router(const RouterSpec& spec, const Scope& mlp, Parameter* biases = nullptr, int64_t row = 0);

  // Routes the tokens. If `is_own` [tokens, 1] is given, the other tokens get the expert after the
  // last, and no weight.
  Routing operator()(const Tensor& x, Forward& pass, const Tensor& is_own = {}) const;

  // The experts as units, to which their own parameters are to be added.
  Units& experts() const { return *experts_; }

 private:
  Tensor choose(const Tensor& scores, const Tensor& ids, const Tensor& gates) const;
  Tensor within_best_groups(const Tensor& scores) const;
  void record_load(const Tensor& scores, const Tensor& experts, const Tensor& is_own,
                   Forward& pass) const;

  RouterSpec spec_;
  Linear* logits_;
  Units* experts_;
  Parameter* bias_;
  int64_t bias_row_;
  Parameter* table_ = nullptr;
  Norm norm_;
  const Parameter* expert_scales_ = nullptr;
};

}  // namespace proa
