#include "data/dataset.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "core/threads.h"
#include "data/file_kinds.h"
#include "data/readers.h"
#include "data/row_formats.h"
#include "data/text_file.h"
#include "data/token_file.h"

namespace proa {
namespace {

constexpr size_t kBatchRows = 1024;  // Bounds the parsed rows held at once.
constexpr size_t kPlacesShown = 3;

using Event = Tally DatasetReport::*;

// What became of one row.
struct Outcome {
  std::vector<Example> examples;
  std::vector<Event> events;
  std::vector<std::string> special_tokens;

  void note_if(bool happened, Event event) {
    if (happened && std::ranges::count(events, event) == 0) events.push_back(event);
  }
};

std::vector<Example> encode(Sequence sequence, const ChatEncoder* encoder, Outcome& outcome) {
  if (auto* example = std::get_if<Example>(&sequence)) return {std::move(*example)};
  const auto note_special = [&](const std::vector<std::string>& tokens) {
    outcome.special_tokens.insert(outcome.special_tokens.end(), tokens.begin(), tokens.end());
    outcome.note_if(!tokens.empty(), &DatasetReport::special_text);
  };
  if (const auto* text = std::get_if<Completion>(&sequence)) {
    note_special(encoder->special_tokens_in(text->prompt + text->completion));
    outcome.note_if(trim(text->completion).empty(), &DatasetReport::empty_reply);
    return {encoder->encode_completion(text->prompt, text->completion)};
  }
  const auto& chat = std::get<Conversation>(sequence);
  outcome.note_if(true, &DatasetReport::conversations);
  if (std::ranges::count(chat.train_reply(), true) == 0) return {};
  EncodedChat encoded = encoder->encode(chat.messages(), chat.tools(), chat.train_reply());
  note_special(encoded.special_tokens_in_data);
  outcome.note_if(chat.has_empty_reply(), &DatasetReport::empty_reply);
  outcome.note_if(encoded.dropped_reasoning > 0, &DatasetReport::dropped_reasoning);
  outcome.note_if(encoded.dropped_tool_calls > 0, &DatasetReport::dropped_tool_calls);
  return std::move(encoded.examples);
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

// Cuts or drops what is too long, then drops what has nothing to learn. The rows share their fate,
// and lose the same start.
bool fit(std::span<Example> rows, const DatasetOptions& options, Outcome& outcome) {
  int64_t excess = 0;
  int64_t prompt_excess = 0;
  for (const Example& row : rows) {
    excess = std::max(excess, std::ssize(row.ids) - options.max_seq_len);
    if (options.pairs)
      prompt_excess = std::max(prompt_excess, prompt_length(row) - options.max_prompt_len);
  }
  const bool cuts_left = options.truncation == Truncation::left;
  if ((excess > 0 && options.truncation == Truncation::drop) || (prompt_excess > 0 && !cuts_left)) {
    outcome.note_if(true, &DatasetReport::too_long);
    return false;
  }
  excess = std::max(excess, prompt_excess);
  for (Example& row : rows.first(excess > 0 ? rows.size() : 0)) {
    for (std::vector<int32_t>* tokens : {&row.ids, &row.labels}) {
      const auto first = tokens->begin() + std::min(cuts_left ? excess : 0, std::ssize(*tokens));
      *tokens = std::vector(first, first + std::min(options.max_seq_len, tokens->end() - first));
    }
  }
  const bool teaches = std::ranges::all_of(rows, trained_tokens);
  outcome.note_if(!teaches, &DatasetReport::unlabelled);
  outcome.note_if(teaches && excess > 0, &DatasetReport::truncated);
  return teaches;
}

Outcome document_of(Sequence sequence, const ChatEncoder* encoder, int64_t vocab_size) {
  Outcome outcome;
  const auto* text = std::get_if<Completion>(&sequence);
  const bool is_text = text != nullptr;
  Example document;
  if (!is_text || !trim(text->completion).empty()) {
    document = std::move(encode(std::move(sequence), encoder, outcome).front());
  }
  if (is_text) document.labels = document.ids;
  check_ids(document, vocab_size);
  const bool teaches = !document.ids.empty() && trained_tokens(document) > 0;
  outcome.note_if(!teaches, &DatasetReport::empty_document);
  if (teaches) outcome.examples.push_back(std::move(document));
  return outcome;
}

Outcome examples_of(Sample sample, const ChatEncoder* encoder, const DatasetOptions& options) {
  if (options.documents) return document_of(std::move(sample.front()), encoder, options.vocab_size);
  Outcome outcome;
  std::vector<Example> rows;
  bool has_labels = true;
  for (Sequence& sequence : sample) {
    const std::vector<Example> found = encode(std::move(sequence), encoder, outcome);
    has_labels &= !found.empty();
    rows.insert(rows.end(), found.begin(), found.end());
  }
  for (const Example& row : rows) check_ids(row, options.vocab_size);
  outcome.note_if(!has_labels, &DatasetReport::unlabelled);
  if (!options.pairs) {
    outcome.note_if(rows.size() > 1, &DatasetReport::split);
    for (Example& row : rows) {
      if (fit({&row, 1}, options, outcome)) outcome.examples.push_back(std::move(row));
    }
  } else if (has_labels && fit(rows, options, outcome)) {
    const bool is_choice = rows.size() == 2 && rows[0].ids != rows[1].ids;
    outcome.note_if(!is_choice, &DatasetReport::no_choice);
    if (is_choice) outcome.examples.push_back(pair_of(rows[0], rows[1], options.share_prompts));
  }
  return outcome;
}

class Loader {
 public:
  Loader(const DatasetOptions& options, const std::function<const ChatEncoder&()>& make_encoder)
      : options_(options), make_encoder_(make_encoder) {
    dataset_.report.max_seq_len = options.max_seq_len;
    if (options.pairs) dataset_.report.max_prompt_len = options.max_prompt_len;
  }

  void add_file(const std::string& file, const std::string& type) {
    const int64_t rows_before = dataset_.report.rows;
    is_token_file(file) ? add_token_file(file) : add_text_file(file, canonical_name(type));
    if (dataset_.report.rows == rows_before) throw InputError("{}: has no rows", file);
    dataset_.files.push_back({file, std::ssize(dataset_.rows)});
  }

  Dataset finish() && { return std::move(dataset_); }

 private:
  void add_token_file(const std::string& file) {
    if (!options_.documents) throw InputError("{}: a file of documents needs stage PT", file);
    int64_t number = 0;
    read_token_file(file, [&](Example document) {
      const std::string place = fmt::format("{}:{}", file, ++number);
      try {
        record(document_of(std::move(document), nullptr, options_.vocab_size), place);
      } catch (const InputError& error) {
        throw InputError("{}: {}", place, error.what());
      }
    });
  }

  void add_text_file(const std::string& file, const std::string& type) {
    const std::string text = read_text_file(file);
    const auto unit = options_.documents ? plain_unit(file, text, type) : std::nullopt;
    const std::span<const RowFormat> formats =
        options_.documents
            ? formats_of_type(unit || type == "erniekit" ? "text" : type, document_formats())
            : formats_of_type(type, options_.pairs ? pair_formats() : reply_formats());
    std::vector<RawRow> batch;
    const auto flush = [&] { add_rows(std::exchange(batch, {}), file, formats); };
    const auto visit = [&](RawRow row) {
      batch.push_back(std::move(row));
      if (batch.size() == kBatchRows) flush();
    };
    const auto is_header = [&](std::span<const std::string> columns) {
      return has_format(columns, formats);
    };
    try {
      if (unit) {
        read_plain_rows(text, *unit, visit);
      } else if (trim(text).empty() || is_json(file, text)) {
        read_json_rows(text, file, visit);
      } else if (!read_table_rows(text, file, is_header, visit)) {
        throw InputError("{}:1: found no header line; name the columns {}", file,
                         describe_keys(formats));
      }
    } catch (const InputError&) {
      flush();  // A fault in an earlier row comes first, and may be what misled the reader.
      throw;
    }
    flush();
  }

  void add_rows(const std::vector<RawRow>& rows, const std::string& file,
                std::span<const RowFormat> formats) {
    const auto place = [&](size_t i) { return fmt::format("{}:{}", file, rows[i].line); };
    const auto at_row = [&](size_t i, const auto& action) {
      try {
        action();
      } catch (const InputError& error) {
        throw InputError("{}: {}", place(i), error.what());
      }
    };

    std::vector<Sample> samples(rows.size());
    parallel_for(std::ssize(rows), [&](int64_t i) {
      const RowValue row = RowValue::parse(rows[i], file);
      at_row(i, [&] { samples[i] = parse_row(row, formats); });
    });
    const auto is_text = [](const Sample& sample) {
      return !std::holds_alternative<Example>(sample.front());
    };
    if (encoder_ == nullptr && std::ranges::any_of(samples, is_text)) encoder_ = &make_encoder_();

    std::vector<Outcome> outcomes(rows.size());
    parallel_for(std::ssize(rows), [&](int64_t i) {
      at_row(i, [&] { outcomes[i] = examples_of(std::move(samples[i]), encoder_, options_); });
    });
    for (size_t i = 0; i < rows.size(); ++i) record(std::move(outcomes[i]), place(i));
  }

  void record(Outcome outcome, const std::string& place) {
    DatasetReport& report = dataset_.report;
    ++report.rows;
    for (const Event event : outcome.events) {
      Tally& tally = report.*event;
      if (++tally.count <= kPlacesShown) tally.first_places.push_back(place);
    }
    report.special_tokens.insert(outcome.special_tokens.begin(), outcome.special_tokens.end());
    const int64_t first = std::ssize(dataset_.examples);
    if (!outcome.examples.empty())
      dataset_.rows.push_back({first, first + std::ssize(outcome.examples)});
    for (Example& example : outcome.examples) {
      report.tokens += std::ssize(example.ids);
      report.trained_tokens += trained_tokens(example);
      dataset_.examples.push_back(std::move(example));
      dataset_.places.push_back(place);
    }
  }

  const DatasetOptions& options_;
  const std::function<const ChatEncoder&()>& make_encoder_;
  const ChatEncoder* encoder_ = nullptr;
  Dataset dataset_;
};

// A sentence for each tally that is not zero.
std::vector<std::string> describe_tallies(const DatasetReport& report) {
  std::vector<std::string> sentences;
  const auto say = [&](const Tally& tally, std::string_view what, std::string_view remedy = "") {
    if (tally.count == 0) return;
    sentences.push_back(fmt::format("{} of {} rows {} ({}{}){}{}", tally.count, report.rows, what,
                                    fmt::join(tally.first_places, ", "),
                                    tally.count > kPlacesShown ? ", ..." : "",
                                    remedy.empty() ? "" : "; ", remedy));
  };
  const bool limits_prompt =
      report.max_prompt_len > 0 && report.max_prompt_len < report.max_seq_len;
  say(report.too_long,
      fmt::format(
          "dropped for having over {} tokens{}", report.max_seq_len,
          limits_prompt ? fmt::format(", or over {} in the prompt", report.max_prompt_len) : ""),
      limits_prompt ? "raise max_seq_len and max_prompt_len, or set truncation_strategy"
                    : "raise max_seq_len or set truncation_strategy");
  say(report.no_choice,
      "dropped because their replies are the same, or the chat template splits one");
  say(report.unlabelled, "dropped for having no token to train",
      "each needs a reply that starts within max_seq_len");
  say(report.empty_document, "dropped for being empty");
  say(report.truncated, fmt::format("cut to {} tokens", report.max_seq_len));
  say(report.special_text, fmt::format("spell out {}", fmt::join(report.special_tokens, " ")),
      "the model sees that as a special token, not as text");
  say(report.empty_reply, "have an empty reply", "that teaches the model to say nothing");
  say(report.dropped_reasoning, "have reasoning that the chat template leaves out");
  say(report.dropped_tool_calls, "have tool calls that the chat template leaves out",
      "set template to one that renders them");
  say(report.split, "split into several examples, as the chat template rewrites earlier turns");
  return sentences;
}

}  // namespace

std::vector<Example> Dataset::examples_of(std::span<const int64_t> numbers) const {
  std::vector<Example> found;
  for (const int64_t number : numbers) {
    for (int64_t i = rows[number].begin; i < rows[number].end; ++i)
      found.emplace_back(examples[i]).identity = first_identity + i;
  }
  return found;
}

int64_t Dataset::most_examples(int64_t row_count) const {
  int64_t most = 0;
  for (const Row& row : rows) most = std::max(most, row.end - row.begin);
  return most * std::min(row_count, size());
}

uint64_t Dataset::checksum() const {
  uint64_t hash = 0;
  const auto add = [&](const auto& values) {
    hash = XXH64(values.data(), std::span(values).size_bytes(), hash);
  };
  for (const Example& example : examples) {
    add(example.ids);
    add(example.labels);
  }
  // Stored runs without packing or mixing have a checksum of the examples alone.
  bool is_plain = rows.size() == examples.size();
  for (int64_t i = 0; is_plain && i < size(); ++i) is_plain = rows[i] == Row{i, i + 1};
  if (!is_plain) add(rows);
  return hash;
}

std::vector<bool> Dataset::label_set(int64_t vocabulary) const {
  std::vector<bool> is_label(vocabulary);
  for (const Example& example : examples) {
    for (const int32_t label : example.labels) {
      if (label != kIgnoreLabel) is_label[label] = true;
    }
  }
  return is_label;
}

Dataset load_dataset(const DatasetOptions& options,
                     const std::function<const ChatEncoder&()>& encoder) {
  const size_t files = options.paths.size();
  const size_t types = options.types.size();
  if (files == 0) throw InputError("no data file is given; set the dataset's path");
  if (types > 1 && types != files) {
    throw InputError("{} dataset types for {} file(s); give one for all, or one for each", types,
                     files);
  }
  Loader loader(options, encoder);
  for (size_t i = 0; i < files; ++i) {
    loader.add_file(options.paths[i], types == 0 ? "" : options.types[i % types]);
  }
  Dataset dataset = std::move(loader).finish();
  if (dataset.examples.empty()) {
    throw InputError("{}: no row is left: {}", fmt::join(options.paths, ", "),
                     fmt::join(describe_tallies(dataset.report), ". "));
  }
  return dataset;
}

void log_report(const Dataset& dataset, std::string_view name) {
  size_t longest = 0;
  for (const Example& example : dataset.examples) longest = std::max(longest, example.ids.size());
  inform("{}: {} examples, {} tokens of which {} are trained; the longest has {}", name,
         dataset.examples.size(), dataset.report.tokens, dataset.report.trained_tokens, longest);
  for (const std::string& sentence : describe_tallies(dataset.report)) {
    warn("{}: {}", name, sentence);
  }
}

}  // namespace proa
