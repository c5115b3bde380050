// Mistral's tekken.json ranks strings of bytes, as tiktoken does, after a block of special tokens.
#include "core/base64.h"
#include "core/strings.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/conversion.h"

namespace proa {
namespace {

constexpr int32_t kMaxTekkenSpecials = 100'000;

std::vector<std::string> tekken_specials(const Spec& tekken) {
  const Spec count = tekken["config"]["default_num_special_tokens"];
  if (count.index() > kMaxTekkenSpecials)
    count.refuse(fmt::format("at most {}", kMaxTekkenSpecials));
  if (tekken["special_tokens"].is_null())
    tekken["special_tokens"].fail("is missing, as in early files; add the model's tokenizer.json");
  std::vector<std::string> tokens(count.index());
  for (size_t id = 0; id < tokens.size(); ++id) tokens[id] = fmt::format("<SPECIAL_{}>", id);
  for (const Spec& token : tekken["special_tokens"].items()) {
    if (token["rank"].index() >= tokens.size()) token["rank"].fail("is beyond the special tokens");
    tokens[token["rank"].index()] = token["token_str"].string();
  }
  return tokens;
}

// The file may rank more tokens than the model has.
std::vector<std::string> tekken_ranks(const Spec& tekken, int64_t most) {
  std::vector<std::string> tokens;
  for (const Spec& token : tekken["vocab"].items()) {
    if (std::ssize(tokens) >= most) break;
    std::string bytes;
    if (append_from_base64(bytes, token["token_bytes"].string()) != std::string::npos)
      token["token_bytes"].fail("is not base64");
    tokens.push_back(pipeline::byte_chars_of(bytes));
  }
  return tokens;
}

}  // namespace

SortedJson from_tekken(const fs::path& file, const Spec& settings) {
  const Spec tekken = Spec::read_if_present(file);
  const std::vector<std::string> specials = tekken_specials(tekken);
  const std::vector<std::string> ranked = tekken_ranks(
      tekken, tekken["config"]["default_vocab_size"].index(INT32_MAX) - std::ssize(specials));
  SortedJson vocab = SortedJson::object();
  for (size_t rank = 0; rank < ranked.size(); ++rank) vocab[ranked[rank]] = specials.size() + rank;
  for (size_t id = 0; id < specials.size(); ++id) vocab[specials[id]] = id;
  WholeTokens tokens(file.parent_path(), settings, vocab);
  for (const std::string& token : specials) tokens.include(token, true);
  const SortedJson roles = tokens.mark_roles(split_list("bos_token=<s>,eos_token=</s>"));
  const SortedJson words = bytes_of_matches(tekken["config"]["pattern"].string(), false);
  return {{"version", "1.0"},
          {"added_tokens", tokens.in_order_of_ids()},
          {"pre_tokenizer", words},
          {"post_processor", framing(settings, roles, true)},
          {"decoder", words["pretokenizers"][1]},
          {"model",
           {{"type", "BPE"},
            {"vocab", vocab},
            {"merges", merges_by_rank(ranked, file)},
            {"ignore_merges", true}}}};
}

}  // namespace proa
