#pragma once

#include <span>
#include <vector>

#include "proa/types.h"

// Choosing whole numbers for a matrix of weights, with or without knowing its inputs.
namespace proa {

struct Table {
  int64_t rows = 0, columns = 0;  // Outputs and inputs.
  std::vector<float> values;

  float* row(int64_t index) { return values.data() + index * columns; }
  const float* row(int64_t index) const { return values.data() + index * columns; }
};

struct Grid {
  int bits = 4;
  int64_t group = 0;  // The weights of a row that share a scale. 0: all.
  DType scale_type = DType::bf16;
};

// weight = code * scale
struct WholeWeights {
  std::vector<int8_t> codes;
  Table scales;
};

// `moments` is the sum of the inputs' outer products, or empty. With 4 bits, a group's scale clips
// its largest weights if that lowers the error, which is weighed by the size of each input.
WholeWeights round_to_nearest(const Table& weights, const Grid& grid, const Table& moments);

// GPTQ (Frantar et al., 2022): each input's weights make up for the errors of those before.
Table find_feedback(Table moments);
WholeWeights round_with_feedback(const Table& weights, const Grid& grid, const Table& moments,
                                 const Table& feedback);

// AWQ (Lin et al., 2023): the factors by which to enlarge each input's weights, in layers that read
// the same input, so that the inputs that are usually large lose less.
std::vector<float> find_input_factors(std::span<const Table* const> layers, const Grid& grid,
                                      const Table& moments);

}  // namespace proa
