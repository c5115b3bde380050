// What an adapter's files hold of the embedding and the head.
#pragma once

#include "models/adapter.h"

namespace proa {

// Takes over the tables and the other modules that the file holds whole, and the rows of single
// tokens. It returns the names for modules_to_save. The tensors stay in the map, under the names of
// the adapter's new parameters, unless they add nothing.
std::vector<std::string> load_whole_modules(Model& model, const Config& config, TensorMap& tensors);

// Gives a head that is still tied the embedding's factors, once it has those.
void tie_factors(Network& network);

// Adds what tells PEFT of trained rows and of tied tables.
void describe_tables(const Network& network, Json& config, std::vector<SavedTensor>& tensors);

}  // namespace proa
