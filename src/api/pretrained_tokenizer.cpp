// The public tokenizer, and its padded batches.
#include "api/pretrained.h"
#include "core/threads.h"
#include "data/input_builder.h"
#include "proa/ops.h"
#include "text/tokenizer/named_tokens.h"

namespace proa::pretrained {
namespace {

std::shared_ptr<Tokenizer::Parts> open_tokenizer(const fs::path& folder) {
  auto parts = std::make_shared<Tokenizer::Parts>(folder, proa::Tokenizer::load(folder));
  const NamedTokens named = read_named_tokens(folder);
  if (const auto found = named.find("pad_token"); found != named.end() && found->second)
    parts->padding_id = parts->tokenizer.token_to_id(*found->second);
  return parts;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& name)
    : parts_(open_tokenizer(locate_model(name, "", ModelParts::tokenizer).tokenizer_folder())) {}

std::vector<int32_t> Tokenizer::encode(std::string_view text, bool adds_special_tokens) const {
  return parts_->tokenizer.encode_ids(text, AddSpecial{adds_special_tokens});
}

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skips_special_tokens) const {
  return parts_->tokenizer.decode(ids, skips_special_tokens);
}

Inputs Tokenizer::operator()(const std::vector<std::string>& texts, const Options& options) const {
  const auto& [pairs, max_length, pads_left] = options;
  if (!pairs.empty() && pairs.size() != texts.size())
    throw InputError("there are {} texts, but {} second texts", texts.size(), pairs.size());
  const InputBuilder builder(parts_->tokenizer, INT32_MAX, max_length.value_or(INT32_MAX), false);
  std::vector<Example> rows(texts.size());
  parallel_for(std::ssize(rows), [&](int64_t i) {
    rows[i] = builder(texts[i], pairs.empty() ? std::nullopt : std::optional(pairs[i])).example;
  });

  size_t length = 0;
  for (const Example& row : rows) length = std::max(length, row.ids.size());
  const int32_t padding = parts_->padding_id.value_or(parts_->tokenizer.eos_id().value_or(0));
  std::vector<int64_t> ids(rows.size() * length, padding);
  std::vector<int64_t> types(ids.size());
  std::vector<uint8_t> mask(ids.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const Example& row = rows[i];
    const size_t start = i * length + (pads_left ? length - row.ids.size() : 0);
    for (int64_t place = 0; place < std::ssize(row.ids); ++place) {
      ids[start + place] = row.ids[place];
      mask[start + place] = 1;
      types[start + place] = row.second_segment > 0 && place >= row.second_segment ? 1 : 0;
    }
  }
  const Shape shape{std::ssize(rows), static_cast<int64_t>(length)};
  return {tensor(ids, shape), cast(tensor(mask, shape), DType::boolean),
          pairs.empty() ? Tensor() : tensor(types, shape)};
}

}  // namespace proa::pretrained
