#include "io/gguf/vocabulary.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_set>

#include "core/error.h"

namespace proa {
namespace {

// Finding a key in the ordered kind of JSON would take too long for a vocabulary.
using SortedJson = nlohmann::json;

std::vector<WordSplitter> make_splitters() {
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string digit = R"(\p{N})", digits = R"(\p{N}{1,3})";
  const auto llama3 = [&](const std::string& number) {
    return endings + "|" + lead + R"(\p{L}+|)" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  const auto by_case = [&](const std::string& ending, const std::string& number) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{5})",
                       lead, R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])",
                       ending, number, spaces);
  };
  const std::string words(kGpt2Words);
  return {
      {{"gpt-2", "olmo"}, {words}},
      {{"smollm", "starcoder", "refact"}, {digit, words}},
      {{"qwen2", "deepseek-r1-qwen"}, {llama3(digit)}},
      {{"qwen35"},
       {endings + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces}},
      {{"dbrx", "smaug-bpe"}, {llama3(digits)}},
      {{"llama-bpe", "llama3", "llama-v3", "lfm2", "glm4"}, {llama3(digits)}, true},
      {{"tekken", "pixtral"}, {by_case("", digit)}, true},
      {{"gpt-4o", "llama4"}, {by_case(endings + "?", digits)}},
      {{"deepseek-v3"},
       {digits, "[一-龥぀-ゟ゠-ヿ]+",
        R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}}};
}

class Vocabulary {
 public:
  explicit Vocabulary(const GgufFile& file)
      : metadata_(file.metadata),
        tokens_(metadata_.texts("tokenizer.ggml.tokens")),
        types_(metadata_.counts("tokenizer.ggml.token_type")),
        is_sentencepiece_(
            metadata_.choice<bool>("tokenizer.ggml.model", metadata_.text("tokenizer.ggml.model"),
                                   {{"gpt2", false}, {"llama", true}, {"gemma4", true}})) {
    if (types_.size() != tokens_.size())
      throw InputError("{}: tokenizer.ggml.token_type must have an entry for each token",
                       file.path);
  }

  SortedJson tokenizer() const {
    SortedJson json{{"version", "1.0"},
                    {"added_tokens", added_tokens()},
                    {"model", {{"type", "BPE"}, {"vocab", SortedJson::object()}}}};
    SortedJson& vocabulary = json["model"]["vocab"];
    for (size_t id = 0; id < used_count(); ++id) vocabulary.emplace(tokens_[id], id);
    is_sentencepiece_ ? add_sentencepiece(json) : add_byte_level(json);
    const std::optional<size_t> start = id_of("bos");
    const bool is_usual = is_sentencepiece_ || splitter().takes_whole_words;
    if (!start || !metadata_.flag("tokenizer.ggml.add_bos_token", is_usual)) return json;
    const std::string& text = tokens_[*start];
    json["post_processor"] = SortedJson::parse(R"({"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "start", "type_id": 0}},
                   {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [{"SpecialToken": {"id": "start", "type_id": 0}},
                 {"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}]})");
    json["post_processor"]["special_tokens"]["start"] = {
        {"id", "start"}, {"ids", {*start}}, {"tokens", {text}}};
    return json;
  }

  SortedJson settings() const {
    SortedJson json{{"tokenizer_class", "PreTrainedTokenizerFast"}};
    for (const auto& [role, key] : {std::pair("bos", "bos_token"),
                                    {"eos", "eos_token"},
                                    {"unknown", "unk_token"},
                                    {"padding", "pad_token"}}) {
      if (const std::optional<size_t> id = id_of(role)) json[key] = tokens_[*id];
    }
    return json;
  }

  // Most files name one end token, and leave llama.cpp to know the others by their text.
  SortedJson generation() const {
    static const std::set<std::string_view> kEnds{"<|eot_id|>",    "<|eom_id|>", "<|im_end|>",
                                                  "<end_of_turn>", "<turn|>",    "<|endoftext|>",
                                                  "<|return|>",    "<|call|>"};
    std::set<size_t> ends;
    for (const char* role : {"eos", "eot", "eom"}) {
      if (const std::optional<size_t> id = id_of(role)) ends.insert(*id);
    }
    // In gpt-oss, which has the second of these, the first ends only a part of a reply.
    const bool has_parts = std::ranges::count(tokens_, "<|return|>") > 0;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (type_of(id) != GgufToken::control) continue;
      if (kEnds.contains(tokens_[id]) || (tokens_[id] == "<|end|>" && !has_parts)) ends.insert(id);
    }
    return {{"eos_token_id", ends}};
  }

 private:
  GgufToken type_of(size_t id) const { return static_cast<GgufToken>(types_[id]); }

  // The tokens before those that only pad the embedding.
  size_t used_count() const {
    size_t count = tokens_.size();
    while (count > 0 && type_of(count - 1) == GgufToken::unused) --count;
    return count;
  }

  std::optional<size_t> id_of(std::string_view role) const {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    if (!metadata_.has(key)) return std::nullopt;
    if (metadata_.count(key) >= std::ssize(tokens_))
      metadata_.reject(key, "there is no such token");
    return metadata_.count(key);
  }

  // llama.cpp knows by the model's name that Phi-3's tokens swallow the spaces after them.
  SortedJson added_tokens() const {
    const std::string name = lower_case(metadata_.text("general.name", ""));
    const bool strips = name.find("phi3") != name.npos || name.find("phi-3") != name.npos;
    SortedJson added = SortedJson::array();
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const bool is_special =
          type_of(id) == GgufToken::control || type_of(id) == GgufToken::unknown;
      if (!is_special && type_of(id) != GgufToken::user_defined) continue;
      const std::string& text = tokens_[id];
      added.push_back(
          {{"id", id},
           {"content", text},
           {"special", is_special},
           {"single_word", false},
           {"lstrip", false},
           {"rstrip", strips && text != "<unk>" && text != "<s>" && text != "<|endoftext|>"},
           {"normalized", false}});
    }
    return added;
  }

  const WordSplitter& splitter() const {
    std::map<std::string_view, const WordSplitter*> all;
    for (const WordSplitter& each : word_splitters()) {
      for (const std::string_view name : each.names) all[name] = &each;
    }
    return *metadata_.choice("tokenizer.ggml.pre", metadata_.text("tokenizer.ggml.pre"), all);
  }

  void add_byte_level(SortedJson& json) const {
    const SortedJson bytes{{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", false},
                           {"use_regex", false}};
    SortedJson stages = SortedJson::array();
    for (const std::string& pattern : splitter().patterns) {
      stages.push_back({{"type", "Split"},
                        {"pattern", {{"Regex", pattern}}},
                        {"behavior", "Isolated"},
                        {"invert", false}});
    }
    stages.push_back(bytes);
    json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", stages}};
    json["decoder"] = bytes;
    json["model"]["ignore_merges"] = splitter().takes_whole_words;
    json["model"]["merges"] = metadata_.texts("tokenizer.ggml.merges");
  }

  void add_sentencepiece(SortedJson& json) const {
    SortedJson normalizers = SortedJson::parse(R"([{"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}])");
    SortedJson decoders = SortedJson::parse(R"([
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
        {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}])");
    if (!metadata_.flag("tokenizer.ggml.add_space_prefix", true)) {
      normalizers.erase(0);
      decoders.erase(3);
    }
    json["normalizer"] = {{"type", "Sequence"}, {"normalizers", normalizers}};
    json["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
    json["model"]["byte_fallback"] = true;
    json["model"]["merges"] = metadata_.text("tokenizer.ggml.model") == "llama"
                                  ? merges_by_score()
                                  : SortedJson(metadata_.texts("tokenizer.ggml.merges"));
  }

  SortedJson merges_by_score() const {
    constexpr std::string_view kKey = "tokenizer.ggml.scores";
    const Json scores = metadata_.json().value(kKey, Json::array());
    const auto is_real = [](const Json& score) {
      return score.is_number() && score == score.get<double>();
    };
    if (!scores.is_array() || scores.size() != tokens_.size() ||
        !std::ranges::all_of(scores, is_real))
      metadata_.reject(kKey, "expected a number for each token");
    std::vector<size_t> ids;
    std::unordered_set<std::string_view> known;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (type_of(id) != GgufToken::normal && type_of(id) != GgufToken::user_defined) continue;
      if (known.insert(tokens_[id]).second) ids.push_back(id);
    }
    std::ranges::stable_sort(ids, {}, [&](size_t id) { return -scores[id].get<double>(); });
    SortedJson merges = SortedJson::array();
    for (const size_t id : ids) {
      for_each_cut(tokens_[id], [&](std::string_view left, std::string_view right) {
        if (known.contains(left) && known.contains(right))
          merges.push_back(SortedJson::array({left, right}));
      });
    }
    return merges;
  }

  const Config& metadata_;
  std::vector<std::string> tokens_;
  std::vector<int64_t> types_;
  bool is_sentencepiece_;
};

}  // namespace

std::span<const WordSplitter> word_splitters() {
  static const std::vector<WordSplitter> kAll = make_splitters();
  return kAll;
}

void for_each_cut(std::string_view token,
                  const std::function<void(std::string_view, std::string_view)>& visit) {
  constexpr size_t kLongestPiece = 2048;  // SentencePiece's 512 characters.
  for (size_t at = 1; at < token.size() && token.size() <= kLongestPiece; ++at) {
    if ((token[at] & 0xC0) != 0x80) visit(token.substr(0, at), token.substr(at));
  }
}

std::map<std::string, std::string> tokenizer_files_from_gguf(const GgufFile& file) {
  const Vocabulary vocabulary(file);
  const auto text = [](const SortedJson& json) {
    return json.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
  };
  std::map<std::string, std::string> files{
      {"tokenizer.json", text(vocabulary.tokenizer())},
      {"tokenizer_config.json", text(vocabulary.settings())},
      {"generation_config.json", text(vocabulary.generation())}};
  if (file.metadata.has("tokenizer.chat_template"))
    files["chat_template.jinja"] = file.metadata.text("tokenizer.chat_template");
  return files;
}

}  // namespace proa
