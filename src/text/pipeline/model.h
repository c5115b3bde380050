#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/pipeline/tokenizer_file.h"
#include "text/tokenizer.h"

namespace proa::pipeline {

// The stage that has the vocabulary, and turns one word into tokens.
class Model {
 public:
  virtual ~Model() = default;

  // Appends the word's tokens, with offsets into the word.
  virtual void encode(std::string_view word, Encoding& encoding) const = 0;

  virtual std::optional<int32_t> token_to_id(std::string_view token) const = 0;
  virtual std::optional<std::string_view> id_to_token(int32_t id) const = 0;

  // One more than the largest id.
  virtual int32_t size() const = 0;
};

std::unique_ptr<Model> make_bpe(const Spec& spec, ModelTables tables);

}  // namespace proa::pipeline
