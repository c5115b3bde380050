// vocab.json and merges.txt hold only the tables. The tokenizer's class implies the rest.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/strings.h"
#include "core/unicode.h"
#include "text/tokenizer/conversion.h"

namespace proa {
namespace {

// A class of transformers, with the start of the model types that have it by default.
struct BpeClass {
  std::string_view name;
  std::string_view model_type;
  std::string_view special_tokens;  // ROLE=TOKEN, for the roles that the files do not name.
};

constexpr auto kBpeClasses = std::to_array<BpeClass>({
    {"GPT2Tokenizer", "gpt2", "eos_token=<|endoftext|>,unk_token=<|endoftext|>"},
    {"Qwen2Tokenizer", "qwen", "eos_token=<|endoftext|>,unk_token=<|endoftext|>"},
    {"RobertaTokenizer", "roberta",
     "cls_token=<s>,sep_token=</s>,unk_token=<unk>,pad_token=<pad>,mask_token=<mask>"},
});

constexpr const char* kQwenWords = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                   R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

const BpeClass& bpe_class_of(const fs::path& folder, const Spec& settings) {
  const Spec config = Spec::read_if_present(folder / "config.json");
  const std::string name = declared_tokenizer_class(folder, settings);
  const std::string model_type = config["model_type"].string("");
  for (const BpeClass& each : kBpeClasses) {
    if (name.empty() ? model_type.starts_with(each.model_type) : name.starts_with(each.name))
      return each;
  }
  settings["tokenizer_class"].refuse(
      "GPT2Tokenizer, Qwen2Tokenizer or RobertaTokenizer, unless there is a tokenizer.json");
}

SortedJson read_bpe_vocab(const fs::path& file) {
  SortedJson vocab = SortedJson::parse(read_file(file), nullptr, /*allow_exceptions=*/false);
  const auto is_id = [](const SortedJson& value) { return value.is_number_unsigned(); };
  if (!vocab.is_object() || !std::all_of(vocab.begin(), vocab.end(), is_id))
    throw InputError("{}: expected a JSON object of tokens and their ids", file.string());
  return vocab;
}

SortedJson read_bpe_merges(const fs::path& file) {
  const std::string text = read_file(file);
  if (find_invalid_utf8(text) != std::string::npos)
    throw InputError("{}: the text is not UTF-8; download the file again", file.string());
  SortedJson merges = SortedJson::array();
  for (const std::string& line :
       split_list(text.substr(text.starts_with("\uFEFF") ? 3 : 0), '\n')) {
    if (line.starts_with("#version")) continue;
    if (std::ranges::count(line, ' ') != 1)
      throw InputError("{}: \"{:.80}\" is no merge; expected two tokens", file.string(), line);
    merges.push_back(line);
  }
  return merges;
}

}  // namespace

SortedJson from_vocab_and_merges(const fs::path& vocab_file, const Spec& settings) {
  const fs::path folder = vocab_file.parent_path();
  const BpeClass& kind = bpe_class_of(folder, settings);
  SortedJson file{{"version", "1.0"},
                  {"model",
                   {{"type", "BPE"},
                    {"vocab", read_bpe_vocab(vocab_file)},
                    {"merges", read_bpe_merges(folder / "merges.txt")}}}};
  WholeTokens tokens(folder, settings, file["model"]["vocab"]);
  SortedJson roles = tokens.mark_roles(split_list(kind.special_tokens));
  file["added_tokens"] = tokens.in_order_of_ids();

  const bool adds_space = settings["add_prefix_space"].flag(false);
  const bool is_qwen = kind.model_type == "qwen";
  const SortedJson bytes{{"type", "ByteLevel"},
                         {"add_prefix_space", adds_space},
                         {"trim_offsets", true},
                         {"use_regex", !is_qwen}};
  file["pre_tokenizer"] = file["decoder"] = bytes;
  if (is_qwen) {
    file["normalizer"] = {{"type", "NFC"}};
    file["pre_tokenizer"] = bytes_of_matches(kQwenWords, adds_space);
  }
  file["post_processor"] = framing(settings, roles);
  if (kind.model_type == "roberta") {
    file["post_processor"] = {{"type", "RobertaProcessing"},
                              {"cls", roles["cls_token"]},
                              {"sep", roles["sep_token"]},
                              {"trim_offsets", true},
                              {"add_prefix_space", adds_space}};
  }
  return file;
}

}  // namespace proa
