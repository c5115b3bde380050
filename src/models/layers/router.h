#pragma once

#include "models/layers/forward.h"

namespace proa {

inline constexpr std::string_view kRouterBias = "e_score_correction_bias";

struct Routing {
  Tensor experts;  // int32 [tokens, active]
  Tensor weights;  // [tokens, active]
};

// Chooses each token's experts, and adds their load and its balance loss to the pass's findings.
class Router {
 public:
  // If it is given `biases`, its own is one row of those.
  Router(const RouterSpec& spec, const Scope& mlp, Parameter* biases = nullptr, int64_t row = 0);

  // With `is_own` [tokens, 1], the other tokens get the expert after the last, and no weight.
  Routing operator()(const Tensor& x, Forward& pass, const Tensor& is_own = {}) const;

 private:
  Tensor choose(const Tensor& scores, const Tensor& ids) const;
  Tensor within_best_groups(const Tensor& scores) const;
  void record_load(const Tensor& scores, const Tensor& experts, const Tensor& is_own,
                   Forward& pass) const;

  RouterSpec spec_;
  Linear* logits_;
  Parameter* bias_;
  int64_t bias_row_;
  Parameter* table_ = nullptr;
};

}  // namespace proa
