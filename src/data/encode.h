// Tokenizing conversations, completions and documents, with a label for each trained token.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "data/example.h"
#include "data/passage.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace proa {

// The examples that a conversation gave, and what happened on the way.
struct EncodedChat {
  // One example, unless the template rewrites earlier turns; none if no reply is trained.
  std::vector<Example> examples;
  // The distinct special tokens whose text occurs in the conversation's own strings.
  std::vector<std::string> special_tokens_in_data;
  bool is_repaired = false;  // The template alone would have lost a part of it.
  bool is_too_long = false;  // An example was left out for its length.
};

// The tokens of one passage of a document.
struct EncodedPassage {
  std::vector<int32_t> ids;
  // From the passage's start, and from its end, the bytes to where a token begins. If neighbours
  // agree on this, their ids are those of the whole document.
  size_t start_gap = 0;
  size_t end_gap = 0;
};

// A stretch of a text, which is trained or not.
struct Segment {
  size_t bytes = 0;
  bool is_trained = true;
};

// Turns conversations into tokens and labels. Every method is thread-safe.
class ChatEncoder {
 public:
  // `folder` is where the tokenizer came from.
  ChatEncoder(Tokenizer tokenizer, ChatTemplate chat_template, const fs::path& folder);

  // Trains each reply and its end-of-turn token. `messages` are in OpenAI's form, `tools` is null
  // if there are none, and `train_reply` has a flag for each assistant turn, or is empty for all.
  // `variables` are for the template, or null. Examples far over `max_tokens` are not made.
  // Throws InputError if the template leaves out a part of the conversation.
  EncodedChat encode(const Json& messages, const Json& tools,
                     const std::vector<bool>& train_reply = {}, const Json* variables = nullptr,
                     std::optional<int64_t> max_tokens = {}) const;

  // Encodes a whole conversation as the template renders it, as one example without labels.
  EncodedChat encode_whole(const Json& messages, const Json& tools, const Json& variables) const;

  // Whether a text surely has more tokens than that. Its cost does not grow with the text.
  bool exceeds(std::string_view text, int64_t max_tokens) const;

  // Encodes plain text, without the template. Trains the completion and exactly one EOS.
  Example encode_completion(std::string_view prompt, std::string_view completion) const;

  // These encode what a reply would follow: messages with the template's generation prompt, and
  // plain text.
  std::vector<int32_t> encode_prompt(const Json& messages, const Json& tools,
                                     const Json& variables) const;
  std::vector<int32_t> encode_prompt(std::string_view text) const;

  // Encodes each segment of a text by itself, and adds no token.
  Example encode_segments(std::string_view text, std::span<const Segment> segments) const;

  // Encodes a passage. A document gets the tokenizer's own special tokens, and ends in exactly one
  // EOS.
  EncodedPassage encode_passage(const Passage& passage) const;

  // The distinct special tokens whose text occurs in `text`.
  std::vector<std::string> special_tokens_in(std::string_view text) const;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const ChatTemplate& chat_template() const { return template_; }
  const ChatTemplate& repaired_template() const { return repaired_; }

  // A hash of all that decides the tokens, taken as the tokenizer is loaded.
  const std::string& key() const { return key_; }

 private:
  int32_t eos() const;
  bool is_repaired(const Json& messages, const Json& tools) const;

  Tokenizer tokenizer_;
  ChatTemplate template_;
  ChatTemplate repaired_;
  std::string key_;
};

}  // namespace proa
