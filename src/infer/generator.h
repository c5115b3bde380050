#pragma once

#include <set>

#include "infer/sampler.h"
#include "infer/session.h"
#include "models/model.h"
#include "text/tokenizer.h"

namespace proa {

struct Reply {
  std::string text;
  std::vector<int32_t> ids;  // Without the token that ended it.
  bool complete = false;     // False if it ran into a length limit.
};

class Generator {
 public:
  // Takes the stop tokens and the sampling from the model's files.
  Generator(const Model& model, Tokenizer tokenizer, uint64_t seed, Device& device);

  // Calls `on_text` with each piece of the reply as it is made.
  Reply continue_from(std::vector<int32_t> ids, int64_t max_new_tokens,
                      const std::function<void(std::string_view)>& on_text);

  Sampling sampling;
  std::set<int32_t> stop_ids;

 private:
  const DecoderSpec& spec_;
  Tokenizer tokenizer_;
  Session session_;
  uint64_t seed_;
  uint64_t draws_ = 0;
};

}  // namespace proa
