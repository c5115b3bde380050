// Splits rows into training, validation and test sets.
#pragma once

#include "apps/auto/check.h"

namespace proa {

using DataRows = std::vector<const DataRow*>;

// The rows of each split.
struct DataSplits {
  DataRows train, validation, test;
  std::string columns;   // The contents of kOriginalColumnsFile, if the rows were renamed.
  DataRows unlearnable;  // Validation or test rows whose label no training row has.

  // The number of rows in each split.
  Json sizes() const;

  // The row for a place that ends in its line of test.jsonl.
  const DataRow& test_row_at(const std::string& place) const;
};

// The JSON Lines file of a split in `folder`.
fs::path split_file(const fs::path& folder, DataSplit split);

// Splits that came with the data stay. Each missing one takes a tenth of the training rows,
// stratified by label, with near-duplicates together. The validation and test splits stay
// near their limits.
DataSplits split_rows(const CheckedData& data, uint64_t seed, int64_t most_validation = 2000,
                      int64_t most_test = 2000);

}  // namespace proa
