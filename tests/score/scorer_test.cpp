#include "score/scorer.h"

#include <nlohmann/json.hpp>
#include <random>

#include "core/strings.h"
#include "score/interval.h"
#include "score/number.h"
#include "score/remote.h"
#include "score/schema.h"
#include "support/testing.h"

namespace proa {
namespace {

using testing::HasSubstr;

std::vector<Json> stored(std::string_view name) {
  std::vector<Json> cases;
  for (const std::string& line : split_list(read_file(fixture("scores") / name), '\n'))
    cases.push_back(Json::parse(line));
  return cases;
}

Reply reply_to(Json row, std::string text) {
  return {std::make_shared<const Json>(std::move(row)), "rows.jsonl:7", std::move(text)};
}

std::optional<double> score(const std::string& name, const std::string& text,
                            const std::string& reference, const ScorerSettings& settings = {}) {
  const Reply reply = reply_to({{"reference", reference}}, text);
  return run_scorer(make_scorer(name, settings), {&reply, 1})[0];
}

std::string refusal(const std::string& name, const Json& row) {
  return input_error_of([&] { check_row(make_scorer(name, {}), row, "rows.jsonl:7"); });
}

TEST(Overlap, EqualsSacrebleuAndRougeScore) {
  const std::vector<Json> cases = stored("overlaps.jsonl");
  ASSERT_EQ(cases.size(), 200);
  for (const Json& each : cases) {
    for (const char* name : {"rouge_l", "bleu", "chrf"}) {
      EXPECT_NEAR(*score(name, each["text"], each["reference"]), each[name], 1e-12)
          << name << each.dump();
    }
  }
}

TEST(Scorers, StayBetweenZeroAndOneOnAnyBytes) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  const std::string bytes = "0123456789,./-{}\\#$ \n\xE4\xB8\xAD\xFF\"[]e";
  for (int i = 0; i < 300; ++i) {
    std::string text(random() % 30, ' ');
    for (char& byte : text) byte = bytes[random() % bytes.size()];
    for (const char* name :
         {"exact_match", "number", "regex", "json_schema", "rouge_l", "bleu", "chrf"}) {
      const double value = *score(name, text, "中 1", {.pattern = "\\w$"});
      EXPECT_TRUE(value >= 0 && value <= 1) << name << text;
    }
  }
}

TEST(ExactMatch, IgnoresOnlyReasoningAndSpaceAtTheEnds) {
  EXPECT_EQ(score("exact_match", " Paris\n", "Paris\u00a0"), 1);
  EXPECT_EQ(score("exact_match", "paris", "Paris"), 0);
  EXPECT_EQ(score("exact_match", "<think>Lyon?</think>\nParis", "<think>Hm</think>Paris"), 1);
  EXPECT_EQ(score("exact_match", "Lyon?</think>Paris", "Paris"), 1);
  EXPECT_EQ(score("number", "<think>It may be 5", "5"), 0);
}

TEST(Number, IsFoundAsPeopleWriteIt) {
  const std::vector<std::pair<std::string, double>> cases{
      {"3 + 4 = <<3+4=7>>7\n#### 1,234", 1234},
      {"#### -5\nThat took 3 steps.", -5},
      {"#### $18.00.\r\n2 more", 18},
      {"#### 2. Add them\nThe sum is 9", 9},
      {"So \\boxed{1{,}250}, in 2 days", 1250},
      {"\\boxed{3} no, \\boxed{\\text{about } -\\$4.5} after 9", -4.5},
      {"\\boxed{-\\dfrac{3}{4}}", -0.75},
      {"\\boxed{10,\\!000}", 10000},
      {"She pays $1,234,567.50.", 1234567.5},
      {"It is 72.", 72},
      {"It is -$5", -5},
      {"It is €-5", -5},
      {"It is \u22127", -7},
      {"+7", 7},
      {"pages 10-12", 12},
      {"- 4", 4},
      {"1,2,3", 3},
      {"only .5", 0.5},
      {"Done.5 are left", 5},
      {"3/4 of it", 0.75},
      {"25%", 25},
      {"12 cm^2", 12},
      {"12 m^{2}", 12},
      {"1.5e3", 1500},
      {"答案是-１２。", -12}};
  for (const auto& [text, value] : cases) EXPECT_EQ(final_number(text), value) << text;
  for (const char* text : {"", "none", "1/0", "4 \\boxed{x}"})
    EXPECT_EQ(final_number(text), std::nullopt) << text;
}

TEST(Number, ReadsAnyGroupedAmount) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 200; ++i) {
    const uint32_t high = 1 + random() % 999, low = random() % 1000, cents = random() % 100;
    const std::string text = fmt::format("Of 3, he owes -${},{:03}.{:02}.", high, low, cents);
    EXPECT_EQ(score("number", text, fmt::format("-{}.{:02}", 1000 * high + low, cents)), 1) << text;
    EXPECT_EQ(score("number", text, fmt::format("{}.{:02}", 1000 * high + low, cents)), 0) << text;
  }
  EXPECT_EQ(score("number", "0.3", "0.30000000000000004"), 1);
  EXPECT_EQ(score("number", "100000000000000001", "100000000000000000"), 0);
}

TEST(Scorers, RefuseARowThatTheyCannotJudge) {
  for (const char* name : {"exact_match", "number", "rouge_l", "bleu", "chrf"}) {
    EXPECT_THAT(
        refusal(name, {{"prompt", "?"}}),
        HasSubstr(fmt::format("rows.jsonl:7: the scorer {}: the row has no reference", name)));
  }
  for (const char* none : {"many", "#DIV/0!", "Err:502"})
    EXPECT_THAT(refusal("number", {{"reference", none}}), HasSubstr("has no number"));
  for (const char* unclear : {"3,5", "1.234,56", "1 234", "0,125", "#### 1,23"})
    EXPECT_THAT(refusal("number", {{"reference", unclear}}), HasSubstr("two ways")) << unclear;
  EXPECT_THAT(refusal("json_schema", {{"columns", {{"schema", R"({"type": "str"})"}}}}),
              HasSubstr("schema.type must be a JSON type"));
}

TEST(Scorers, DoNotCompareTextWithAReferenceThatOnlyCalls) {
  const Reply reply =
      reply_to(Json::parse(R"({"reference": "", "reference_message": {"tool_calls": [{}]}})"), "a");
  EXPECT_EQ(run_scorer(make_scorer("rouge_l", {}), {&reply, 1})[0], std::nullopt);
}

TEST(Regex, SearchesTheWholeReply) {
  EXPECT_EQ(score("regex", "<think>a</think> 12", "", {.pattern = R"(^<think>.*\d+$)"}), 1);
  EXPECT_EQ(score("regex", "no\nyes", "", {.pattern = "^yes$"}), 0);
  EXPECT_EQ(score("regex", "", "", {.pattern = "^[^a]*$"}), 1);
  EXPECT_THAT(input_error_of([] { make_scorer("regex", {}); }), HasSubstr("set reward_pattern"));
  EXPECT_THAT(input_error_of([] { make_scorer("regex", {.pattern = "("}); }),
              HasSubstr("reward_pattern is not a regular expression"));
}

TEST(Schema, AgreesWithTheJsonschemaPackage) {
  const Json all = read_json_object(fixture("scores/schemas.json"));
  ASSERT_EQ(all["cases"].size(), 150);
  for (const Json& each : all["cases"]) {
    const SchemaValidator validator(each["schema"]);
    std::string verdicts;
    for (const Json& value : all["values"]) verdicts += validator.allows(value) ? '1' : '0';
    EXPECT_EQ(verdicts, each["verdicts"].get<std::string>()) << each["schema"].dump();
  }
}

TEST(Schema, ComesFromTheRowOrTheSettings) {
  const TempDir folder;
  const std::string set = R"({"type": "array", "uniqueItems": true})";
  for (const std::string& schema : {set, folder.write("set.json", set).string()}) {
    EXPECT_EQ(score("json_schema", " [1, true]\n", "", {.schema = schema}), 1);
    EXPECT_EQ(score("json_schema", R"([{"a":1,"b":2},{"b":2,"a":1}])", "", {.schema = schema}), 0);
  }
  EXPECT_EQ(score("json_schema", "{}", ""), 1);
  for (const char* text : {"3", "{} and more", "{", ""})
    EXPECT_EQ(score("json_schema", text, ""), 0);
  const Reply reply = reply_to({{"columns", {{"schema", {{"multipleOf", 0.1}}}}}}, "0.3");
  EXPECT_EQ(run_scorer(make_scorer("json_schema", {.schema = set}), {&reply, 1})[0], 1);
  EXPECT_THAT(input_error_of([] { SchemaValidator(Json{{"unevaluatedProperties", false}}); }),
              HasSubstr("cannot be checked"));
  EXPECT_THAT(input_error_of([] { SchemaValidator(Json{{"$ref", "#"}}).allows(1); }),
              HasSubstr("circle"));
}

TEST(RunScorer, NamesTheRowOfABadScore) {
  std::vector replies(2, reply_to(Json::object(), ""));
  replies[1].place = "rows.jsonl:9";
  const auto giving = [&](const Scores& scores) {
    return [&, scores] { run_scorer({"mine", [&](auto) { return scores; }}, replies); };
  };
  EXPECT_THAT(giving({1, NAN}),
              testing::ThrowsMessage<Error>(HasSubstr("rows.jsonl:9: the scorer mine gave nan")));
  EXPECT_THAT(giving({1}), testing::ThrowsMessage<Error>(HasSubstr("1 scores for 2 replies")));
}

TEST(Remote, HasTrlsArgumentsAndNoSecretInItsName) {
  std::vector replies{reply_to({{"prompt", "2+2="}, {"columns", {{"level", 1}}}}, "4"),
                      reply_to({{"prompt", Json::array()}, {"reference", "b"}}, "a")};
  replies[0].ids = {5, 2};
  EXPECT_TRUE(is_same_json(reward_arguments(replies), Json::parse(R"({
      "prompts": ["2+2=", []], "completions": ["4", [{"role": "assistant", "content": "a"}]],
      "completion_ids": [[5, 2], []], "level": [1, null], "reference": [null, "b"]})")));
  EXPECT_EQ(make_scorer("http://me:word@127.0.0.1:1/a@b?key=1", {}).name, "http://127.0.0.1:1/a@b");
  EXPECT_FALSE(is_scorer("file:///judge") || is_scorer("org/model") || is_scorer("rouge"));
}

Scores scores_in(const Json& list) {
  const std::vector<double> values = list;
  return {values.begin(), values.end()};
}

TEST(Intervals, EqualScipys) {
  for (const Json& each : stored("intervals.jsonl")) {
    const Scores scores = scores_in(each["scores"]);
    const Estimate estimate = each.contains("others")
                                  ? *estimate_difference(scores, scores_in(each["others"]))
                                  : *estimate_mean(scores);
    EXPECT_NEAR(estimate.low, each["interval"][0], 1e-8) << each.dump();
    EXPECT_NEAR(estimate.high, each["interval"][1], 1e-8) << each.dump();
  }
  EXPECT_FALSE(estimate_mean({std::nullopt}));
}

TEST(Intervals, OfPairedVerdictsCoverTheTruth) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  int covered = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    Scores a, b;
    for (int row = 0; row < 50; ++row) {
      const uint32_t draw = random() % 10;  // 2 wins, 1 loss and 7 ties.
      a.emplace_back(draw < 5);
      b.emplace_back(draw >= 2 && draw < 6);
    }
    const Estimate gain = *estimate_difference(a, b);
    covered += gain.low <= 0.1 && 0.1 <= gain.high ? 1 : 0;
  }
  EXPECT_NEAR(covered, 950, 25);
  EXPECT_GT(estimate_difference({1, 1, 1}, {1, 1, 1})->high, 0.3);
}

}  // namespace
}  // namespace proa
