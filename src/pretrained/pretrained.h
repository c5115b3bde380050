#pragma once

#include "models/model.h"
#include "proa/state.h"

namespace proa {

// A Hugging Face model for users' own loops. What can be trained is held in float32 states: the
// adapter if there is one, and otherwise the weights.
class Pretrained {
 public:
  Pretrained(const ModelSource& source, const std::optional<LoraSettings>& new_adapter);

  const NamedStates& states() const { return states_; }

  // Each takes ids [batch, length]. A token sees only those before it, so padding goes last.
  Tensor hidden_states(const Tensor& ids);
  Tensor logits(const Tensor& ids);

  // The mean over labels that are not -100. They are unshifted, as in transformers.
  Tensor loss(const Tensor& ids, const Tensor& labels);

  // Into a folder that is new or empty, as training would.
  void save(const fs::path& folder);

 private:
  Decoder& with_present_values();

  Model model_;
  std::vector<Parameter*> trained_;
  NamedStates states_;
};

// Rows of ids [batch, length] as one run of tokens.
Tokens whole_rows(const Tensor& ids, const DecoderSpec& spec);

}  // namespace proa
