// The other names under which adapters hold their tensors.
#pragma once

#include "models/adapter.h"

namespace proa {

// Reads an adapter's tensors. Their names lose what PEFT's wrappers add, such as ".default".
TensorMap read_adapter_tensors(const fs::path& folder, const ModelSpec& spec);

// Renames the tensors of an adapter that was made for another class of the same checkpoint: under
// transformers 4, for the text model alone, or for a body without a head. Returns whether any was.
bool rename_for(const Network& network, TensorMap& tensors);

// A stack's two factors.
using StackFactors = std::map<const Linear*, std::array<Tensor, 2>>;

// Takes out the factors that transformers 4 had for each projection of each expert, and joins them
// as PEFT does. A stack of gate and up projections then has twice the rank.
StackFactors take_expert_factors(const Network& network, int64_t rank, TensorMap& tensors);

}  // namespace proa
