// A tokenizer as GGUF's metadata.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "convert/gguf/export.h"
#include "io/gguf/vocabulary.h"
#include "models/companions.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

// The stages of a normalizer or a pre-tokenizer, with sequences flattened.
std::vector<Config> stages_of(const Config& stage) {
  if (stage.json().empty()) return {};
  if (stage.text("type") != "Sequence") return {stage};
  std::vector<Config> all;
  for (const Json& each : stage.json().at(stage.either("pretokenizers", "normalizers")))
    std::ranges::copy(stages_of({std::make_shared<const Json>(each), ""}), std::back_inserter(all));
  return all;
}

// Some files spell a pattern's line breaks out, and others have the characters.
std::string with_escaped_breaks(std::string_view pattern) {
  std::string escaped;
  for (const char c : pattern) escaped += c == '\n' ? "\\n" : c == '\r' ? "\\r" : std::string(1, c);
  return escaped;
}

// A stage that is no pattern gives its type, which matches no splitter.
std::vector<std::string> patterns_of(const Config& file) {
  std::vector<std::string> patterns;
  for (const Config& stage : stages_of(file.object("pre_tokenizer"))) {
    const std::string type = stage.text("type");
    if (type == "ByteLevel" && !stage.flag("add_prefix_space", false)) {
      if (stage.flag("use_regex", true)) patterns.emplace_back(kGpt2Words);
    } else if (type == "Digits" && stage.flag("individual_digits", false)) {
      patterns.emplace_back(R"(\p{N})");
    } else if (type == "Split" &&
               stage.text("behavior") == (stage.flag("invert", false) ? "Removed" : "Isolated")) {
      patterns.push_back(with_escaped_breaks(stage.object("pattern").text("Regex", "")));
    } else {
      patterns.push_back(type);
    }
  }
  return patterns;
}

std::string_view splitter_of(const Config& file) {
  for (const Config& stage : stages_of(file.object("normalizer"))) {
    if (stage.text("type") != "NFC") file.reject("normalizer", "GGUF has no place for it");
  }
  const std::vector<std::string> patterns = patterns_of(file);
  const bool takes_whole_words = file.object("model").flag("ignore_merges", false);
  std::string_view name;
  for (const WordSplitter& splitter : word_splitters()) {
    if (splitter.patterns == patterns &&
        (name.empty() || splitter.takes_whole_words == takes_whole_words))
      name = splitter.names[0];
  }
  if (!name.empty()) return name;
  file.reject("pre_tokenizer",
              "Proa writes GGUF for SentencePiece, and for byte-level tokenizers that split words "
              "as GPT-2's, SmolLM's, Llama 3's, Qwen's, Tekken, GPT-4o's or DeepSeek-V3's does");
}

std::vector<std::string> merges_of(const Config& file) {
  std::vector<std::string> merges;
  for (const Json& merge : file.object("model").json().value("merges", Json::array())) {
    merges.push_back(merge.is_string()
                         ? merge.get<std::string>()
                         : merge[0].get<std::string>() + " " + merge[1].get<std::string>());
  }
  return merges;
}

// Where SentencePiece puts a space before text.
enum class SpacePrefix { never, at_start, after_special_tokens_too };

SpacePrefix space_prefix_of(const Config& file) {
  SpacePrefix prefix = SpacePrefix::never;
  bool marks_spaces = false;
  for (const char* key : {"normalizer", "pre_tokenizer"}) {
    for (const Config& stage : stages_of(file.object(key))) {
      const std::string type = stage.text("type");
      const bool is_of_spaces = stage.object("pattern").text("String", "") == " ";
      if (type == "Prepend" && stage.text("prepend") == kSpaceMark) {
        prefix = SpacePrefix::after_special_tokens_too;
      } else if (type == "Replace" && is_of_spaces && stage.text("content") == kSpaceMark) {
        marks_spaces = true;
      } else if (type == "Metaspace" && stage.text("replacement") == kSpaceMark) {
        marks_spaces = true;
        const std::string scheme = stage.text("prepend_scheme", "always");
        if (scheme == "never" || !stage.flag("add_prefix_space", true)) continue;
        prefix = scheme == "first" ? SpacePrefix::at_start : SpacePrefix::after_special_tokens_too;
      } else if (type != "Split" || !is_of_spaces || !marks_spaces) {
        file.reject(key, "GGUF has no place for it");
      }
    }
  }
  if (!marks_spaces) file.reject("normalizer", "expected SentencePiece's, which marks spaces");
  return prefix;
}

// llama.cpp joins the two neighbours that make the token with the highest score, which is then the
// token of the earliest merge.
Json scores_of(const Config& file, const Tokenizer& tokenizer, int64_t count) {
  const std::vector<std::string> merges = merges_of(file);
  std::vector<double> scores(count, -1e9);
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    std::string token = merges[rank];
    if (const size_t space = token.find(' '); space != std::string::npos) token.erase(space, 1);
    if (const std::optional<int32_t> id = tokenizer.token_to_id(token)) scores[*id] = -1.0 * rank;
  }
  return scores;
}

// llama.cpp prints an added token as it is, so one with SentencePiece's spaces counts as normal.
GgufToken kind_of_token(const Tokenizer& tokenizer, int32_t id, bool is_sentencepiece) {
  const std::optional<std::string_view> text = tokenizer.id_to_token(id);
  if (!text) return GgufToken::unused;
  // llama-server finds the parts of Gemma 4's replies by these, so it must not hide them.
  static constexpr std::array<std::string_view, 7> kShown{
      "<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
      "<|tool_response>", "<tool_response|>", "<|\"|>"};
  if (tokenizer.is_special(id) && std::ranges::count(kShown, *text) == 0) return GgufToken::control;
  if (is_sentencepiece && text->size() == 6 && text->starts_with("<0x") && text->ends_with('>'))
    return GgufToken::byte;
  if (is_sentencepiece && text->starts_with(kSpaceMark)) return GgufToken::normal;
  return tokenizer.is_added(id) ? GgufToken::user_defined : GgufToken::normal;
}

void add_tokens(Json& metadata, const Tokenizer& tokenizer, int64_t count, bool is_sentencepiece) {
  // Gemma 3's text models lack a row for the last token, which stands for images.
  for (int32_t id = count; id < tokenizer.size(); ++id) {
    if (tokenizer.id_to_token(id) != "<image_soft_token>")
      throw InputError("the tokenizer has {} tokens, but the model has {}", tokenizer.size(),
                       count);
  }
  Json texts, types;
  for (int32_t id = 0; id < count; ++id) {
    const std::optional<std::string_view> text = tokenizer.id_to_token(id);
    texts.push_back(text ? std::string(*text) : fmt::format("[PAD{}]", id));
    types.push_back(kind_of_token(tokenizer, id, is_sentencepiece));
  }
  metadata["tokenizer.ggml.token_type"] = std::move(types);
  metadata["tokenizer.ggml.tokens"] = std::move(texts);
}

void add_sentencepiece(Json& metadata, const Config& file, const Tokenizer& tokenizer,
                       const std::optional<ChatTemplate>& chat) {
  // llama.cpp treats the start as it does the place after a special token, and chats have many.
  const SpacePrefix prefix = space_prefix_of(file);
  metadata["tokenizer.ggml.add_space_prefix"] =
      prefix == SpacePrefix::after_special_tokens_too || (prefix == SpacePrefix::at_start && !chat);
  if (const auto id = tokenizer.token_to_id(file.object("model").text("unk_token", "<unk>")))
    metadata["tokenizer.ggml.unknown_token_id"] = *id;
  // This name makes llama.cpp's special tokens swallow the spaces after them. It needs these four.
  const auto has = [&](const char* token) { return tokenizer.token_to_id(token).has_value(); };
  if (std::ranges::any_of(tokenizer.added_tokens(), &AddedToken::rstrip) &&
      std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>"}, has))
    metadata["general.name"] = "phi3";
}

// llama-server always sets enable_thinking, so a template's default for it would never apply.
std::string with_fixed_thinking(std::string source) {
  constexpr std::string_view kDefault = "set enable_thinking = enable_thinking | default(false)";
  if (const size_t at = source.find(kDefault); at != std::string::npos)
    source.replace(at, kDefault.size(), "set enable_thinking = false");
  return source;
}

// The special token with which the template follows a reply.
std::optional<int32_t> end_of_turn(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  constexpr std::string_view kReply = "the reply";
  const std::string text = chat.render(Json::array({{{"role", "user"}, {"content", "?"}},
                                                    {{"role", "assistant"}, {"content", kReply}}}),
                                       Json(), false);
  const size_t reply = text.rfind(kReply);
  if (reply == std::string::npos) return std::nullopt;
  const std::vector<int32_t> later = tokenizer.find_special(text.substr(reply));
  return later.empty() ? std::nullopt : std::optional(later[0]);
}

}  // namespace

PromptFormat add_tokenizer(Json& metadata, const Model& model, const fs::path& folder,
                           const std::optional<std::string>& chat_template) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  const std::string place = folder / "tokenizer.json";
  const Config declared(
      std::make_shared<const Json>(parse_json(read_tokenizer_json(folder), place)), place + ": ");
  declared.object("model").require("type", R"("BPE")");
  const bool is_sentencepiece = declared.object("model").flag("byte_fallback", false);
  const std::optional<ChatTemplate> chat =
      chat_template ? ChatTemplate::from_source(*chat_template, "template", folder)
                    : ChatTemplate::load(folder);
  const int64_t count = model.network.spec().vocabulary;
  // Gemma 4's tokenizer has SentencePiece's form, but llama.cpp runs it by its merges.
  const bool has_scores = is_sentencepiece && metadata["general.architecture"] != "gemma4";
  metadata["tokenizer.ggml.model"] = has_scores ? "llama" : is_sentencepiece ? "gemma4" : "gpt2";
  metadata["tokenizer.ggml.pre"] = is_sentencepiece ? "default" : splitter_of(declared);
  add_tokens(metadata, tokenizer, count, is_sentencepiece);
  if (is_sentencepiece) add_sentencepiece(metadata, declared, tokenizer, chat);
  if (has_scores) {
    metadata["tokenizer.ggml.scores"] = scores_of(declared, tokenizer, count);
  } else {
    metadata["tokenizer.ggml.merges"] = merges_of(declared);
  }

  const std::vector<int32_t> framed = tokenizer.encode("a", AddSpecial::yes).ids;
  const bool adds_start = framed.size() > 1 && framed[0] == tokenizer.bos_id();
  metadata["tokenizer.ggml.add_bos_token"] = adds_start;
  if (tokenizer.bos_id()) metadata["tokenizer.ggml.bos_token_id"] = *tokenizer.bos_id();

  std::vector<int32_t> ends;
  if (tokenizer.eos_id()) ends.push_back(*tokenizer.eos_id());
  if (chat) metadata["tokenizer.chat_template"] = with_fixed_thinking(chat->source());
  if (const auto id = chat ? end_of_turn(*chat, tokenizer) : std::nullopt) ends.push_back(*id);
  for (const Config& config : {generation_config(model.source), model.config})
    std::ranges::copy(config.token_ids("eos_token_id"), std::back_inserter(ends));

  // The format has three places for them.
  constexpr std::array kRoles{"eos", "eot", "eom"};
  std::vector<std::string> stops;
  for (const int32_t id : ends) {
    const std::optional<std::string_view> text = tokenizer.id_to_token(id);
    if (!text || std::ranges::count(stops, *text) > 0) continue;
    if (stops.size() < kRoles.size())
      metadata[fmt::format("tokenizer.ggml.{}_token_id", kRoles[stops.size()])] = id;
    stops.emplace_back(*text);
  }
  return {chat, std::string(adds_start ? tokenizer.id_to_token(framed[0]).value_or("") : ""),
          stops};
}

}  // namespace proa
