// What a reward model reads for a prompt and its reply, in training and afterwards.
#pragma once

#include <array>

#include "data/input_builder.h"
#include "data/rows/row_formats.h"

namespace proa {

// A decoder reads a conversation as its template renders it, and plain text with one EOS.
EncodedChat decoder_input(const Sequence& dialogue, const ChatEncoder& encoder);

// An encoder reads the prompt and the reply as a pair of texts. The reply starts at the first
// trained turn, and a blank line divides turns.
std::array<std::string, 2> prompt_and_reply(const Sequence& dialogue);

// Makes those inputs for a trained model. It is thread-safe.
class RewardInputs {
 public:
  RewardInputs(const fs::path& tokenizer_folder, int64_t vocabulary, int64_t longest,
               bool is_decoder);

  // A decoder's input that is too long loses its start, since the reward is read at its end.
  InputBuilder::Input operator()(Sequence dialogue) const;

 private:
  int64_t longest_;
  InputBuilder builder_;
  std::optional<ChatEncoder> encoder_;  // A decoder's.
};

}  // namespace proa
