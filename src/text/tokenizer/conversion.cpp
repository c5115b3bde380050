#include "text/tokenizer/conversion.h"

#include <algorithm>
#include <unordered_set>

#include "core/error.h"
#include "text/tokenizer/named_tokens.h"

namespace proa {

WholeTokens::WholeTokens(const fs::path& folder, const Spec& settings, const SortedJson& vocab)
    : folder_(folder), vocab_(vocab) {
  if (const Spec described = settings["added_tokens_decoder"]; !described.is_null()) {
    for (const auto& [id, fields] : described.members()) {
      SortedJson& token = add(fields["content"].string(),
                              SortedJson::parse(id, nullptr, /*allow_exceptions=*/false));
      if (!token["id"].is_number_unsigned()) fields.fail("has a key that is no token id");
      for (const char* flag : {"special", "single_word", "lstrip", "rstrip", "normalized"})
        token[flag] = fields[flag].flag(false);
    }
    return;
  }
  for (const auto& [content, id] : Spec::read_if_present(folder / "added_tokens.json").members())
    add(content, id.index())["normalized"] = true;
}

SortedJson& WholeTokens::add(const std::string& content, const SortedJson& id) {
  return tokens_[content] = {{"id", id},        {"content", content}, {"single_word", false},
                             {"lstrip", false}, {"rstrip", false},    {"normalized", false},
                             {"special", false}};
}

void WholeTokens::include(const std::string& content, bool is_special) {
  if (!tokens_.contains(content)) add(content, vocab_[content])["special"] = is_special;
}

// Gives the token's id, or null if there is no such token.
SortedJson WholeTokens::mark_special(const std::string& content) {
  if (!tokens_.contains(content) && !vocab_.contains(content)) return nullptr;
  include(content, true);
  tokens_[content]["special"] = true;
  return tokens_[content]["id"];
}

SortedJson WholeTokens::mark_roles(std::span<const std::string> usual) {
  NamedTokens named = read_named_tokens(folder_);
  for (const std::string& pair : usual)
    named.emplace(pair.substr(0, pair.find('=')), pair.substr(pair.find('=') + 1));
  SortedJson roles;
  for (const auto& [role, content] : named) {
    if (content) roles[role] = SortedJson::array({*content, mark_special(*content)});
  }
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      const Spec list = Spec::read_if_present(folder_ / file)[key];
      for (const Spec& token : list.is_list() ? list.items() : std::vector<Spec>())
        mark_special((token.is_object() ? token["content"] : token).string());
    }
  }
  return roles;
}

SortedJson WholeTokens::in_order_of_ids() const {
  std::vector<SortedJson> list;
  list.reserve(tokens_.size());
  for (const auto& [content, token] : tokens_) list.push_back(token);
  std::ranges::sort(list, [](const auto& a, const auto& b) { return a["id"] < b["id"]; });
  return list;
}

std::string declared_tokenizer_class(const fs::path& folder, const Spec& settings) {
  const Spec config = Spec::read_if_present(folder / "config.json");
  return settings["tokenizer_class"].string(config["tokenizer_class"].string(""));
}

SortedJson merges_by_rank(std::span<const std::string> tokens, const fs::path& file) {
  constexpr size_t kLongestToken = 2048;  // The time grows with the square of the length.
  const std::unordered_set<std::string_view> known(tokens.begin(), tokens.end());
  SortedJson merges = SortedJson::array();
  for (const std::string_view token : tokens) {
    if (token.size() > kLongestToken)
      throw InputError("{}: a token is over the limit of {} bytes", file.string(), kLongestToken);
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (known.contains(token.substr(0, cut)) && known.contains(token.substr(cut)))
        merges.push_back(SortedJson::array({token.substr(0, cut), token.substr(cut)}));
    }
  }
  return merges;
}

SortedJson framing(const Spec& settings, SortedJson roles, bool adds_bos) {
  SortedJson result{{"type", "TemplateProcessing"}, {"special_tokens", SortedJson::object()}};
  const auto add_text = [&](SortedJson& pieces, const char* text, int type) {
    const auto add_role = [&](const std::string& role, bool by_default) {
      SortedJson& token = roles[role];
      if (!settings["add_" + role].flag(by_default) || token[1].is_null()) return;
      pieces.push_back({{"SpecialToken", {{"id", token[0]}, {"type_id", type}}}});
      result["special_tokens"][token[0].get<std::string>()] = {
          {"id", token[0]},
          {"ids", SortedJson::array({token[1]})},
          {"tokens", SortedJson::array({token[0]})}};
    };
    add_role("bos_token", adds_bos);
    pieces.push_back({{"Sequence", {{"id", text}, {"type_id", type}}}});
    add_role("eos_token", false);
  };
  add_text(result["single"], "A", 0);
  add_text(result["pair"], "A", 0);
  add_text(result["pair"], "B", 1);
  return result;
}

SortedJson bytes_of_matches(std::string_view pattern, bool adds_space) {
  const SortedJson words{{"type", "Split"},
                         {"pattern", {{"Regex", pattern}}},
                         {"behavior", "Isolated"},
                         {"invert", false}};
  const SortedJson bytes{{"type", "ByteLevel"},
                         {"add_prefix_space", adds_space},
                         {"trim_offsets", true},
                         {"use_regex", false}};
  return {{"type", "Sequence"}, {"pretokenizers", SortedJson::array({words, bytes})}};
}

}  // namespace proa
