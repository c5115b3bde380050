// What the objectives share that learn from judgements of replies.
#pragma once

#include "train/objective.h"

namespace proa {

// Whether any of the model's parameters is being trained.
bool is_trained(const Model& model);

// The reference of DPO or KTO: the model as the run begins. A model that is only scored has been
// trained already, so its reference is its base. Throws InputError if it has none.
Companion reference_of(const Model& model);

// Sums values into [rows, 2], by their places in Batch::sequences(): a row or a pair's chosen
// reply, and then a pair's rejected reply.
Tensor sum_by_reply(const Tensor& values, const Tensor& sequences, int64_t rows);

// One column of that.
Tensor side_of(const Tensor& x, int64_t side);

}  // namespace proa
