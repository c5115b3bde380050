#pragma once

#include "data/arrange.h"
#include "recipe/recipe.h"

// What a recipe's data keys ask for.
namespace proa {

std::vector<DataSource> training_sources(const Recipe& recipe);
std::vector<DataSource> evaluation_sources(const Recipe& recipe);

// All but what depends on the model. `max_seq_len` is the recipe's, or the model's lower limit.
RowOptions row_options(const Recipe& recipe, int64_t max_seq_len);

CacheOptions cache_options(const Recipe& recipe);

// input_dir is, whatever `packing` says, as in the peers.
bool is_packed(const Recipe& recipe);

// An example a row, in file order.
Arrangement plain_arrangement(const Recipe& recipe, int64_t max_seq_len);

Arrangement training_arrangement(const Recipe& recipe, int64_t max_seq_len);

// Says nothing if the rows are those of the files.
void log_arrangement(const Splits& splits, const Arrangement& arrangement);

}  // namespace proa
