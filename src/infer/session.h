#pragma once

#include <map>
#include <span>

#include "compiler/program.h"
#include "models/decoder.h"

namespace proa {

// Runs a decoder over one growing sequence, with a cache of its keys and values.
class Session {
 public:
  explicit Session(const Decoder& decoder, Device& device = cpu());

  // The logits of the token after `ids`, valid until the next call. Only the tokens after the
  // prefix shared with the previous call are computed, unless some must be taken back and a
  // layer has a state that cannot do that.
  std::span<const float> logits_after(std::span<const int32_t> ids);

 private:
  // The program for one number of new tokens, and its inputs.
  struct Step {
    Variable ids, positions, slots;
    std::optional<Compiled> run;
  };

  void reserve(int64_t length);
  Step& step_for(int64_t tokens);
  void feed(std::span<const int32_t> ids);

  const Decoder& decoder_;
  Device& device_;
  std::vector<int32_t> history_;  // The tokens in the cache.
  Cache cache_;
  Variable mask_;
  Variable count_{{DType::i32, {1}}};
  Variable logits_;
  std::map<int64_t, Step> steps_;
};

}  // namespace proa
