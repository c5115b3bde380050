// simdjson parses the file, and the long tables go straight into flat vectors. Only the rest
// becomes Json, which would take many times the memory for them.
#include "text/tokenizer/tokenizer_file.h"

#include <simdjson.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa::pipeline {
namespace {

namespace dom = simdjson::dom;

// Whether the element is a list of two, which then go to `first` and `second`.
template <class First, class Second>
bool read_pair(dom::element element, First& first, Second& second) {
  dom::array pair;
  return element.get(pair) == simdjson::SUCCESS && pair.size() == 2 &&
         pair.at(0).get(first) == simdjson::SUCCESS && pair.at(1).get(second) == simdjson::SUCCESS;
}

class TokenizerReader {
 public:
  explicit TokenizerReader(std::string file) : file_(std::move(file)) {}

  TokenizerFile read(std::string_view text) && {
    if (text.starts_with("\uFEFF")) text.remove_prefix(std::string_view("\uFEFF").size());
    dom::parser parser;
    dom::element root;
    simdjson::error_code error = parser.allocate(text.size(), kMaxJsonDepth);
    if (error == simdjson::SUCCESS) error = parser.parse(text.data(), text.size()).get(root);
    if (error != simdjson::SUCCESS) {
      parse_json(text, file_);  // Unlike simdjson, this names the line of the fault.
      throw InputError("{}: {}", file_, simdjson::error_message(error));
    }
    auto spec =
        std::make_shared<Json>(root.is_object() ? read_members(root, false) : as_json(root));
    return {Spec(std::move(spec), file_), std::move(tables_)};
  }

 private:
  Json as_json(dom::element element) const { return parse_json(simdjson::minify(element), file_); }

  // Reads the top level, or the object `model`, whose tables are left empty in the result.
  Json read_members(dom::element object, bool is_model) {
    Json::object_t members;
    for (const auto [key, value] : dom::object(object)) {
      Json member = value.is_object() ? Json::object() : Json::array();
      if (!is_model && key == "model" && value.is_object()) {
        member = read_members(value, true);
      } else if (is_model && key == "vocab" && value.is_object()) {
        read_vocab(dom::object(value));
      } else if (is_model && key == "vocab" && value.is_array()) {
        read_scored_vocab(dom::array(value));
      } else if (is_model && key == "merges" && value.is_array()) {
        read_merges(dom::array(value));
      } else {
        member = as_json(value);
      }
      members[std::string(key)] = std::move(member);
    }
    return members;
  }

  void read_vocab(dom::object vocab) {
    tables_.vocab.reserve(vocab.size());
    for (const auto [token, value] : vocab) {
      uint64_t id = 0;
      if (value.get(id) != simdjson::SUCCESS || id > kMaxTokenId) {
        throw InputError("{}: model.vocab[\"{:.80}\"] is not an id from 0 to {}", file_, token,
                         kMaxTokenId);
      }
      tables_.vocab.emplace_back(token, id);
    }
  }

  // Unigram lists [token, score] in the order of the ids.
  void read_scored_vocab(dom::array vocab) {
    for (const dom::element entry : vocab) {
      std::string_view token;
      double score = 0;
      const size_t id = tables_.vocab.size();
      if (!read_pair(entry, token, score))
        throw InputError("{}: model.vocab[{}] is not a token with its score", file_, id);
      tables_.vocab.emplace_back(token, id);
      tables_.scores.push_back(score);
    }
  }

  void read_merges(dom::array merges) {
    tables_.merges.reserve(merges.size());
    for (const dom::element merge : merges) {
      std::string_view left, right, joined;
      const bool is_string = merge.get(joined) == simdjson::SUCCESS;
      if (joined.starts_with("#version")) continue;
      if (is_string && std::ranges::count(joined, ' ') == 1) {
        left = joined.substr(0, joined.find(' '));
        right = joined.substr(left.size() + 1);
      } else if (!read_pair(merge, left, right)) {
        throw InputError(R"({}: model.merges[{}] is not a merge; expected "a b" or ["a", "b"])",
                         file_, tables_.merges.size());
      }
      tables_.merges.emplace_back(left, right);
    }
  }

  std::string file_;
  ModelTables tables_;
};

}  // namespace

TokenizerFile read_tokenizer_file(const fs::path& path) {
  if (const fs::path folder = path.parent_path(); !fs::exists(path)) {
    if (has_tokenizer_json(folder))
      return TokenizerReader(find_tokenizer_file(folder)).read(read_tokenizer_json(folder));
    throw InputError("{}: no such file; save the model's tokenizer with transformers to make one",
                     path.string());
  }
  const MappedFile file(path);
  return TokenizerReader(path.string()).read(file.bytes());
}

}  // namespace proa::pipeline
