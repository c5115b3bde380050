#include "infer/json_schema.h"

#include <nlohmann/json.hpp>

#include "support/testing.h"

namespace proa {
namespace {

std::unique_ptr<Automaton> automaton_of(std::string_view schema) {
  Grammar grammar;
  return grammar.automaton(add_json_schema(grammar, Json::parse(schema), "schema"));
}

bool accepts(Automaton& automaton, std::string_view text) {
  int32_t state = 0;
  for (const char byte : text)
    state = state == Automaton::kDead ? state : automaton.after(state, byte);
  return state != Automaton::kDead && automaton.accepts(state);
}

void check(std::string_view schema, const std::vector<std::string>& valid,
           const std::vector<std::string>& invalid) {
  const auto automaton = automaton_of(schema);
  for (const std::string& text : valid) EXPECT_TRUE(accepts(*automaton, text)) << text;
  for (const std::string& text : invalid) EXPECT_FALSE(accepts(*automaton, text)) << text;
}

TEST(JsonSchema, TakesAnyJsonWithoutKeywords) {
  check(
      "{}", {"null", "-0.5e+3", R"({"a": [1, {"b": "é\u00e9\n"}], "": true})", "[\n  []\n]"},
      {"", "01", "1.", "[1,]", "{a: 1}", "\"\n\"", "\"\xC3\"", "\"\xED\xA0\x80\"", R"("\ud800")"});
}

TEST(JsonSchema, KeepsRequiredAndOptionalProperties) {
  check(
      R"({"properties": {"a": {"type": "integer"}, "b": {"enum": ["x", 2]}, "c": {"type": ["boolean", "null"]}}, "required": ["b"]})",
      {R"({"b":2})", R"({"a": 1, "b": "x"})", R"({"b": 2, "c": null})"},
      {"{}", R"({"a": 1})", R"({"a": 1.5, "b": 2})", R"({"b": "y"})", R"({, "b": 2})",
       R"({"b": 2, "d": 1})"});
}

TEST(JsonSchema, CountsItemsAndCharacters) {
  check(
      R"({"type": "array", "minItems": 1, "maxItems": 2, "items": {"type": "string", "minLength": 1, "maxLength": 2}})",
      {R"(["中文"])", R"(["a", "\n"])"}, {"[]", R"([""])", R"(["abc"])", R"(["a", "b", "c"])"});
}

TEST(JsonSchema, BoundsIntegers) {
  const auto automaton =
      automaton_of(R"({"type": "integer", "exclusiveMinimum": -13, "maximum": 1204.5})");
  for (int value = -200; value < 2000; ++value)
    EXPECT_EQ(accepts(*automaton, std::to_string(value)), value > -13 && value <= 1204) << value;
}

TEST(JsonSchema, HoldsAlternativesToTheirOwnersType) {
  check(
      R"({"type": "string", "anyOf": [{"maxLength": 1}, {"enum": ["abc", null]}, {"type": "integer"}]})",
      {R"("a")", R"("abc")"}, {"7", "null", R"("ab")"});
}

TEST(JsonSchema, FollowsReferences) {
  check(
      R"({"$ref": "#/$defs/tree", "$defs": {"tree": {"anyOf": [{"const": 1}, {"type": "array", "items": {"$ref": "#/$defs/tree"}}]}}})",
      {"1", "[[1, []], 1]"}, {"[2]", "[[1]"});
}

TEST(JsonSchema, RefusesWhatItCannotEnforce) {
  for (const auto& [schema, message] :
       {std::pair(R"({"properties": {"a": {"pattern": "x"}}})",
                  "schema.properties.a.pattern cannot"),
        {R"({"type": "number", "minimum": 0})", "schema.minimum can be"},
        {R"({"$ref": "#/nowhere"})", "names no part"},
        {R"({"$ref": "#"})", "no text can match"},
        {R"({"type": "string", "minLength": 3, "maxLength": 2})", "no text can match"}}) {
    EXPECT_THAT(input_error_of([&] { automaton_of(schema); }), testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace proa
