#include "data/outcome.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/strings.h"
#include "data/images.h"
#include "data/truncation.h"

namespace proa {
namespace {

void note_special(const std::vector<std::string>& tokens, Outcome& outcome) {
  outcome.special_tokens.insert(outcome.special_tokens.end(), tokens.begin(), tokens.end());
  outcome.note_if(!tokens.empty(), &DatasetReport::special_text);
}

// To a model that is also for text alone, <image> is text in a row without images.
Json for_template(const Conversation& chat, const Json& messages, const RowOptions& options) {
  if (!options.images || options.images->is_optional) return messages;
  chat.refuse_unfilled_marks();
  return in_parts(messages);
}

std::vector<Example> encode(Sequence sequence, const ChatEncoder* encoder,
                            const RowOptions& options, Outcome& outcome) {
  if (auto* example = std::get_if<Example>(&sequence)) return {std::move(*example)};
  const auto max_tokens =
      options.truncation == Truncation::drop ? std::optional(options.max_seq_len) : std::nullopt;
  if (const auto* text = std::get_if<Completion>(&sequence)) {
    if (max_tokens && encoder->exceeds(text->prompt + text->completion, *max_tokens)) {
      outcome.note_if(true, &DatasetReport::too_long);
      return {};
    }
    if (!text->segments.empty())
      return {encoder->encode_segments(text->completion, text->segments)};
    note_special(encoder->special_tokens_in(text->prompt + text->completion), outcome);
    outcome.note_if(trim(text->completion).empty(), &DatasetReport::empty_reply);
    return {encoder->encode_completion(text->prompt, text->completion)};
  }
  auto& chat = std::get<Conversation>(sequence);
  if (options.mask_history && options.kind != RowKind::pairs) chat.ignore_history();
  // A model that is served without thoughts is trained without them.
  if (options.removes_thoughts || !chat.thinks().value_or(encoder->chat_template().thinks()))
    outcome.note_if(chat.remove_thoughts(), &DatasetReport::lost_reasoning);
  outcome.note_if(true, &DatasetReport::conversations);
  if (std::ranges::count(chat.train_reply(), true) == 0) {
    outcome.note_if(true, chat.train_reply().empty() ? &DatasetReport::unlabelled
                                                     : &DatasetReport::marked_untrained);
    return {};
  }
  EncodedChat encoded = encoder->encode(for_template(chat, chat.messages(), options), chat.tools(),
                                        chat.train_reply(), &chat.variables(), max_tokens);
  note_special(encoded.special_tokens_in_data, outcome);
  outcome.note_if(chat.has_empty_reply(), &DatasetReport::empty_reply);
  outcome.note_if(encoded.is_repaired, &DatasetReport::repaired);
  outcome.note_if(encoded.is_too_long, &DatasetReport::too_long);
  if (encoded.is_too_long && options.kind == RowKind::pairs) return {};
  return std::move(encoded.examples);
}

void train_on_prompt(Example& row) {
  row.labels = row.ids;
  for (const ExampleImage& image : row.images)
    std::fill_n(row.labels.begin() + image.start, image.end() - image.start, kIgnoreLabel);
}

void check_ids(const Example& example, int64_t vocab_size) {
  const auto check = [&](std::string_view name, size_t position, int32_t id) {
    if (id < 0) {
      throw InputError("{}[{}] is {}; ids start at 0, and only a label can be {}", name, position,
                       id, kIgnoreLabel);
    }
    if (vocab_size > 0 && id >= vocab_size) {
      throw InputError("{}[{}] is {}, but the model has only {} tokens; use its own tokenizer",
                       name, position, id, vocab_size);
    }
  };
  for (size_t i = 0; i < example.ids.size(); ++i) {
    check("input_ids", i, example.ids[i]);
    if (example.labels[i] != kIgnoreLabel) check("labels", i, example.labels[i]);
  }
}

// Cuts or drops what is too long, then drops what has nothing to learn. The rows share their fate.
bool fit(std::span<Example> rows, const RowOptions& options, Outcome& outcome) {
  const Fit result = truncate(rows, options);
  outcome.note_if(result == Fit::too_long, &DatasetReport::too_long);
  if (result == Fit::too_long) return false;
  const bool teaches = std::ranges::all_of(rows, trained_tokens);
  outcome.note_if(!teaches, &DatasetReport::unlabelled);
  outcome.note_if(teaches && result == Fit::cut, &DatasetReport::truncated);
  return teaches;
}

Outcome document_of(Sequence sequence, const ChatEncoder* encoder, int64_t vocab_size) {
  Outcome outcome;
  Example document;
  if (const auto* passage = std::get_if<Passage>(&sequence); passage == nullptr) {
    document = std::get<Example>(std::move(sequence));
  } else if (!trim(passage->text).empty()) {
    note_special(encoder->special_tokens_in(passage->text), outcome);
    EncodedPassage encoded = encoder->encode_passage(*passage);
    document = {encoded.ids, std::move(encoded.ids)};
    if (!passage->is_first()) outcome.start_gap = encoded.start_gap;
    if (!passage->is_last()) outcome.end_gap = encoded.end_gap;
  }
  check_ids(document, vocab_size);
  const bool teaches = trained_tokens(document) > 0 || outcome.start_gap || outcome.end_gap;
  outcome.note_if(!teaches, &DatasetReport::empty_document);
  if (teaches) outcome.examples.push_back(std::move(document));
  return outcome;
}

}  // namespace

void Outcome::note_if(bool happened, RowEvent event) {
  if (happened && std::ranges::count(events, event) == 0) events.push_back(event);
}

Outcome outcome_of(Sample sample, const ChatEncoder* encoder, const RowOptions& options,
                   std::span<const fs::path> image_folders) {
  if (options.kind == RowKind::documents)
    return document_of(std::move(sample.front()), encoder, options.vocab_size);
  Outcome outcome;
  std::vector<Example> rows;
  bool has_labels = true;
  std::optional<RowImages> images;
  if (options.images) images.emplace(*options.images, image_folders);
  for (Sequence& sequence : sample) {
    const auto* chat = std::get_if<Conversation>(&sequence);
    if (options.train_on_prompt && options.kind != RowKind::pairs && chat != nullptr &&
        chat->has_marked_reply()) {
      throw InputError(
          "train_on_prompt would train a reply that is marked as untrained; remove the key or the "
          "mark");
    }
    const auto sources = chat != nullptr ? chat->shown() : std::vector<ShownMedia>();
    std::vector<Example> found = encode(std::move(sequence), encoder, options, outcome);
    if (images && !found.empty() && encoder != nullptr)
      images->place(sources, encoder->tokenizer(), found,
                    std::ranges::count(outcome.events, &DatasetReport::too_long) == 0);
    has_labels &= !found.empty();
    rows.insert(rows.end(), found.begin(), found.end());
  }
  for (const Example& row : rows) check_ids(row, options.vocab_size);
  if (options.kind != RowKind::pairs) {
    outcome.note_if(rows.size() > 1, &DatasetReport::split);
    for (Example& row : rows) {
      if (!fit({&row, 1}, options, outcome)) continue;
      if (options.train_on_prompt) train_on_prompt(row);
      outcome.examples.push_back(std::move(row));
    }
  } else if (has_labels && fit(rows, options, outcome)) {
    const bool is_choice = rows.size() == 2 && rows[0].ids != rows[1].ids;
    outcome.note_if(!is_choice, &DatasetReport::no_choice);
    if (is_choice) outcome.examples.push_back(pair_of(rows[0], rows[1], options.share_prompts));
  }
  return outcome;
}

Outcome outcome_of(const PromptRow& row, const ChatEncoder& encoder, const RowOptions& options,
                   std::span<const fs::path> image_folders) {
  Outcome outcome;
  const Json& facts = *row.facts;
  const auto* chat = std::get_if<Conversation>(&row.sequence);
  outcome.note_if(chat != nullptr, &DatasetReport::conversations);
  Example prompt{chat == nullptr
                     ? encoder.encode_prompt(facts["prompt"].get<std::string>())
                     : encoder.encode_prompt(for_template(*chat, facts["messages"], options),
                                             chat->tools(), chat->variables())};
  prompt.labels.assign(prompt.ids.size(), kIgnoreLabel);
  prompt.ids.push_back(prompt.labels.emplace_back(encoder.tokenizer().eos_id().value_or(0)));
  if (options.images && chat != nullptr)
    RowImages(*options.images, image_folders)
        .place(chat->shown(), encoder.tokenizer(), {&prompt, 1}, true);
  check_ids(prompt, options.vocab_size);
  RowOptions limits = options;
  if (options.truncation != Truncation::left) limits.truncation = Truncation::drop;
  if (!fit({&prompt, 1}, limits, outcome)) return outcome;
  prompt.facts = to_json_line(facts);
  outcome.examples.push_back(std::move(prompt));
  return outcome;
}

}  // namespace proa
