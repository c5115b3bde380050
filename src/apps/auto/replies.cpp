#include "apps/auto/replies.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/strings.h"
#include "score/answer.h"
#include "score/number.h"
#include "score/predictions.h"

namespace proa {
namespace {

constexpr size_t kShortAnswerBytes = 40, kBareNumberBytes = 16;
constexpr int64_t kSpareTokens = 8;

// A number that only stands in a sentence is no sign of a task about numbers.
bool answers_with_number(const std::string& answer) {
  try {
    reference_number(answer);
  } catch (const InputError&) {
    return false;
  }
  return answer.find("####") != answer.npos || answer.find("\\boxed") != answer.npos ||
         (answer.size() <= kBareNumberBytes &&
          std::ranges::none_of(answer, [](unsigned char c) { return std::isalpha(c) != 0; }));
}

bool answers_with_json(const std::string& answer) {
  return Json::parse(answer, nullptr, /*allow_exceptions=*/false).is_structured();
}

}  // namespace

std::string metrics_for(const DataRows& rows) {
  const auto all = [&](bool (*holds)(const std::string&)) {
    return std::ranges::all_of(rows, [&](const DataRow* row) {
      return holds(std::string(trim(after_reasoning(row->answer))));
    });
  };
  if (std::ranges::any_of(rows, &DataRow::calls_tools)) return "tool_call,rouge_l";
  if (all(answers_with_number)) return "number";
  if (all(answers_with_json)) return "json_schema,chrf";
  if (all([](const std::string& answer) { return answer.size() <= kShortAnswerBytes; }))
    return "exact_match,chrf";
  return "rouge_l,chrf";
}

int64_t reply_tokens_for(std::span<const Json> scored) {
  int64_t longest = 0;
  for (const Json& line : scored)
    longest = std::max(longest, line.at("trained_tokens").get<int64_t>());
  return longest + longest / 4 + kSpareTokens;
}

Json summarize_replies(const DataSplits& splits, std::vector<Json> tuned,
                       std::span<const Json> untuned) {
  if (tuned.empty()) return nullptr;
  if (!untuned.empty()) {
    tuned.resize(std::min(tuned.size(), untuned.size()));
    add_base_predictions(tuned, untuned);
  }
  for (Json& line : tuned) line["place"] = splits.test_row_at(line["place"]).place;
  return summarize_predictions(tuned);
}

}  // namespace proa
