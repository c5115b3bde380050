#pragma once

#include <map>

#include "compiler/program.h"

namespace proa {

// A function of tensors that is compiled once for each list of types that it meets.
class Programs {
 public:
  // Gives the results, and adds to `effects` whatever else a run changes.
  using Function = std::function<Tensors(const Tensors& inputs, Updates& effects)>;

  Programs(Function function, CompileOptions options);

  // The results hold until the next call with these types.
  const std::vector<Variable>& operator()(const Tensors& inputs);

 private:
  struct Sized {
    std::vector<Variable> inputs, results;
    std::optional<Compiled> compiled;
  };

  Updates trace(Sized& sized) const;

  Function function_;
  CompileOptions options_;
  std::map<std::string, Sized> by_types_;
};

}  // namespace proa
