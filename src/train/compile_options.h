// From a recipe to where, and in what precision, a model is computed.
#pragma once

#include "engine/compiler/options.h"
#include "models/model.h"
#include "nn/optimizer.h"
#include "recipe/recipe.h"

namespace proa {

// These return the device and precision to compile for. The first opens the recipe's device.
// Working copies take no memory until they are filled.
CompileOptions compile_options(const Recipe& recipe, const Model& model);
CompileOptions compile_options(const Recipe& recipe, const Model& model, Device& device);

// Casts the weights into their 16-bit working copies. Call it whenever the host has set the
// weights.
void fill_working_copies(const CompileOptions& options);

// Returns the recipe's optimizer, with loss scaling if the precision is float16.
OptimizerSettings optimizer_settings(const Recipe& recipe, const CompileOptions& options);

// Names the device and any 16-bit precision, such as "cuda:0 (NVIDIA H100) in bfloat16".
std::string describe_device(const CompileOptions& options);

}  // namespace proa
