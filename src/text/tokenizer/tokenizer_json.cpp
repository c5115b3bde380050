#include "text/tokenizer/tokenizer_json.h"

#include "text/tokenizer/conversion.h"

namespace proa {

fs::path find_tokenizer_file(const fs::path& folder) {
  if (fs::exists(folder / "tokenizer.json")) return folder / "tokenizer.json";
  if (fs::exists(folder / "vocab.json") && fs::exists(folder / "merges.txt"))
    return folder / "vocab.json";
  if (fs::exists(folder / "vocab.txt")) return {};  // It has a reader of its own.
  for (const char* name : {"tokenizer.model", "sentencepiece.bpe.model", "tekken.json"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  return {};
}

bool has_tokenizer_json(const fs::path& folder) {
  return !find_tokenizer_file(folder).empty();
}

std::string read_tokenizer_json(const fs::path& folder) {
  const fs::path file = find_tokenizer_file(folder);
  if (file.empty() || file.filename() == "tokenizer.json")
    return read_file(folder / "tokenizer.json");
  const auto convert = file.extension() == ".model" ? from_sentencepiece
                       : file.stem() == "tekken"    ? from_tekken
                                                    : from_vocab_and_merges;
  return convert(file, Spec::read_if_present(folder / "tokenizer_config.json")).dump();
}

}  // namespace proa
