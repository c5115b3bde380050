#include "score/number.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "core/error.h"
#include "core/unicode.h"
#include "text/tokenizer/pattern.h"

namespace proa {
namespace {

using pipeline::Pattern;

constexpr long double kRounding = 1e-12L;

// A comma groups only three digits, so "1,2,3" is a list. A full stop needs a digit after it.
constexpr std::string_view kMagnitude =
    R"((?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\p{L}0-9.])\.[0-9]+))"
    R"((?:[eE][-+]?[0-9]{1,3}(?![0-9]))?)";

// A minus after an operand subtracts, and the 2 of cm^2 or x_2 is no answer.
std::string number_expression() {
  return fmt::format(
      R"((?:(?<![0-9A-Za-z)\]%])-(?:\\?\p{{Sc}} ?)?)?)"
      R"((?:\\[dt]?frac\{{-?{0}\}}\{{{0}\}}|(?<![\^_0-9])(?<![\^_]\{{){0}(?:/{0})?))",
      kMagnitude);
}

std::vector<std::string_view> matches_in(const Pattern& pattern, std::string_view text) {
  std::vector<ByteRange> ranges;
  pattern.find_all(text, ranges);
  std::vector<std::string_view> found;
  found.reserve(ranges.size());
  for (const ByteRange& range : ranges) found.push_back(text.substr(range.begin, range.size()));
  return found;
}

// Puts ASCII for full-width digits and other minus signs, and drops LaTeX's ways to group digits.
std::string with_plain_digits(std::string_view text) {
  std::string plain;
  for (const Char each : Chars(text)) {
    const bool is_wide = each.code >= U'－' && each.code <= U'９';
    append_utf8(plain, is_wide ? each.code - U'０' + U'0' : each.code == U'−' ? U'-' : each.code);
    for (const auto& [from, to] :
         {std::pair<std::string_view, std::string_view>{"{,}", ","}, {",\\!", ","}, {"\\,", ","}}) {
      if (plain.ends_with(from)) plain.replace(plain.size() - from.size(), from.size(), to);
    }
  }
  return plain;
}

// The part of a text that holds its answer. A Markdown heading such as "#### 2. Add" is none.
std::string_view marked_part(std::string_view text) {
  static const Pattern kMarked =
      Pattern::regex(R"(\\boxed *(\{(?:[^{}]++|(?1))*+\})|####[^\p{L}0-9\n#]*+[0-9][^\p{L}\n]*+$)");
  const std::vector<std::string_view> marked = matches_in(kMarked, text);
  return marked.empty() ? text : marked.back();
}

std::optional<long double> value_of(std::string_view spelling) {
  static const Pattern kPart = Pattern::regex(fmt::format("-|{}", kMagnitude));
  std::optional<long double> value;
  long double sign = 1;
  for (const std::string_view part : matches_in(kPart, spelling)) {
    if (part == "-") {
      sign = -sign;
      continue;
    }
    std::string digits(part);
    std::erase(digits, ',');
    const long double magnitude = std::strtold(digits.c_str(), nullptr);
    value = value ? *value / magnitude : magnitude;
  }
  if (!value || !std::isfinite(*value)) return std::nullopt;
  return sign * *value;
}

}  // namespace

std::optional<long double> final_number(std::string_view text) {
  static const Pattern kNumber = Pattern::regex(number_expression());
  const std::string plain = with_plain_digits(text);
  const std::vector<std::string_view> numbers = matches_in(kNumber, marked_part(plain));
  return numbers.empty() ? std::nullopt : value_of(numbers.back());
}

long double reference_number(std::string_view reference) {
  static const Pattern kRun =
      Pattern::regex(R"([0-9]+(?:[.,][0-9]+|[ '\x{A0}\x{202F}][0-9]{3}(?![0-9]))*)");
  static const Pattern kWhole = Pattern::regex(fmt::format(R"(\A(?!0,){}\z)", kMagnitude));
  static const Pattern kSheetError = Pattern::regex(R"(\A\s*(?:#DIV/0!|Err:[0-9]+)\s*\z)");
  const std::optional<long double> value = final_number(reference);
  if (!value || kSheetError.is_found_in(reference)) throw InputError("the reference has no number");
  const std::string plain = with_plain_digits(reference);
  const std::string_view run = matches_in(kRun, marked_part(plain)).back();
  if (!kWhole.is_found_in(run)) {
    throw InputError("the reference's {:.40} can be read in two ways; write numbers as 1234.5",
                     run);
  }
  return *value;
}

bool is_same_number(long double a, long double b) {
  if (a == std::floor(a) && b == std::floor(b)) return a == b;
  return std::abs(a - b) <= kRounding * std::max(std::abs(a), std::abs(b));
}

}  // namespace proa
