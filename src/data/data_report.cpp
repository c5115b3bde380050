#include "data/data_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"

namespace proa {
namespace {

constexpr size_t kPlacesShown = 3;
constexpr uint64_t kLargestCount = uint64_t{1} << 48;

using Report = DatasetReport;
constexpr std::array kSums{&Report::rows, &Report::examples, &Report::tokens,
                           &Report::trained_tokens};
constexpr std::array kTallies{
    &Report::conversations,  &Report::too_long,   &Report::unlabelled,   &Report::empty_document,
    &Report::no_choice,      &Report::truncated,  &Report::special_text, &Report::empty_reply,
    &Report::lost_reasoning, &Report::repaired,   &Report::split,        &Report::marked_untrained,
    &Report::skipped_lines,  &Report::empty_text, &Report::long_sound};

// Visits the fields in their stored order.
void for_each_field(auto& report, const auto& visit) {
  visit(report.longest);
  visit(report.special_tokens);
  auto& [names, places, rows, tagged_rows, lists, fewest, most, fewest_place, most_place] =
      report.labels;
  for (auto* texts : {&names, &places}) visit(*texts);
  for (auto* count : {&rows, &tagged_rows, &lists, &fewest, &most}) visit(*count);
  for (auto* place : {&fewest_place, &most_place}) visit(*place);
  for (const auto sum : kSums) visit(report.*sum);
  for (const RowEvent event : kTallies) {
    visit((report.*event).count);
    visit((report.*event).first_places);
  }
}

}  // namespace

void DatasetReport::note(RowEvent event, int64_t line, const std::string& place) {
  Tally& tally = this->*event;
  if (++tally.count <= kPlacesShown)
    tally.first_places.push_back(place.empty() ? std::to_string(line) : place);
}

void DatasetReport::add_file(const DatasetReport& part, const std::string& file) {
  longest = std::max(longest, part.longest);
  labels.merge(part.labels);
  special_tokens.insert(part.special_tokens.begin(), part.special_tokens.end());
  for (const auto sum : kSums) this->*sum += part.*sum;
  for (const RowEvent event : kTallies) {
    auto& [count, places] = this->*event;
    count += (part.*event).count;
    for (const std::string& line : (part.*event).first_places) {
      if (places.size() == kPlacesShown) break;
      places.push_back(line.starts_with(file) ? line : fmt::format("{}:{}", file, line));
    }
  }
}

std::string to_text(const DatasetReport& report) {
  Json fields = Json::array();
  for_each_field(report, [&](const auto& field) { fields.push_back(field); });
  return to_json_line(fields);
}

DatasetReport parse_report(std::string_view text) {
  const Json fields = parse_json(text, "its report");
  const auto is_no_count = [](const Json& field) {
    return field.is_number() && (!field.is_number_unsigned() || field > kLargestCount);
  };
  if (std::ranges::any_of(fields, is_no_count)) throw InputError("its report has a bad count");
  DatasetReport report;
  try {
    size_t next = 0;
    for_each_field(report, [&](auto& field) { fields.at(next++).get_to(field); });
  } catch (const Json::exception&) {
    throw InputError("its report lacks a field");
  }
  return report;
}

std::vector<std::string> describe_tallies(const DatasetReport& report, const RowOptions& options) {
  std::vector<std::string> sentences;
  const auto add_sentence = [&](const Tally& tally, std::string_view what,
                                std::string_view remedy = "") {
    if (tally.count == 0) return;
    sentences.push_back(fmt::format("{} of {} rows {} ({}{}){}{}", tally.count, report.rows, what,
                                    fmt::join(tally.first_places, ", "),
                                    tally.count > kPlacesShown ? ", ..." : "",
                                    remedy.empty() ? "" : "; ", remedy));
  };
  const bool limits_prompt =
      limits_prompts(options.kind) && options.max_prompt_len < options.max_seq_len;
  add_sentence(
      report.too_long,
      fmt::format(
          "dropped for having over {} tokens{}", options.max_seq_len,
          limits_prompt ? fmt::format(", or over {} in the prompt", options.max_prompt_len) : ""),
      limits_prompt ? "raise max_seq_len and max_prompt_len, or set truncation_strategy"
                    : "raise max_seq_len or set truncation_strategy");
  add_sentence(report.no_choice,
               "dropped because their replies are the same, or the chat template splits one");
  add_sentence(
      report.long_sound,
      fmt::format("dropped for lasting over {} seconds", options.labelled.transcripts.max_seconds),
      "cut them, with their transcripts, into shorter ones");
  add_sentence(report.empty_text, "have an empty text");
  add_sentence(
      report.unlabelled, "dropped for having no token to train",
      options.kind == RowKind::labelled ? "" : "each needs a reply that starts within max_seq_len");
  add_sentence(report.marked_untrained,
               "dropped because their replies are marked as bad or untrained");
  add_sentence(report.empty_document, "dropped for being empty");
  add_sentence(report.truncated, fmt::format("cut to {} tokens", options.max_seq_len));
  add_sentence(report.special_text,
               fmt::format("spell out {}", fmt::join(report.special_tokens, " ")),
               "the model sees that as a special token, not as text");
  add_sentence(report.empty_reply, "have an empty reply", "that teaches the model to say nothing");
  add_sentence(report.lost_reasoning, "lose their thoughts, as enable_thinking is false");
  add_sentence(report.repaired, "have tools, thoughts or roles that the chat template lacks",
               "it gains a standard format for them, which is saved with the model");
  add_sentence(report.split,
               "split into several examples, as the chat template rewrites earlier turns");
  if (const auto& [count, places] = report.skipped_lines; count > 0) {
    sentences.push_back(
        fmt::format("{} line(s) skipped for being above the header or equal to it ({}{})", count,
                    fmt::join(places, ", "), count > kPlacesShown ? ", ..." : ""));
  }
  return sentences;
}

void log_report(const DatasetReport& report, const RowOptions& options, std::string_view name) {
  if (report.labels.tagged_rows > 0) {
    inform("{}: {} examples with {} tagged words", name, report.examples, report.trained_tokens);
  } else if (report.labels.rows > 0) {
    inform("{}: {} labelled examples", name, report.examples);
  } else {
    inform("{}: {} examples, {} tokens of which {} are trained; the longest has {}", name,
           report.examples, report.tokens, report.trained_tokens, report.longest);
  }
  for (const std::string& sentence : describe_tallies(report, options))
    warn("{}: {}", name, sentence);
}

}  // namespace proa
