#pragma once

#include "models/model.h"
#include "nn/optimizer.h"
#include "train/team.h"

// Marks a model's tensors with their places. The compiler derives all the rest.
namespace proa {

// How the tensor ranks split a linear layer, with its bias and its adapter.
enum class Style { whole, by_outputs, by_inputs };

// A pattern matches a layer that has it as one of the parts of its name. The first match counts.
using SplitPlan = std::vector<std::pair<std::string_view, Style>>;

// Covers every family: a layer's first products split by outputs, and its last by inputs.
const SplitPlan& usual_split_plan();

// Call it before any value is read. A model that is only run has no optimizer.
void parallelize(Model& model, const Optimizer* optimizer, const Team& team,
                 const SplitPlan& plan = usual_split_plan());

// Reads this rank's pieces of the frozen weights, and gives back the pages of their files.
void load_frozen_pieces(const Model& model);

}  // namespace proa
