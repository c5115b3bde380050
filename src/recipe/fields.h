// Parses and prints the value of one recipe key.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "recipe/recipe.h"
#include "recipe/settings.h"

namespace proa {

// How one member of a Recipe is read and written.
struct Field {
  std::string accepts;                                 // Completes "expected ...".
  std::function<bool(const Setting&, Recipe&)> parse;  // False if the value is not accepted.
  std::function<std::string(const Recipe&)> print;     // As YAML.
};

// What a switch accepts.
inline constexpr const char* kTrueOrFalse = "true or false";

// An interval of reals, which includes each end unless told otherwise.
struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
};

// These read a YAML boolean and a finite number, and return nothing for other text.
std::optional<bool> parse_flag(std::string_view text);
std::optional<double> parse_number(std::string_view text);

// Whether a setting is null or equals one of `values` as a word, a flag or a number.
bool is_null_or(const Setting& setting, std::string_view values);

// A number as a YAML scalar.
std::string yaml_number(double value);

// A string as a YAML scalar, quoted if a reader could take it for anything else.
std::string yaml_string(std::string_view text);

// These make the field of a member, by its type and range.
Field flag_field(bool Recipe::* member);
Field flag_field(std::optional<bool> Recipe::* member);
Field integer_field(int64_t Recipe::* member, int64_t least, int64_t most = INT32_MAX);
Field real_field(double Recipe::* member, Range range = {});
Field period_field(double Recipe::* member, bool allows_zero);  // Steps, or a share of the run.
Field bytes_field(int64_t Recipe::* member);
Field numbers_field(std::vector<double> Recipe::* member);
Field weights_field(std::vector<double> Recipe::* member);  // None negative, and not all 0.

// These make the fields of text and of lists, in which a leading "~/" stands for the home folder.
Field text_field(std::string Recipe::* member, std::string accepts);
Field list_field(std::vector<std::string> Recipe::* member, std::string accepts);

// Makes the field of a text in which an argument's brackets are no list, such as a pattern.
Field verbatim_field(std::string Recipe::* member, std::string accepts);

// Makes the field of a list that may hold HTTP addresses. A run's files are shared with its model,
// so it prints "?(hidden)" in place of a password and a query, and no scorer takes that.
Field addresses_field(std::vector<std::string> Recipe::* member, std::string accepts);

// Makes a field that takes one of some names, in any letter case. A value's first name is the one
// that is shown.
template <class T>
Field choice_field(T Recipe::* member, const std::vector<std::pair<std::string_view, T>>& choices) {
  const auto name_of = [choices](const T& value) {
    return std::ranges::find(choices, value, &std::pair<std::string_view, T>::second)->first;
  };
  std::vector<std::string_view> shown;
  for (const auto& [name, value] : choices) {
    if (name_of(value) == name) shown.push_back(name);
  }
  const auto parse = [=](const Setting& setting, Recipe& recipe) {
    const auto match = std::ranges::find(choices, lower_case(setting.text),
                                         [](const auto& pair) { return lower_case(pair.first); });
    if (match != choices.end()) recipe.*member = match->second;
    return match != choices.end();
  };
  return {list_choices(shown), parse,
          [=](const Recipe& recipe) { return yaml_string(name_of(recipe.*member)); }};
}

}  // namespace proa
