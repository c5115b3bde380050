// Takes elements from each row of a matrix, at places of that row's own.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
extern const Op gather_columns;
}

// Element [i, j] is table[i, places[i, j]]. The places are int64, and negative ones count from the
// end. One that is out of range is an error when the graph runs.
Tensor gather_columns(const Tensor& table, const Tensor& places);

}  // namespace proa
