// Which of a model's weights its products take in 8-bit integers.
#pragma once

#include "engine/compiler/options.h"
#include "models/model.h"

namespace proa {

// Returns the weights of the linear layers and the head that are not trained.
std::set<const Parameter*> frozen_matrices(const Model& model);

// Returns what CompileOptions::int8 needs for a model.
std::shared_ptr<Int8Weights> int8_weights(const Model& model);

}  // namespace proa
