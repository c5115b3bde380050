// A reward model as a scorer of generated replies.
#pragma once

#include "engine/compiler/options.h"
#include "score/scorer.h"

namespace proa {

// Loads a model with one output, or an adapter for one, from a folder or the Hub. It scores each
// reply after its prompt, with its own template and tokenizer. Of the options, it takes the device
// and the precision. Throws InputError for any other kind of model.
Scorer reward_model(const std::string& folder, const CompileOptions& options);

}  // namespace proa
