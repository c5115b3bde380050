// Jinja's tests, as in `x is string`.

#include <unordered_map>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace proa::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

template <Type kType>
Value has_type(Self self, Args /*args*/) {
  return self.type() == kType;
}

template <char... kSymbol>
Value compare(Self self, Args args) {
  return find_operator(std::string{kSymbol...})(self, args.only("other"));
}

// Jinja's undefined value has a length, items and a call operator, though the last two only fail.
Value is_sequence(Self self, Args /*args*/) {
  return self.is_undefined() || self.is_string() || self.is_indexed() || self.is_dict();
}

Value is_iterable(Self self, Args args) {
  return self.has_items() || is_sequence(self, args).truth();
}

Value is_callable(Self self, Args /*args*/) {
  return self.is_undefined() || (self.is_object() && self.object().is_callable());
}

Value is_same(Self self, Args args) {
  const Value other = args.only("other");
  if (self.type() != other.type() || self.is_undefined()) return false;
  if (self.has_items()) return &self.items() == &other.items();
  return self.is_dict() ? &self.entries() == &other.entries() : self == other;
}

}  // namespace

Builtin find_test(std::string_view name) {
  static const std::unordered_map<std::string_view, Builtin> kTests{
      {"undefined", has_type<Type::undefined>},
      {"none", has_type<Type::none>},
      {"boolean", has_type<Type::boolean>},
      {"integer", has_type<Type::integer>},
      {"float", has_type<Type::real>},
      {"escaped", has_type<Type::markup>},
      {"mapping", has_type<Type::dict>},
      {"sequence", is_sequence},
      {"iterable", is_iterable},
      {"callable", is_callable},
      {"sameas", is_same},
      {"defined", [](Self s, Args) -> Value { return !s.is_undefined(); }},
      {"number", [](Self s, Args) -> Value { return s.is_number(); }},
      {"string", [](Self s, Args) -> Value { return s.is_string(); }},
      {"true", [](Self s, Args) -> Value { return s.type() == Type::boolean && s.truth(); }},
      {"false", [](Self s, Args) -> Value { return s.type() == Type::boolean && !s.truth(); }},
      {"lower", [](Self s, Args) -> Value { return is_lower(to_str(s)); }},
      {"upper", [](Self s, Args) -> Value { return is_upper(to_str(s)); }},
      {"odd", [](Self s, Args) -> Value { return remainder(s, 2) == 1; }},
      {"even", [](Self s, Args) -> Value { return remainder(s, 2) == 0; }},
      {"divisibleby", [](Self s, Args a) -> Value { return remainder(s, a.only("num")) == 0; }},
      {"filter", [](Self s, Args) -> Value { return find_filter(to_str(s)) != nullptr; }},
      {"test", [](Self s, Args) -> Value { return find_test(to_str(s)) != nullptr; }},
      {"in", compare<'i', 'n'>},
      {"==", compare<'=', '='>},
      {"eq", compare<'=', '='>},
      {"equalto", compare<'=', '='>},
      {"!=", compare<'!', '='>},
      {"ne", compare<'!', '='>},
      {"<", compare<'<'>},
      {"lt", compare<'<'>},
      {"lessthan", compare<'<'>},
      {">", compare<'>'>},
      {"gt", compare<'>'>},
      {"greaterthan", compare<'>'>},
      {"<=", compare<'<', '='>},
      {"le", compare<'<', '='>},
      {">=", compare<'>', '='>},
      {"ge", compare<'>', '='>},
  };
  const auto found = kTests.find(name);
  return found == kTests.end() ? nullptr : found->second;
}

bool apply_test(std::string_view name, const Value& self, const Arguments& arguments) {
  const Builtin test = find_test(name);
  if (test == nullptr) throw Fault("Proa has no test named '{:.80}'", name);
  return test(self, arguments).truth();
}

}  // namespace proa::jinja
