// Splitting a batch into micro-batches, and dealing those out to the data ranks.
#pragma once

#include <functional>

#include "data/packing.h"
#include "engine/distributed/process_group.h"

namespace proa {

// The micro-batches that the data ranks compute at the same time. They are padded alike, so that
// all ranks run one program.
struct Round {
  std::vector<Bin> micro_batches;  // By data rank. Some may be empty.
  int64_t tokens = 0;              // The padded length of the longest.

  // Sums a count over each micro-batch's rows, and returns the largest sum.
  int64_t most(const std::function<int64_t(int64_t row)>& count_in) const;
};

// Splits rows of these lengths evenly into micro-batches of at most `budget` tokens. A longer row
// is a micro-batch by itself.
std::vector<Round> split_into_micro_batches(std::span<const int64_t> lengths, int64_t budget,
                                            const ParallelLayout& layout);

// Splits rows that may share the start of their prompts. A row with a nonzero `shared` has that
// many first tokens in common with the row before it. Such rows stay side by side in a micro-batch,
// in runs of up to `longest_run` tokens, and only the first of a run holds the common tokens. For
// the first of each run, `shared` becomes 0.
std::vector<Round> split_into_micro_batches(std::span<const int64_t> lengths,
                                            std::span<int32_t> shared, int64_t longest_run,
                                            int64_t budget, const ParallelLayout& layout);

// Rounds a length up to one that programs are compiled for, and that context and sequence
// parallelism can divide.
int64_t padded_length(int64_t tokens, const ParallelLayout& layout);

}  // namespace proa
