#pragma once

#include "data/arrange.h"
#include "recipe/recipe.h"

// What a recipe's data keys ask for.
namespace proa {

// Those of train_dataset_path or of input_dir.
std::vector<std::string> training_files(const Recipe& recipe);

// input_dir is, whatever `packing` says, as in the peers.
bool is_packed(const Recipe& recipe);

// An example a row, in file order. `max_seq_len` is the recipe's, or the model's lower limit.
Arrangement plain_arrangement(const Recipe& recipe, int64_t max_seq_len);

Arrangement training_arrangement(const Recipe& recipe, int64_t max_seq_len);

// Says nothing if the rows are those of the files.
void log_arrangement(const Splits& splits, const Arrangement& arrangement);

}  // namespace proa
