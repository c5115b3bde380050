#pragma once

#include <functional>
#include <span>

#include "models/config.h"

namespace proa {

using TokenIds = std::vector<int32_t>;

// How Whisper's decoder is prompted and what it may say, from generation_config.json.
class SpeechRules {
 public:
  SpeechRules(const fs::path& folder, const Config& model);

  // The tokens before those of each window. With no `language`, and none in the settings, it is
  // the likeliest after the start token, by the logits that `probe` gives for that.
  TokenIds prompt(const std::string& language, bool is_long,
                  const std::function<std::vector<float>(int32_t)>& probe) const;

  // The most tokens that a window may have, with a prompt of this length.
  int64_t limit(int64_t prompt_length) const;

  // The likeliest token that may follow those said so far, or nothing if that is the end.
  std::optional<int32_t> choose(std::vector<float> logits, const TokenIds& prompt,
                                const TokenIds& said) const;

  // Drops the last phrase of a window if it is unfinished, and gives the timestamp, in steps from
  // the window's start, at which the next window should take it up.
  std::optional<int64_t> drop_unfinished(TokenIds& said) const;

  bool is_timestamp(int32_t id) const { return id > no_timestamps_; }

 private:
  int32_t checked(int64_t id, std::string_view key) const;
  TokenIds ids_in(std::string_view key) const;
  TokenIds forced_tokens(const Config& model) const;
  int32_t language_token(const std::string& language) const;
  void keep_timestamps_in_order(std::span<float> logits, const TokenIds& said) const;

  Config settings_;
  int64_t vocabulary_;
  int32_t start_, end_, no_timestamps_;
  TokenIds forced_;  // After the start. A negative one is left open.
  TokenIds suppressed_, suppressed_at_first_;
};

}  // namespace proa
