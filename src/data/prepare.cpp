#include "data/prepare.h"

#include <algorithm>
#include <future>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "core/threads.h"
#include "data/judged_examples.h"
#include "data/labelled_examples.h"
#include "data/rows/header.h"
#include "io/tables/file_kinds.h"
#include "io/tables/rows.h"

namespace proa {
namespace {

// The size of a batch of rows, for each thread. These bound what is in memory.
constexpr size_t kBatchRows = 2048;
constexpr size_t kBatchBytes = 1 << 20;

size_t size_of(const RawRow& row) {
  if (const auto* json = std::get_if<std::string>(&row.content)) return json->size();
  if (const auto* plain = std::get_if<PlainText>(&row.content)) return plain->text.size();
  size_t size = 0;
  for (const auto& [name, text] : std::get<Cells>(row.content)) size += name.size() + text.size();
  return size;
}

bool continues(const RawRow& row) {
  const auto* plain = std::get_if<PlainText>(&row.content);
  return plain != nullptr && plain->continues;
}

class Preparer {
 public:
  Preparer(const DataSource& source, const RowOptions& options, const EncoderSource& make_encoder,
           PreparedWriter& writer)
      : source_(source), options_(options), make_encoder_(make_encoder), writer_(writer) {}

  DatasetReport run() {
    try {
      read_source([this](RawRow row) { return take(std::move(row)); });
    } catch (const InputError&) {
      // A fault in an earlier row comes first, and may be what misled the reader.
      if (!has_faulty_row_) finish();
      throw;
    }
    finish();
    if (report_.rows == 0) throw InputError("{}: has no rows", source_.path);
    report_.skipped_lines = skipped_.skipped_lines;
    return std::move(report_);
  }

 private:
  struct ParsedRow {
    int64_t line = 0;
    Sample sample;
    std::vector<float> targets;  // As in JudgedRow.
  };

  void read_source(const RowVisitor& visit) {
    const std::string& file = source_.path;
    const auto on_skip = [&](int64_t line) { skipped_.note(&DatasetReport::skipped_lines, line); };
    if (options_.kind == RowKind::labelled)
      return read_labelled_source(file, options_.labelled.medium, source_.mapping, visit, on_skip);
    if (options_.kind == RowKind::prompts) return prompts_.read(file, visit, on_skip);
    const auto is_header = [&](std::span<const std::string> columns) {
      return options_.kind == RowKind::unpaired ? fits_unpaired(columns)
                                                : fits_format(columns, formats());
    };
    const auto explain = [&](std::span<const std::string> columns) {
      return explain_unfit(columns, formats());
    };
    const auto read_documents = [&](TextStream& text, std::string_view opening) {
      const auto unit =
          options_.kind == RowKind::documents ? plain_unit(file, opening, type_) : std::nullopt;
      if (unit) read_plain_rows(text, *unit, visit);
      return unit.has_value();
    };
    read_mapped_rows(file, source_.mapping, {is_header, read_documents, {}, on_skip}, explain,
                     visit);
  }

  // Those that the source's type allows. A file of plain text has another kind of type.
  std::span<const RowFormat> formats() const {
    if (options_.kind == RowKind::documents)
      return formats_of_type(type_ == "erniekit" ? "text" : type_, document_formats());
    return formats_of_type(type_, holds_pairs(options_.kind) ? pair_formats() : reply_formats());
  }

  bool take(RawRow row) {
    rows_read_ += continues(row) ? 0 : 1;
    batch_bytes_ += size_of(row);
    batch_.push_back(std::move(row));
    if (batch_.size() >= kBatchRows * thread_count() ||
        batch_bytes_ >= kBatchBytes * thread_count()) {
      // The next batch is read while this one is tokenized.
      await_batch();
      bytes_read_ += std::exchange(batch_bytes_, 0);
      show_status(fmt::format("tokenizing {}: {}", source_.path, format_bytes(bytes_read_)));
      running_ =
          std::async(std::launch::async, &Preparer::process, this, std::exchange(batch_, {}));
    }
    return rows_read_ < source_.max_rows;
  }

  void await_batch() {
    has_faulty_row_ = true;
    if (running_.valid()) running_.get();
    has_faulty_row_ = false;
  }

  void finish() {
    await_batch();
    process(std::exchange(batch_, {}));
    show_status("");
  }

  std::string place_of(const RawRow& row) const {
    return row.place.empty() ? fmt::format("{}:{}", source_.path, row.line) : row.place;
  }

  // An error about a row's own file already starts with that.
  void at_place(const RawRow& row, const auto& action) const {
    try {
      action();
    } catch (const InputError& error) {
      const std::string place = place_of(row);
      if (std::string_view(error.what()).starts_with(place + ":")) throw;
      throw InputError("{}: {}{}", place, error.what(), source_.mapping.hint());
    }
  }

  void at_line(int64_t line, const auto& action) const { at_place({line}, action); }

  JudgedRow parse_one(const RowValue& row, std::span<const RowFormat> allowed) const {
    const bool reads_images = options_.images.has_value();
    if (options_.kind == RowKind::unpaired) return parse_unpaired(row, type_, reads_images);
    if (options_.kind == RowKind::reward_pairs) return parse_reward_pair(row, allowed);
    return {parse_row(row, allowed, reads_images)};
  }

  std::vector<ParsedRow> parse(std::vector<RawRow> rows) {
    std::vector<JudgedRow> samples(rows.size());
    const bool is_plain = rows.empty() || std::holds_alternative<PlainText>(rows[0].content);
    const std::span<const RowFormat> allowed = is_plain ? std::span<const RowFormat>() : formats();
    parallel_for(std::ssize(rows), [&](int64_t i) {
      if (auto* plain = std::get_if<PlainText>(&rows[i].content)) {
        samples[i].sample.emplace_back(Passage{std::move(plain->text)});
        return;
      }
      const RowValue row = RowValue::parse(rows[i], source_.path);
      at_line(rows[i].line, [&] { samples[i] = parse_one(source_.mapping.apply(row), allowed); });
    });
    std::vector<ParsedRow> parsed;
    for (size_t i = 0; i < rows.size(); ++i) {
      auto* document = std::get_if<Passage>(&samples[i].sample.front());
      if (document == nullptr) {
        parsed.push_back(
            {rows[i].line, std::move(samples[i].sample), std::move(samples[i].targets)});
        continue;
      }
      at_line(rows[i].line, [&] {
        for (Passage& passage : cutter_.add(std::move(document->text), continues(rows[i])))
          parsed.emplace_back(ParsedRow{rows[i].line}).sample.emplace_back(std::move(passage));
      });
    }
    return parsed;
  }

  void process_labelled(const std::vector<RawRow>& raw) {
    const Medium medium = options_.labelled.medium;
    if (encoder_ == nullptr && medium != Medium::image) encoder_ = &make_encoder_();
    const Tokenizer* tokenizer = encoder_ != nullptr ? &encoder_->tokenizer() : nullptr;
    const fs::path folder = media_folder(source_.path, medium, source_.media_dir);
    std::vector<LabelledRow> rows(raw.size());
    std::vector<Outcome> outcomes(raw.size());
    parallel_for(std::ssize(raw), [&](int64_t i) {
      const RowValue row = RowValue::parse(raw[i], source_.path);
      at_place(raw[i], [&] {
        rows[i] = parse_labelled_row(source_.mapping.apply(row), medium, folder,
                                     options_.labelled.splits_labels);
        rows[i].place = place_of(raw[i]);
        outcomes[i] = outcome_of(rows[i], tokenizer, options_);
      });
    });
    for (size_t i = 0; i < raw.size(); ++i) {
      if (medium != Medium::sound)
        at_place(raw[i], [&] { surveyor_.add(rows[i], outcomes[i].examples); });
      record(outcomes[i], raw[i].line, raw[i].place);
      // A dropped row keeps its place, so that max_seq_len does not change which are held out.
      if (outcomes[i].examples.empty()) writer_.add({{0}, {kIgnoreLabel}}, raw[i].line);
    }
  }

  void process_prompts(const std::vector<RawRow>& raw) {
    if (encoder_ == nullptr) encoder_ = &make_encoder_();
    std::vector<Outcome> outcomes(raw.size());
    parallel_for(std::ssize(raw), [&](int64_t i) {
      const RowValue row = RowValue::parse(raw[i], source_.path);
      at_place(raw[i], [&] {
        outcomes[i] = outcome_of(prompts_.parse(row), *encoder_, options_, image_folders_);
      });
    });
    for (size_t i = 0; i < raw.size(); ++i) record(outcomes[i], raw[i].line);
  }

  void process(std::vector<RawRow> rows) {
    if (options_.kind == RowKind::prompts) return process_prompts(rows);
    if (options_.kind == RowKind::labelled) return process_labelled(rows);
    std::vector<ParsedRow> parsed = parse(std::move(rows));
    const auto has_text = [](const ParsedRow& row) {
      return !std::holds_alternative<Example>(row.sample.front());
    };
    if (encoder_ == nullptr && std::ranges::any_of(parsed, has_text)) encoder_ = &make_encoder_();

    std::vector<Outcome> outcomes(parsed.size());
    parallel_for(std::ssize(parsed), [&](int64_t i) {
      at_line(parsed[i].line, [&] {
        auto& [line, sample, targets] = parsed[i];
        outcomes[i] = targets.empty()
                          ? outcome_of(std::move(sample), encoder_, options_, image_folders_)
                          : outcome_of(JudgedRow{std::move(sample), targets}, encoder_, options_,
                                       image_folders_);
      });
    });
    for (size_t i = 0; i < parsed.size(); ++i) record(outcomes[i], parsed[i].line);
  }

  void record(const Outcome& outcome, int64_t line, const std::string& place = "") {
    if (outcome.start_gap != std::exchange(end_gap_, outcome.end_gap)) {
      throw InputError("{}:{}: this tokenizer cannot take a document in parts; use shorter ones",
                       source_.path, line);
    }
    const bool is_new_row = !outcome.start_gap;
    if (is_new_row) {
      ++report_.rows;
      row_events_.clear();
    }
    for (const RowEvent event : outcome.events) {
      if (std::ranges::count(row_events_, event) == 0)
        report_.note(row_events_.emplace_back(event), line, place);
    }
    report_.special_tokens.insert(outcome.special_tokens.begin(), outcome.special_tokens.end());
    for (const Example& example : outcome.examples) {
      const int64_t tokens = std::ssize(example.ids);
      is_new_row ? writer_.add(example, std::exchange(line, 0), place)
                 : writer_.extend(example.ids);
      example_tokens_ = tokens + (is_new_row ? 0 : example_tokens_);
      report_.examples += is_new_row ? 1 : 0;
      report_.longest = std::max(report_.longest, example_tokens_);
      report_.tokens += tokens;
      report_.trained_tokens += is_new_row ? trained_tokens(example) : tokens;
    }
  }

  const DataSource& source_;
  const RowOptions& options_;
  const EncoderSource& make_encoder_;
  PreparedWriter& writer_;
  PromptReader prompts_{source_.mapping, options_.images.has_value()};
  std::string type_ = canonical_name(source_.type);
  std::vector<fs::path> image_folders_ =
      options_.images ? source_.image_folders() : std::vector<fs::path>();

  // The state of the thread that reads.
  std::vector<RawRow> batch_;
  size_t batch_bytes_ = 0;
  int64_t bytes_read_ = 0;
  int64_t rows_read_ = 0;
  bool has_faulty_row_ = false;
  DatasetReport skipped_;

  // The state of the thread that tokenizes.
  const ChatEncoder* encoder_ = nullptr;
  PassageCutter cutter_;
  std::optional<size_t> end_gap_;
  std::vector<RowEvent> row_events_;
  int64_t example_tokens_ = 0;
  DatasetReport report_;
  LabelSurveyor surveyor_{report_.labels};

  std::future<void> running_;  // Last, so that it is waited for before the rest is destroyed.
};

}  // namespace

std::unique_ptr<TokenStore> prepare_file(const DataSource& source, const RowOptions& options,
                                         const EncoderSource& encoder, PreparedWriter& writer) {
  return writer.finish(Preparer(source, options, encoder, writer).run());
}

}  // namespace proa
