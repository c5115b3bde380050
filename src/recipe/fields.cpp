#include "recipe/fields.h"

#include <fmt/core.h>

#include <cctype>
#include <charconv>
#include <cmath>

#include "core/paths.h"

namespace proa {
namespace {

// All of `text` as a T, allowing YAML's plus sign and digit separators.
template <class T>
std::optional<T> parse_all(std::string_view text) {
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  T value{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  if (const auto integer = parse_all<int64_t>(text)) return integer;
  const auto real = parse_number(text);  // "3.0", "1e4"
  if (!real || *real != std::floor(*real) || std::abs(*real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*real);
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  const size_t split = std::min(text.find_first_not_of("0123456789._"), text.size());
  const auto amount = parse_number(text.substr(0, split));
  const std::string unit = lower_case(trim(text.substr(split)));
  double scale = 1;
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit.front());
    const std::string rest = unit.substr(1);
    const bool binary = rest.empty() || rest == "i" || rest == "ib";
    if (power == std::string_view::npos || (!binary && rest != "b")) return std::nullopt;
    scale = std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
  }
  if (!amount || *amount * scale > 0x1p53) return std::nullopt;
  return std::llround(*amount * scale);
}

std::string describe(const Range& range) {
  if (std::isinf(range.high)) {
    return fmt::format("a number {} {}", range.excludes_low ? "above" : "of at least", range.low);
  }
  return fmt::format("a number in {}{}, {}{}", range.excludes_low ? '(' : '[', range.low,
                     range.high, range.excludes_high ? ')' : ']');
}

bool contains(const Range& range, double value) {
  return (range.excludes_low ? value > range.low : value >= range.low) &&
         (range.excludes_high ? value < range.high : value <= range.high);
}

// A field whose `read` gives an optional value for a scalar's text.
template <class T, class Read, class Write>
Field scalar_field(T Recipe::* member, std::string accepts, Read read, Write write) {
  const auto parse = [=](const Setting& setting, Recipe& recipe) {
    const std::optional<T> value = read(setting.text);
    if (!value || setting.items) return false;
    recipe.*member = *value;
    return true;
  };
  return {std::move(accepts), parse, [=](const Recipe& recipe) { return write(recipe.*member); }};
}

std::string yaml_integer(int64_t value) {
  return std::to_string(value);
}

}  // namespace

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  const auto value = parse_all<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

bool is_null_or(const Setting& setting, std::string_view values) {
  const std::string& text = setting.text;
  const auto equals = [&](const std::string& value) {
    if (const auto number = parse_number(value)) return number == parse_number(text);
    if (const auto flag = parse_flag(value)) return flag == parse_flag(text);
    return lower_case(value) == lower_case(text);
  };
  return !setting.nested && (text.empty() || std::ranges::any_of(split_list(values), equals));
}

// YAML 1.1 readers, such as Python's, take "5e-05" for a string but "5.0e-05" for a number.
std::string yaml_number(double value) {
  std::string text = fmt::format("{}", value);
  const size_t mark = text.find_first_of(".e");
  if (mark != std::string::npos && text[mark] == 'e') text.insert(mark, ".0");
  return text;
}

std::string yaml_string(std::string_view text) {
  const auto starts_word = [](unsigned char c) { return std::isalpha(c) != 0 || c == '/'; };
  const auto continues_word = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '_' || c == '-';
  };
  if (!text.empty() && starts_word(text.front()) && std::ranges::all_of(text, continues_word) &&
      !parse_flag(text) && !spells_null(text)) {
    return std::string(text);
  }
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c < ' ' ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  }
  return quoted + '"';
}

Field flag_field(bool Recipe::* member) {
  return scalar_field(member, kTrueOrFalse, parse_flag,
                      [](bool value) { return value ? "true" : "false"; });
}

Field flag_field(std::optional<bool> Recipe::* member) {
  const auto parse = [=](const Setting& setting, Recipe& recipe) {
    recipe.*member = parse_flag(setting.text);
    return (recipe.*member).has_value() && !setting.items;
  };
  const auto print = [=](const Recipe& recipe) {
    const std::optional<bool> value = recipe.*member;
    return !value.has_value() ? "null" : *value ? "true" : "false";
  };
  return {kTrueOrFalse, parse, print};
}

Field integer_field(int64_t Recipe::* member, int64_t least, int64_t most) {
  const auto read = [=](std::string_view text) {
    const auto value = parse_integer(text);
    return value >= least && value <= most ? value : std::nullopt;
  };
  const std::string accepts =
      most >= INT32_MAX
          ? fmt::format("a {}-bit integer of at least {}", most == INT32_MAX ? 32 : 64, least)
          : fmt::format("an integer from {} to {}", least, most);
  return scalar_field(member, accepts, read, yaml_integer);
}

Field real_field(double Recipe::* member, Range range) {
  const auto read = [=](std::string_view text) {
    const auto value = parse_number(text);
    return value && contains(range, *value) ? value : std::nullopt;
  };
  return scalar_field(member, describe(range), read, yaml_number);
}

Field period_field(double Recipe::* member, bool allows_zero) {
  const auto read = [=](std::string_view text) {
    const auto value = parse_number(text);
    const bool fits = value && contains({0, INT32_MAX, !allows_zero}, *value) &&
                      (*value < 1 || *value == std::floor(*value));
    return fits ? value : std::nullopt;
  };
  return scalar_field(member, "a number of steps, or below 1 a share of the run", read,
                      yaml_number);
}

Field bytes_field(int64_t Recipe::* member) {
  return scalar_field(member, "a size such as 4GiB, 4GB or 512M", parse_bytes, yaml_integer);
}

Field numbers_field(std::vector<double> Recipe::* member) {
  const auto parse = [=](const Setting& setting, Recipe& recipe) {
    std::vector<double>& numbers = recipe.*member = {};
    for (const std::string& item : setting.items.value_or(split_list(setting.text))) {
      const std::optional<double> number = parse_number(item);
      if (!number) return false;
      numbers.push_back(*number);
    }
    return !numbers.empty();
  };
  const auto print = [=](const Recipe& recipe) {
    std::string items;
    for (const double weight : recipe.*member) items += fmt::format(",{}", weight);
    return items.empty() ? "null" : yaml_string(items.substr(1));
  };
  return {"numbers, such as 1.5,-0.5", parse, print};
}

Field weights_field(std::vector<double> Recipe::* member) {
  const Field numbers = numbers_field(member);
  const auto parse = [=](const Setting& setting, Recipe& recipe) {
    return numbers.parse(setting, recipe) && std::ranges::min(recipe.*member) >= 0 &&
           std::ranges::max(recipe.*member) > 0;
  };
  return {"weights, such as 3,1", parse, numbers.print};
}

Field text_field(std::string Recipe::* member, std::string accepts) {
  return scalar_field(member, std::move(accepts), expand_home, [](const std::string& text) {
    return text.empty() ? "null" : yaml_string(text);
  });
}

Field verbatim_field(std::string Recipe::* member, std::string accepts) {
  Field field = text_field(member, std::move(accepts) + ", in quotes in a file");
  field.parse = [member](const Setting& setting, Recipe& recipe) {
    recipe.*member = setting.typed.empty() ? setting.text : setting.typed;
    return !setting.items || !setting.typed.empty();
  };
  return field;
}

Field list_field(std::vector<std::string> Recipe::* member, std::string accepts) {
  const auto parse = [=](const Setting& setting, Recipe& recipe) {
    recipe.*member = setting.items.value_or(split_list(setting.text));
    for (std::string& item : recipe.*member) item = expand_home(item);
    return true;
  };
  const auto print = [=](const Recipe& recipe) {
    std::string items;
    for (const std::string& item : recipe.*member) {
      items += (items.empty() ? "" : ", ") + yaml_string(item);
    }
    return items.empty() ? "null" : "[" + items + "]";
  };
  return {std::move(accepts), parse, print};
}

Field addresses_field(std::vector<std::string> Recipe::* member, std::string accepts) {
  Field field = list_field(member, std::move(accepts));
  field.print = [member, print = field.print](Recipe recipe) {
    for (std::string& item : recipe.*member) {
      const size_t scheme_end = item.find("://");
      if (scheme_end == std::string::npos) continue;
      const size_t host = scheme_end + 3;
      const size_t at = item.rfind('@', item.find_first_of("/?#", host));
      const bool has_user = at != std::string::npos && at >= host;
      if (has_user) item.erase(host, at + 1 - host);
      const size_t query = item.find('?');
      if (has_user || query != std::string::npos) item = item.substr(0, query) + "?(hidden)";
    }
    return print(recipe);
  };
  return field;
}

}  // namespace proa
