#pragma once

#include "models/layers/forward.h"

namespace proa {

struct Routing {
  Tensor experts;  // int32 [tokens, active]
  Tensor weights;  // [tokens, active]
};

// Chooses each token's experts, and adds their load and its balance loss to the pass's findings.
class Router {
 public:
  Router(const RouterSpec& spec, const Scope& mlp);

  Routing operator()(const Tensor& x, Forward& pass) const;

 private:
  Tensor choose(const Tensor& scores, const Tensor& ids) const;
  Tensor within_best_groups(const Tensor& scores) const;
  void record_load(const Tensor& scores, const Tensor& experts, Forward& pass) const;

  RouterSpec spec_;
  Linear* logits_;
  Parameter* bias_ = nullptr;
  Parameter* table_ = nullptr;
};

}  // namespace proa
