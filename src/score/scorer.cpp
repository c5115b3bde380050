#include "score/scorer.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/strings.h"
#include "core/unicode.h"
#include "io/hub/http.h"
#include "score/answer.h"
#include "score/number.h"
#include "score/overlap.h"
#include "score/remote.h"
#include "score/schema.h"

namespace proa {
namespace {

using ReplyScore = std::function<std::optional<double>(const Reply&)>;

Scorer one_by_one(ReplyScore score, std::function<void(const Json&)> check = nullptr) {
  const auto score_all = [score = std::move(score)](std::span<const Reply> replies) {
    std::vector<std::optional<double>> scores;
    for (const Reply& reply : replies) scores.push_back(score(reply));
    return scores;
  };
  return {"", score_all, std::move(check)};
}

std::string_view stripped(std::string_view text) {
  return strip_left(strip_right(text, is_white_space), is_white_space);
}

// The reference's answer. Nothing if it only calls tools, since a comparison of texts then does not
// apply.
std::optional<std::string> reference_of(const Json& row) {
  std::string text = after_reasoning(row.value("reference", ""));
  if (!stripped(text).empty()) return text;
  const Json message = row.value("reference_message", Json());
  if (message.contains("tool_calls") && !message["tool_calls"].empty()) return std::nullopt;
  throw InputError("the row has no reference; give it a last reply, or an answer column");
}

template <double (*Compare)(std::string_view text, std::string_view reference)>
Scorer against_reference(const ScorerSettings& settings) {
  const auto score = [reader = AnswerReader(settings.chat)](const Reply& reply) {
    const std::optional<std::string> reference = reference_of(*reply.row);
    return reference ? std::optional(Compare(reader.answer(reply), *reference)) : std::nullopt;
  };
  return one_by_one(score, [](const Json& row) {
    if (const auto reference = reference_of(row)) Compare("", *reference);
  });
}

double same_text(std::string_view text, std::string_view reference) {
  return stripped(text) == stripped(reference) ? 1 : 0;
}

double same_number(std::string_view text, std::string_view reference) {
  const long double wanted = reference_number(reference);
  const std::optional<long double> given = final_number(text);
  return given && is_same_number(*given, wanted) ? 1 : 0;
}

// It sees the reasoning too, so that a pattern can ask for some.
Scorer regex_scorer(const ScorerSettings& settings) {
  if (settings.pattern.empty()) throw InputError("it needs a pattern; set reward_pattern");
  try {
    return one_by_one([pattern = search_pattern(settings.pattern)](const Reply& reply) {
      return pattern.is_found_in(repair_utf8(reply.text)) ? 1.0 : 0.0;
    });
  } catch (const InputError& error) {
    throw InputError("reward_pattern {}", error.what());
  }
}

Json given_schema(const std::string& setting) {
  if (setting.empty()) return {{"type", {"object", "array"}}};
  return trim(setting).starts_with('{') ? parse_json(setting, "the schema")
                                        : read_json_object(setting);
}

std::optional<SchemaValidator> own_schema(const Json& row) {
  if (!row.contains("columns") || !row["columns"].contains("schema")) return std::nullopt;
  const Json& schema = row["columns"]["schema"];
  if (schema.is_null() || (schema.is_string() && schema.get<std::string>().empty()))
    return std::nullopt;
  return SchemaValidator(schema.is_string() ? parse_json(schema.get<std::string>(), "schema")
                                            : schema);
}

Scorer schema_scorer(const ScorerSettings& settings) {
  const auto score = [usual = SchemaValidator(given_schema(settings.schema)),
                      reader = AnswerReader(settings.chat)](const Reply& reply) {
    Json value;
    try {
      value = parse_json(reader.answer(reply), "");
    } catch (const InputError&) {
      return 0.0;
    }
    const std::optional<SchemaValidator> own = own_schema(*reply.row);
    return (own ? *own : usual).allows(value) ? 1.0 : 0.0;
  };
  return one_by_one(score, own_schema);
}

Scorer call_scorer(const ScorerSettings& settings) {
  const AnswerReader reader(settings.chat);
  if (!reader.reads_calls()) {
    throw InputError(
        "the chat template writes a call neither as JSON nor with a tag for each argument; set "
        "another template");
  }
  return one_by_one([reader](const Reply& reply) { return reader.call_agreement(reply); },
                    reference_of);
}

const std::map<std::string_view, Scorer (*)(const ScorerSettings&)> kBuiltInScorers{
    {"exact_match", against_reference<same_text>},
    {"number", against_reference<same_number>},
    {"regex", regex_scorer},
    {"json_schema", schema_scorer},
    {"tool_call", call_scorer},
    {"rouge_l", against_reference<rouge_l>},
    {"bleu", against_reference<bleu>},
    {"chrf", against_reference<chrf>}};

}  // namespace

bool is_scorer(std::string_view name) {
  return kBuiltInScorers.contains(name) || origin_of(std::string(name)).has_value();
}

Scorer make_scorer(const std::string& name, const ScorerSettings& settings) {
  if (name.ends_with("?(hidden)")) {
    throw InputError(
        "{}: a run does not record an address's password or query; give the whole address again in "
        "metrics or reward_funcs",
        name);
  }
  if (origin_of(name)) return remote_scorer(name, settings.timeout_seconds);
  if (!kBuiltInScorers.contains(name)) {
    std::vector<std::string_view> names;
    names.reserve(kBuiltInScorers.size() + 1);
    for (const auto& [known, make] : kBuiltInScorers) names.push_back(known);
    names.emplace_back("an HTTP address");
    throw InputError("{:.80} is no scorer; expected {}", name, list_choices(names));
  }
  try {
    Scorer scorer = kBuiltInScorers.at(name)(settings);
    scorer.name = name;
    return scorer;
  } catch (const InputError& error) {
    throw InputError("the scorer {}: {}", name, error.what());
  }
}

void check_row(const Scorer& scorer, const Json& row, std::string_view place) {
  try {
    if (scorer.check) scorer.check(row);
  } catch (const InputError& error) {
    throw InputError("{}: the scorer {}: {}", place, scorer.name, error.what());
  }
}

std::vector<std::optional<double>> run_scorer(const Scorer& scorer,
                                              std::span<const Reply> replies) {
  if (replies.empty()) return {};
  for (const Reply& reply : replies) check_row(scorer, *reply.row, reply.place);
  const auto failure = [&](std::string_view cause) {
    return Error("{}: the scorer {} failed on {}: {}", replies[0].place, scorer.name,
                 replies.size() == 1 ? "this row" : "the batch that starts with this row", cause);
  };
  std::vector<std::optional<double>> scores;
  try {
    scores = scorer.score(replies);
  } catch (const Error& error) {
    throw failure(error.what());
  }
  if (scores.size() != replies.size())
    throw failure(fmt::format("it gave {} scores for {} replies", scores.size(), replies.size()));
  for (size_t i = 0; i < scores.size(); ++i) {
    if (const double score = scores[i].value_or(0); !std::isfinite(score)) {
      throw Error("{}: the scorer {} gave {}, which is not finite", replies[i].place, scorer.name,
                  score);
    }
  }
  return scores;
}

}  // namespace proa
