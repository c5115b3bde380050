// How layers declare their parameters, under transformers' names.
#pragma once

#include "models/layers/units.h"
#include "models/spec.h"

namespace proa {

// All that a model's layers have declared.
struct Modules {
  Parameters parameters;
  std::deque<Linear> linears;  // All but the head.
  std::deque<Units> units;
};

// A place in the tree of modules, where a layer declares its parameters.
class Scope {
 public:
  Scope(Modules& modules, const ModelSpec& spec, std::string prefix)
      : modules_(&modules), spec_(&spec), prefix_(std::move(prefix)) {}

  // Returns the scope of a submodule.
  Scope operator/(std::string_view module) const;

  // These return the same scope, for the parameters of an indexer, an MTP head or a task's head.
  Scope as_indexer() const;
  Scope as_mtp_head() const;
  Scope as_head() const;
  // The same place, for parameters that this block uses.
  Scope in_block(int block) const;

  const ModelSpec& spec() const { return *spec_; }
  std::string name(std::string_view member) const { return prefix_ + std::string(member); }

  // These declare a parameter. A matrix starts at random.
  Parameter* parameter(std::string_view member, Shape shape, Initial initial = {}) const;
  Parameter* matrix(std::string_view member, Shape shape) const;

  // These declare a linear layer, a convolution, and a stack of linear layers with one for each
  // expert.
  Linear* linear(std::string_view module, int64_t inputs, int64_t outputs, bool bias = false) const;
  Linear* convolution(std::string_view module, Shape shape, const ConvParams& params,
                      Initial initial) const;
  Linear* stack(std::string_view member, int64_t experts, int64_t inputs, int64_t outputs,
                bool bias, bool in_by_out) const;

  // Declares a norm of the model's kind and with its epsilon, unless these are given.
  Norm norm(std::string_view module, int64_t width, std::optional<NormKind> kind = {},
            std::optional<double> epsilon = {}) const;

  // Declares heads, channels or experts that can be pruned.
  Units* units(Units::Kind kind, int64_t count, int64_t groups = 1) const;

 private:
  Modules* modules_;
  const ModelSpec* spec_;
  std::string prefix_;
  Role role_ = Role::weight;
  bool in_mtp_head_ = false;
  bool in_head_ = false;
  std::optional<int> block_;
};

}  // namespace proa
