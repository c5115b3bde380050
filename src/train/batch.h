#pragma once

#include <span>

#include "data/example.h"
#include "data/packing.h"
#include "models/decoder.h"
#include "train/team.h"

namespace proa {

// The next token count for which a program is compiled. Padding is at most 15 tokens or 1/32.
int64_t padded_length(int64_t tokens);

// The inputs of a program for one number of tokens.
class Batch {
 public:
  explicit Batch(int64_t tokens, const Team& team = Team::alone());

  void clear();

  // Appends a row that sees no other. `noise_key` decides its dropout.
  void add(const Example& example, int64_t row, uint64_t noise_key);

  Tokens tokens(bool training) const;
  const Tensor& targets() const { return targets_; }

  // For each token, twice its row's number, plus 1 in a pair's rejected reply.
  const Tensor& sequences() const { return sequences_; }

 private:
  Variable ids_, positions_, targets_, sequences_, mask_, noise_;
  const Axis* context_;
  int32_t used_ = 0;
};

// The sum of the labelled tokens' losses, from their final states.
Tensor summed_loss(const Decoder& decoder, const Tensor& states, const Tensor& targets);

}  // namespace proa
