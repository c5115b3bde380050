// The Newton-Schulz iteration, with which Muon makes matrices nearly orthogonal.
#pragma once

#include <array>

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
extern const Op newton_schulz;
}

// A matrix with a smaller norm is divided by this instead.
inline constexpr double kSmallestFrobeniusNorm = 1e-9;

// The (a, b, c) of each step, which maps every singular value s to a s + b s^3 + c s^5.
using NewtonSchulzSteps = std::vector<std::array<double, 3>>;

// Divides each matrix of x [matrices, rows, columns] by its Frobenius norm, and takes the steps.
Tensor newton_schulz(const Tensor& x, const NewtonSchulzSteps& steps);

// Returns the steps of a use of the op.
NewtonSchulzSteps newton_schulz_steps(const Attributes& attributes);

}  // namespace proa
