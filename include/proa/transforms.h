// Functions of functions. They nest in any order and to any depth.
#pragma once

#include "proa/state.h"

namespace proa {

using Function = std::function<Tensors(const Tensors&)>;
using UnaryFunction = std::function<Tensor(const Tensor&)>;

// ---- Derivatives. As in PyTorch, the gradient of a complex number is that of its real part, plus
// i times that of its imaginary part.

struct Derivatives {
  Tensors values;
  Tensors derivatives;
};

// The gradient of f's first result, which must be real and 0-dim, for each argument.
Derivatives value_and_grad(const Function& f, const Tensors& arguments);

// The same for each of the states that `loss` reads.
Derivatives value_and_grad(const std::function<Tensor()>& loss, const States& states);

// The tangent of each result.
Derivatives jvp(const Function& f, const Tensors& arguments, const Tensors& tangents);

struct Linearized {
  Tensors values;
  Function pull_back;  // From the results' cotangents to the arguments'.
};

Linearized vjp(const Function& f, const Tensors& arguments);

// Block [i][j] has the axes of result i, then those of argument j. All must be real.
std::vector<Tensors> jacobian(const Function& f, const Tensors& arguments);

UnaryFunction grad(UnaryFunction f);
UnaryFunction jacobian(UnaryFunction f);
UnaryFunction hessian(UnaryFunction f);

// Gives the cotangents of the arguments. An empty one stands for zeros.
using DerivativeRule = std::function<Tensors(const Tensors& arguments, const Tensors& results,
                                             const Tensors& cotangents)>;

// f with a derivative of its own, from which the forward and the higher ones follow.
Function custom_vjp(Function f, DerivativeRule rule);

// ---- From dynamic to static. A value that depends on what is traced cannot be read.

// f is traced once for each list of argument types, and then runs as one optimized program. Tensors
// that it captures are constants of that program; states are not.
Function compile(Function f);

// Both branches are traced, and must give the same types. Only the chosen one is computed.
Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

// Applies `body` for as long as `test` holds. The reverse derivative keeps no history: it runs the
// loop again up to each step, so n steps cost n^2 / 2.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& test, const Function& body,
                   const Tensors& initial);

}  // namespace proa
