// What the readers of other tokenizer files share as they make a tokenizer.json.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "text/tokenizer/spec.h"

namespace proa {

// Not ordered, because finding a key among the whole vocabulary would then take linear time.
using SortedJson = nlohmann::json;

// The tokens that are matched whole, by their content. It starts with those that the folder's
// settings declare.
class WholeTokens {
 public:
  // `vocab` is an object of tokens and their ids, and must outlive this.
  WholeTokens(const fs::path& folder, const Spec& settings, const SortedJson& vocab);

  // Adds a token of the vocabulary, unless the settings have declared it.
  void include(const std::string& content, bool is_special);

  // Marks the tokens that the settings name as special, and gives each role's [token, id]. `usual`
  // has ROLE=TOKEN for the roles that they do not name.
  SortedJson mark_roles(std::span<const std::string> usual);

  SortedJson in_order_of_ids() const;

 private:
  SortedJson& add(const std::string& content, const SortedJson& id);
  SortedJson mark_special(const std::string& content);

  fs::path folder_;
  const SortedJson& vocab_;
  std::map<std::string, SortedJson> tokens_;
};

// The class that tokenizer_config.json or else config.json names. Empty if neither does.
std::string declared_tokenizer_class(const fs::path& folder, const Spec& settings);

// BPE's merges for a file that only ranks its tokens: each way to make one of them from two others,
// the first token's first. The tokens must be UTF-8.
SortedJson merges_by_rank(std::span<const std::string> tokens, const fs::path& file);

// The post-processor that add_bos_token and add_eos_token ask for.
SortedJson framing(const Spec& settings, SortedJson roles, bool adds_bos = false);

// The pre-tokenizer that cuts a text into the matches of a pattern, and then spells out its bytes.
SortedJson bytes_of_matches(std::string_view pattern, bool adds_space);

// These make the tokenizer.json for each kind of file.
SortedJson from_vocab_and_merges(const fs::path& vocab_file, const Spec& settings);
SortedJson from_sentencepiece(const fs::path& file, const Spec& settings);
SortedJson from_tekken(const fs::path& file, const Spec& settings);

}  // namespace proa
