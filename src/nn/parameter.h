// A model's parameter: its name and shape, and its stored and trained values.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "engine/ops/quantized.h"
#include "proa/state.h"

namespace proa {

// How a parameter starts when no checkpoint has it.
struct Initial {
  enum class Law { constant, normal, uniform, cycle } law = Law::constant;
  double amount = 0;  // The value, the standard deviation, the bound, or the period of 0, 1, 2, ...
};

// What changes a parameter.
enum class Role {
  weight,     // The gradient of the tokens' loss.
  indexer,    // Only that of the indexer loss.
  balancing,  // A router's bias, which the experts' loads move.
  statistic,  // Batch norm's running mean or variance, which each micro-batch moves.
  fixed,      // Nothing, as with sinusoidal positions.
  table,      // Nothing. It holds whole numbers below initial.amount.
};

// What a linear layer's outputs are made of.
struct Outputs {
  enum class Of { other, attention, mlp } of = Of::other;
  Shape projections;  // Their extents, if there are several side by side.
  int64_t head_size = 0;
};

// One tensor of a model or of an adapter.
struct Parameter {
  std::string name;  // As transformers or PEFT has it.
  Shape shape;
  Initial initial;
  Role role = Role::weight;
  bool is_buffer = false;    // transformers does not count it as a parameter.
  bool in_mtp_head = false;  // It belongs to an MTP head.
  bool in_head = false;      // It belongs to a classifier's head.
  // The block that uses it: 0 for an input embedding, and none for what follows the last block.
  std::optional<int> block;
  bool in_by_out = false;  // A weight whose last axes are [in, out], as GPT-2's are.
  // A checkpoint may hold it under these names too.
  std::vector<std::string> aliases;
  // A checkpoint may hold a stack of experts as these modules of each expert, one below the other.
  std::vector<std::string> parts;
  int64_t shards = 0;              // A checkpoint may hold a table as this many runs of its rows.
  std::optional<Outputs> outputs;  // For a linear layer's weight, or a factor of its update.

  Tensor stored;                       // What a checkpoint holds, in its own type,
  std::optional<Quantized> quantized;  // or as codes, which are always [out, in].
  Variable state;                      // The float32 master weight, if it is trained or not stored.
  bool is_edited = false;              // It was quantized, grown or untied after it was read.
  const Parameter* replacement = nullptr;  // An adapter's copy, which is used in its place.
  std::optional<State> user_state;         // The only home of the value, after hand_over().
  bool trainable = false;
  double rate_factor = 1;       // Times the learning rate.
  std::string_view file_bytes;  // The first of the stored bytes, where they lie in the mapped file.

  bool is_stored() const { return stored || quantized; }
  bool is_quantized() const { return quantized && !state && replacement == nullptr; }
  Tensor value() const;
  Tensor as_float() const;  // The value in float32.

  // The memory that its value takes.
  int64_t bytes() const;

  // As in transformers, norm scales and all that is named a bias are exempt from weight decay.
  // DoRA's lora_magnitude_vector is not.
  bool decays() const {
    return (shape.size() > 1 || name.ends_with("_vector")) &&
           name.find("bias") == std::string::npos;
  }

  // Moves the value into a State that the user's own optimizer assigns, and returns that. From then
  // on value() reads the State, so transforms see it.
  State hand_over();

  // Gives it a state, which takes no memory until it is initialized.
  void allocate();

  // Fills the state, if there is one. The numbers depend only on the seed and the name.
  void initialize(uint64_t seed) const;
};

// A deque, because layers point into it.
using Parameters = std::deque<Parameter>;

}  // namespace proa
