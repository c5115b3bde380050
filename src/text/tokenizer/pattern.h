// Finds a literal or a PCRE2 regular expression in text.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/spec.h"
#include "text/tokenizer/tokenizer.h"

namespace proa::pipeline {

// What a stage splits at or replaces. Thread-safe.
class Pattern {
 public:
  static Pattern literal(std::string text);

  // An expression in the dialect of tokenizer.json, which is Oniguruma's.
  static Pattern regex(std::string_view expression);

  // Reads {"String": ...} or {"Regex": ...}.
  static Pattern from(const Spec& spec);

  bool is_regex() const { return regex_ != nullptr; }

  // Replaces `matches` with those in `text`. A regular expression needs well-formed UTF-8.
  void find_all(std::string_view text, std::vector<ByteRange>& matches) const;

  // Whether a regular expression matches anywhere in the text, which may be empty.
  bool is_found_in(std::string_view text) const;

 private:
  struct Regex;

  void scan(std::string_view text, bool wants_one, std::vector<ByteRange>& matches) const;

  std::string literal_;
  std::shared_ptr<const Regex> regex_;
};

}  // namespace proa::pipeline
