// The token embedding and the head over the vocabulary, with what an adapter changes in them.
#pragma once

#include "nn/linear.h"

namespace proa {

// A table's rows in float32. Of a quantized table, only these are decoded.
Tensor rows_of(const Parameter& table, const Tensor& ids);

// The `rows` of these ids, where those of `id` pass no gradient back.
Tensor without_gradient_of(std::optional<int64_t> id, const Tensor& ids, const Tensor& rows);

// The rows of some tokens, which an adapter holds in place of a table's own.
struct TrainedRows {
  const Parameter* values;  // [ids, width]
  std::vector<int32_t> ids;
};

// A layer whose weight has a row for each token. Tied tables are two of these with one weight.
struct Table : Linear {
  std::optional<TrainedRows> rows;
  // The factors are an embedding's, which PEFT holds as a [rank, tokens] and b [width, rank].
  bool has_turned_factors = false;

  // Two operands whose product, inputs matrix^T, is the head's logits.
  struct Operands {
    Tensor inputs, matrix;
  };

  bool is_adapted() const { return lora || rows; }

  // The rows of these ids, in float32. The padding token's get no gradient.
  Tensor look_up(const Tensor& ids, std::optional<int64_t> padding_id) const;

  // The head's logits, from those that the weight alone gives for these states.
  Tensor adapted_logits(const Tensor& logits, const Tensor& states, const Tensor& noise) const;

  // The head as one product, for a loss that takes it a tile at a time. If it is adapted, the
  // matrix is a float32 copy.
  Operands as_product(const Tensor& states, const Tensor& noise) const;

  // The weight with the adapter's changes, in float32.
  Tensor merged() const;
};

}  // namespace proa
