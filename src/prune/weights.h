// The tensors of a pruned model.
#pragma once

#include "prune/gated_model.h"

namespace proa {

// Returns what is kept of the model's merged tensors, in their own layout and types. Quantized ones
// are decoded. MTP heads are left out, since they read the states of the whole model.
std::vector<TensorSource> pruned_tensors(const Model& model, std::vector<SavedTensor> merged,
                                         const KeptParts& kept);

}  // namespace proa
