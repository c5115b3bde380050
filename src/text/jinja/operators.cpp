#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace proa::jinja {
namespace {

void check_overflow(bool overflowed) {
  if (overflowed) throw Fault("an integer passes the limit of 64 bits");
}

bool are_integers(const Value& a, const Value& b) {
  return a.is_integer() && b.is_integer();
}

bool is_list_or_tuple(const Value& value) {
  return value.type() == Type::list || value.type() == Type::tuple;
}

double divisor(const Value& value) {
  if (value.number() == 0) throw Fault("division by zero");
  return value.number();
}

Value subtract(const Value& a, const Value& b) {
  if (!are_integers(a, b)) return a.number() - b.number();
  int64_t result = 0;
  check_overflow(__builtin_sub_overflow(a.integer(), b.integer(), &result));
  return result;
}

Value multiply(const Value& a, const Value& b) {
  if (a.is_integer() && (b.is_string() || is_list_or_tuple(b))) return multiply(b, a);
  if (a.is_string()) return {repeat(a.string(), b.integer()), a.type()};
  if (is_list_or_tuple(a)) {
    const int64_t count = a.items().empty() ? 0 : std::max<int64_t>(b.integer(), 0);
    check_size(count);
    check_size(count * a.items().size() * sizeof(Value));
    Items items;
    for (int64_t i = 0; i < count; ++i)
      items.insert(items.end(), a.items().begin(), a.items().end());
    return {std::move(items), a.type()};
  }
  if (!are_integers(a, b)) return a.number() * b.number();
  int64_t result = 0;
  check_overflow(__builtin_mul_overflow(a.integer(), b.integer(), &result));
  return result;
}

Value divide(const Value& a, const Value& b) {
  return a.number() / divisor(b);
}

Value floor_divide(const Value& a, const Value& b) {
  const double by = divisor(b);
  const Value exact = subtract(a, remainder(a.is_string() ? Value(a.number()) : a, b));
  if (!are_integers(a, b)) return std::round(exact.number() / by);
  return b.integer() == -1 ? negate(exact) : Value(exact.integer() / b.integer());
}

Value power(const Value& a, const Value& b) {
  if (!are_integers(a, b) || b.integer() < 0) {
    return std::pow(b.number() < 0 ? divisor(a) : a.number(), b.number());
  }
  Value result = 1;
  Value square = a;
  for (int64_t exponent = b.integer(); exponent > 0; exponent >>= 1) {
    if ((exponent & 1) != 0) result = multiply(result, square);
    if (exponent > 1) square = multiply(square, square);
  }
  return result;
}

Value concatenate(const Value& a, const Value& b) {
  return to_str(a) + to_str(b);
}

std::optional<Value> find_attribute(const Value& value, std::string_view name) {
  return value.is_object() ? value.object().attribute(name) : bind_method(value, name);
}

// The indices that a slice visits.
struct Stride {
  Stride(int64_t length, const Value& start, const Value& stop, const Value& by)
      : step(by.is_none() ? 1 : std::clamp(by.integer(), -length - 1, length + 1)) {
    if (step == 0) throw Fault("the step of a slice cannot be zero");
    const int64_t low = step > 0 ? 0 : -1;
    const int64_t high = low + length;
    const auto resolve = [&](const Value& bound, int64_t open) {
      if (bound.is_none()) return open;
      return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), low, high);
    };
    begin = resolve(start, step > 0 ? low : high);
    end = resolve(stop, step > 0 ? high : low);
  }

  Items take(const Items& items) const {
    Items taken;
    for (int64_t at = begin; step > 0 ? at < end : at > end; at += step) taken.push_back(items[at]);
    return taken;
  }

  int64_t step;
  int64_t begin;
  int64_t end;
};

}  // namespace

Operator find_operator(std::string_view symbol) {
  using V = const Value&;
  static const std::unordered_map<std::string_view, Operator> kOperators{
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", remainder},
      {"**", power},
      {"~", concatenate},
      {"==", [](V a, V b) -> Value { return a == b; }},
      {"!=", [](V a, V b) -> Value { return a != b; }},
      {"<", [](V a, V b) -> Value { return less(a, b); }},
      {">", [](V a, V b) -> Value { return less(b, a); }},
      {"<=", [](V a, V b) -> Value { return less(a, b) || a == b; }},
      {">=", [](V a, V b) -> Value { return less(b, a) || a == b; }},
      {"in", [](V a, V b) -> Value { return contains(b, a); }},
      {"not in", [](V a, V b) -> Value { return !contains(b, a); }},
  };
  const auto found = kOperators.find(symbol);
  return found == kOperators.end() ? nullptr : found->second;
}

Value add(const Value& a, const Value& b) {
  if (a.is_string() && b.is_string()) {
    if (a.type() == Type::string && b.type() == Type::string) return a.string() + b.string();
    return {escape_html(a).string() + escape_html(b).string(), Type::markup};
  }
  if (is_list_or_tuple(a) && a.type() == b.type()) {
    Items items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {std::move(items), a.type()};
  }
  if (!a.is_number() || !b.is_number()) {
    a.require_defined();
    b.require_defined();
    throw Fault("cannot add {} and {}", a.type_name(), b.type_name());
  }
  if (!are_integers(a, b)) return a.number() + b.number();
  int64_t result = 0;
  check_overflow(__builtin_add_overflow(a.integer(), b.integer(), &result));
  return result;
}

Value negate(const Value& value) {
  return value.is_integer() ? subtract(0, value) : Value(-value.number());
}

Value remainder(const Value& a, const Value& b) {
  if (a.is_string()) return format_percent(a.string(), b);
  const double by = divisor(b);
  // The result takes the sign of the divisor.
  if (are_integers(a, b)) {
    const int64_t rest = b.integer() == -1 ? 0 : a.integer() % b.integer();
    return rest != 0 && (rest < 0) != (by < 0) ? rest + b.integer() : rest;
  }
  const double rest = std::fmod(a.number(), by);
  if (rest == 0) return std::copysign(0.0, by);
  return (rest < 0) != (by < 0) ? rest + by : rest;
}

bool contains(const Value& container, const Value& item) {
  if (container.is_undefined()) return false;
  if (container.is_string()) return find(container.string(), item.string()) != std::string::npos;
  if (container.is_dict()) {
    if (item.type() == Type::list || item.is_dict())
      item.fail("a string, number or tuple as a key");
    return container.find(item) != nullptr;
  }
  spend(container.items().size() / 4);
  return std::ranges::find(container.items(), item) != container.items().end();
}

int64_t to_integer(double value) {
  check_overflow(!(std::abs(value) < 0x1p63));
  return static_cast<int64_t>(value);
}

std::optional<Value> find_item(const Value& value, const Value& key) {
  if (value.is_dict()) {
    const Value* found = value.find(key);
    return found == nullptr ? std::nullopt : std::optional(*found);
  }
  if (!key.is_integer() || !(value.is_indexed() || value.is_string())) return std::nullopt;
  const int64_t length = value.length();
  const int64_t at = key.integer() + (key.integer() < 0 ? length : 0);
  if (at < 0 || at >= length) return std::nullopt;
  return value.is_string() ? Value(char_range(value.string(), at, at + 1)) : value.items()[at];
}

Value get_attribute(const Value& value, const Value& name) {
  value.require_defined();
  if (auto attribute = find_attribute(value, name.string())) return *attribute;
  if (auto item = find_item(value, name)) return *item;
  return Value::undefined(name.string());
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (auto item = find_item(value, key)) return *item;
  if (!key.is_string()) return Value::undefined(fmt::format("item {}", to_repr(key)));
  if (auto attribute = find_attribute(value, key.string())) return *attribute;
  return Value::undefined(key.string());
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_indexed() && !value.is_string()) value.fail("a list or string to slice");
  const Stride stride(value.length(), start, stop, step);
  if (value.is_indexed()) return {stride.take(value.items()), value.type()};
  if (stride.step == 1) return char_range(value.string(), stride.begin, stride.end);
  std::string text;
  for (const Value& character : stride.take(value.iterate())) text += character.string();
  return text;
}

}  // namespace proa::jinja
