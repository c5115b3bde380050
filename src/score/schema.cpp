#include "score/schema.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/strings.h"
#include "core/unicode.h"
#include "generate/grammar/schema_overlap.h"

namespace proa {
namespace {

constexpr int64_t kDeepestWalk = 8 * kMaxJsonDepth, kLongestWalk = 10'000'000;

bool is_one_of(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::count(keys, key) > 0;
}

bool is_json_type(const Json& name) {
  return name.is_string() &&
         is_one_of(name.get<std::string>(),
                   {"array", "boolean", "integer", "null", "number", "object", "string"});
}

bool is_name_list(const Json& names) {
  return names.is_array() && std::ranges::all_of(names, &Json::is_string);
}

bool is_of_type(const Json& value, const Json& type) {
  if (type != "integer") return type == value.type_name();
  return value.is_number() && std::floor(value.get<double>()) == value.get<double>();
}

// The member, or else the schema that allows everything.
const Json& subschema(const Json& schema, const char* key) {
  static const Json kAnything = true;
  return schema.contains(key) ? schema[key] : kAnything;
}

bool is_between(const Json& schema, const char* least, double value, const char* most) {
  return value >= schema.value(least, -HUGE_VAL) && value <= schema.value(most, HUGE_VAL);
}

bool number_fits(const Json& schema, double value) {
  // The quotient is rounded, so that 0.3 is a multiple of 0.1.
  const double steps = schema.contains("multipleOf") ? value / schema.value("multipleOf", 1.0) : 0;
  return is_between(schema, "minimum", value, "maximum") &&
         value > schema.value("exclusiveMinimum", -HUGE_VAL) &&
         value < schema.value("exclusiveMaximum", HUGE_VAL) &&
         std::abs(steps - std::round(steps)) <= 4e-16 * std::abs(steps);
}

bool has_all(const Json& object, const Json& names) {
  return std::ranges::all_of(
      names, [&](const Json& name) { return object.contains(name.get<std::string>()); });
}

}  // namespace

// One validation, with the work that it has taken.
class SchemaValidator::Walk {
 public:
  explicit Walk(const SchemaValidator& validator) : validator_(validator) {}

  bool fits(const Json& schema, const Json& value) {
    if (schema.is_boolean()) return schema == true;
    if (++depth_ > kDeepestWalk || ++steps_ > kLongestWalk)
      throw InputError("the schema's $ref leads round in a circle, or takes too much work");
    const bool result =
        equals(schema, value) && fits_type(schema, value) && fits_others(schema, value);
    --depth_;
    return result;
  }

 private:
  static bool equals(const Json& schema, const Json& value) {
    const auto is_same = [&](const Json& each) { return is_same_json(each, value); };
    return (!schema.contains("const") || is_same(schema["const"])) &&
           (!schema.contains("enum") || std::ranges::any_of(schema["enum"], is_same));
  }

  bool matches(const std::string& pattern, const std::string& text) const {
    return validator_.patterns_.at(pattern).is_found_in(text);
  }

  bool fits_type(const Json& schema, const Json& value) {
    const auto is_own = [&](const Json& type) { return is_of_type(value, type); };
    if (schema.contains("type") && std::ranges::none_of(schema["type"], is_own)) return false;
    if (value.is_number()) return number_fits(schema, value);
    if (value.is_array()) return array_fits(schema, value);
    if (value.is_object()) return object_fits(schema, value);
    if (!value.is_string()) return true;
    const auto& text = value.get_ref<const std::string&>();
    return is_between(schema, "minLength", count_chars(text), "maxLength") &&
           (!schema.contains("pattern") || matches(schema["pattern"], text));
  }

  // The keywords that apply other schemas to the same value.
  bool fits_others(const Json& schema, const Json& value) {
    const auto holds = [&](const Json& other) { return fits(other, value); };
    return (!schema.contains("$ref") ||
            holds(*referred_schema(*validator_.root_, schema["$ref"]))) &&
           (!schema.contains("allOf") || std::ranges::all_of(schema["allOf"], holds)) &&
           (!schema.contains("anyOf") || std::ranges::any_of(schema["anyOf"], holds)) &&
           (!schema.contains("oneOf") || std::ranges::count_if(schema["oneOf"], holds) == 1) &&
           (!schema.contains("not") || !holds(schema["not"])) &&
           (!schema.contains("if") ||
            holds(subschema(schema, holds(schema["if"]) ? "then" : "else")));
  }

  // Before 2020, JSON Schema spelt a tuple as a list under `items`.
  bool array_fits(const Json& schema, const Json& items) {
    const bool is_old = subschema(schema, "items").is_array();
    const Json& first = subschema(schema, is_old ? "items" : "prefixItems");
    const Json& rest = subschema(schema, is_old ? "additionalItems" : "items");
    double contained = 0;
    for (size_t i = 0; i < items.size(); ++i) {
      if (!fits(first.is_array() && i < first.size() ? first[i] : rest, items[i])) return false;
      if (schema.contains("contains") && fits(schema["contains"], items[i])) ++contained;
      for (size_t j = schema.value("uniqueItems", false) ? 0 : i; j < i; ++j) {
        if (is_same_json(items[i], items[j])) return false;
      }
    }
    return is_between(schema, "minItems", items.size(), "maxItems") &&
           (!schema.contains("contains") || (contained >= schema.value("minContains", 1.0) &&
                                             contained <= schema.value("maxContains", HUGE_VAL)));
  }

  bool member_fits(const Json& schema, const std::string& name, const Json& member) {
    bool is_listed = subschema(schema, "properties").contains(name);
    if (is_listed && !fits(schema["properties"][name], member)) return false;
    if (schema.contains("patternProperties")) {
      for (const auto& [pattern, own] : schema["patternProperties"].items()) {
        if (!matches(pattern, name)) continue;
        if (!fits(own, member)) return false;
        is_listed = true;
      }
    }
    return fits(subschema(schema, "propertyNames"), name) &&
           (is_listed || fits(subschema(schema, "additionalProperties"), member));
  }

  bool object_fits(const Json& schema, const Json& object) {
    for (const auto& [name, member] : object.items()) {
      if (!member_fits(schema, name, member)) return false;
      for (const char* key : {"dependencies", "dependentRequired", "dependentSchemas"}) {
        if (!subschema(schema, key).contains(name)) continue;
        const Json& needed = schema[key][name];
        if (!(needed.is_array() ? has_all(object, needed) : fits(needed, object))) return false;
      }
    }
    return is_between(schema, "minProperties", object.size(), "maxProperties") &&
           (!schema.contains("required") || has_all(object, schema["required"]));
  }

  const SchemaValidator& validator_;
  int64_t depth_ = 0, steps_ = 0;
};

SchemaValidator::SchemaValidator(const Json& schema) : root_(std::make_shared<Json>(schema)) {
  prepare(*root_, "schema");
}

bool SchemaValidator::allows(const Json& value) const {
  return Walk(*this).fits(*root_, value);
}

void SchemaValidator::prepare(const Json& schema, const std::string& path) {
  if (schema.is_boolean() || !prepared_.insert(&schema).second) return;
  if (!schema.is_object()) throw InputError("{} is not a schema", path);
  if (schema.contains("$id") && &schema != root_.get())
    throw InputError("{}.$id cannot be checked; leave it out", path);
  for (const auto& [key, member] : schema.items())
    prepare_keyword(key, member, fmt::format("{:.300}.{}", path, key));
}

// As the standard says, an unknown keyword is a note, and so is `format`.
void SchemaValidator::prepare_keyword(const std::string& key, const Json& member,
                                      const std::string& path) {
  const auto require = [&](bool holds, std::string_view expected) {
    if (!holds) throw InputError("{} must be {}", path, expected);
  };
  if (is_one_of(key, {"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"}))
    throw InputError("{} cannot be checked; leave it out", path);
  if (is_one_of(key, {"allOf", "anyOf", "oneOf", "prefixItems"}) ||
      (key == "items" && member.is_array())) {
    require(member.is_array(), "a list of schemas");
    for (const auto& [index, each] : member.items())
      prepare(each, fmt::format("{}.{}", path, index));
  } else if (is_one_of(key, {"items", "additionalItems", "contains", "additionalProperties",
                             "propertyNames", "not", "if", "then", "else"})) {
    prepare(member, path);
  } else if (is_one_of(key, {"properties", "patternProperties", "dependencies", "dependentRequired",
                             "dependentSchemas"})) {
    require(member.is_object(), "an object");
    for (const auto& [name, each] : member.items()) {
      if (key == "patternProperties") add_pattern(name, path);
      if (!key.starts_with("dependen") || !is_name_list(each))
        prepare(each, fmt::format("{}.{}", path, name));
    }
  } else if (key == "$ref") {
    const Json* target = referred_schema(*root_, member);
    require(target != nullptr, "a part of this schema, starting with #");
    prepare(*target, member.get<std::string>());
  } else if (key == "pattern") {
    require(member.is_string(), "a string");
    add_pattern(member, path);
  } else if (key.starts_with("min") || key.starts_with("max") || key.starts_with("exclusiveM")) {
    require(member.is_number(), "a number");
  }
  require(key != "multipleOf" || (member.is_number() && member > 0), "above 0");
  require(key != "type" || (!member.empty() && std::ranges::all_of(member, is_json_type)),
          "a JSON type");
  require(key != "enum" || member.is_array(), "a list");
  require(key != "required" || is_name_list(member), "a list of names");
  require(key != "uniqueItems" || member.is_boolean(), "true or false");
}

void SchemaValidator::add_pattern(const std::string& expression, const std::string& path) {
  try {
    patterns_.emplace(expression, search_pattern(expression));
  } catch (const InputError& error) {
    throw InputError("{} {}", path, error.what());
  }
}

bool is_same_json(const Json& a, const Json& b) {
  if (a.is_array() && b.is_array()) return std::ranges::equal(a, b, is_same_json);
  if (!a.is_object() || !b.is_object()) return a == b;
  for (const auto& [name, member] : a.items()) {
    if (!b.contains(name) || !is_same_json(member, b[name])) return false;
  }
  return a.size() == b.size();
}

pipeline::Pattern search_pattern(std::string_view expression) {
  return pipeline::Pattern::regex(fmt::format("(?-m){}", expression));
}

}  // namespace proa
