// The trainer, in your own process and on one rank.
#pragma once

#include <map>

#include "proa/pretrained.h"

namespace proa::training {

// The numbers in a line of metrics.jsonl.
using Metrics = std::map<std::string, double>;

// What a custom loss is given. Its rows lie end to end, and are followed by padding. A position is
// a token, or a row for a model that classifies whole rows.
struct MicroBatch {
  Tensor input_ids;      // int32 [tokens]. An image classifier has none.
  Tensor rows;           // int32 [tokens]: which of the step's rows each is from.
  Tensor labels;         // For each position the next token or the class, or -100; or its numbers.
  Tensor mask;           // bool [positions]: which have a label.
  Tensor hidden_states;  // [positions, width]
  Tensor logits;         // [positions, classes]. They are held only if the loss uses them.
  Tensor log_probs;      // [positions]: of each label, or 0. Empty where the labels are numbers.
};

// One of the model's replies, in GRPO.
struct Completion {
  std::string text;
  std::vector<int32_t> ids;
  std::string prompt;     // The row's text, or that of its last message.
  std::string reference;  // Its `answer` or its last reply, if it has one.
  std::string columns;    // Its other columns, as a JSON object.
};

struct Options {
  // The functions that `reward_funcs` may name. One gives nothing where it does not apply.
  std::map<std::string, std::function<std::optional<double>(const Completion&)>> rewards;

  // Replaces the loss of stage SFT or PT. It gives that of each position, or the sum of those that
  // have a label. The trainer divides by the step's labels, and derives the backward pass.
  std::function<Tensor(const MicroBatch&)> loss;

  // Is given each line that is logged, and the model, which is valid only during the call. If it
  // returns false or throws, the run writes the model and a checkpoint to resume from, and stops.
  std::function<bool(const Metrics&, const pretrained::Model&)> on_metrics;
};

// Does what `proa train ARGUMENTS...` does, and gives the lines that it logged.
std::vector<Metrics> train(const std::vector<std::string>& arguments, const Options& options = {});

}  // namespace proa::training
