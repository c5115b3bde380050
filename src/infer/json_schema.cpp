#include "infer/json_schema.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace proa {
namespace {

using Rule = Grammar::Rule;
using Rules = Grammar::Rules;

constexpr int64_t kMostDigits = 15;  // Also keeps a model from writing digits or spaces for ever.
constexpr int64_t kMostIndent = 16;
constexpr int kMostNesting = 256;

const std::set<std::string_view> kAnnotations{
    "$schema", "$id",      "$comment", "$defs",      "definitions", "title",     "description",
    "default", "examples", "format",   "deprecated", "readOnly",    "writeOnly", "discriminator"};
const std::set<std::string_view> kAssertions{"type",
                                             "properties",
                                             "required",
                                             "additionalProperties",
                                             "items",
                                             "minItems",
                                             "maxItems",
                                             "minLength",
                                             "maxLength",
                                             "minimum",
                                             "maximum",
                                             "exclusiveMinimum",
                                             "exclusiveMaximum"};

// Whether a type is among a schema's. Whole numbers are numbers too.
bool allows(const Json& schema, const Json& type) {
  if (!schema.contains("type")) return true;
  return std::ranges::any_of(schema.at("type"), [&](const Json& each) {
    return each == type || (each == "number" && type == "integer");
  });
}

bool allows_value(const Json& schema, const Json& value) {
  return allows(schema, value.is_number_integer() ? "integer" : value.type_name());
}

// An alternative, with only the types that its owner has too.
Json narrowed(Json option, const Json& owner) {
  if (!owner.contains("type") || !(option.is_object() || option == true)) return option;
  if (option == true) option = Json::object();
  Json types = Json::array();
  for (const Json& type : option.value("type", owner.at("type"))) {
    if (allows(owner, type)) {
      types.push_back(type);
    } else if (type == "number" && allows(owner, "integer")) {
      types.push_back("integer");
    }
  }
  option["type"] = types;
  return option;
}

class Translator {
 public:
  Translator(Grammar& grammar, const Json& root, std::string place)
      : g_(grammar), root_(root), place_(std::move(place)) {
    g_.define(any_, {map_of(any_), list_of(any_, 0, -1), string_, number_, g_.literal("true"),
                     g_.literal("false"), g_.literal("null")});
  }

  Rule value(const Json& schema, const std::string& path) {
    if (schema.is_boolean()) return schema == true ? any_ : g_.choice({});
    if (!schema.is_object()) reject(path, "is not a schema");
    if (++depth_ > kMostNesting) reject(path, "is nested too deeply");
    const Rule rule = translate(schema, path);
    --depth_;
    return rule;
  }

 private:
  [[noreturn]] void reject(const std::string& path, std::string_view cause) const {
    throw InputError("{}{} {}", place_, path, cause);
  }

  Rule translate(const Json& schema, const std::string& path) {
    std::string special;
    for (const char* key : {"$ref", "const", "enum", "anyOf", "oneOf", "allOf"}) {
      if (special.empty() && schema.contains(key)) special = key;
    }
    for (const auto& [key, member] : schema.items()) {
      const bool is_known =
          special.empty() ? kAssertions.contains(key) : key == special || key == "type";
      if (!is_known && !kAnnotations.contains(key))
        reject(fmt::format("{}.{}", path, key), "cannot be enforced here; leave it out");
    }
    if (special.empty()) return typed(schema, path);
    const Json& member = schema.at(special);
    const std::string own = path + "." + special;
    if (special == "$ref") return referred(member, schema, own);
    const auto exactly = [&](const Json& each) {
      return allows_value(schema, each) ? g_.literal(each.dump()) : g_.choice({});
    };
    if (special == "const") return exactly(member);
    if (!member.is_array() || (special == "allOf" && member.size() != 1))
      reject(own, special == "allOf" ? "must be a list of one schema" : "must be a list");
    Rules options;
    for (const Json& each : member) {
      options.push_back(special == "enum" ? exactly(each)
                                          : value(narrowed(each, schema),
                                                  fmt::format("{}[{}]", own, options.size())));
    }
    return g_.choice(options);
  }

  Rule referred(const Json& reference, const Json& owner, const std::string& path) {
    const std::string name = reference.is_string() ? reference.get<std::string>() : "";
    const std::string key = name + " " + owner.value("type", Json()).dump();
    if (const auto known = references_.find(key); known != references_.end()) return known->second;
    const Json* target = nullptr;
    try {
      if (name.starts_with('#')) target = &root_.at(Json::json_pointer(name.substr(1)));
    } catch (const Json::exception&) {
      reject(path, "names no part of this schema");
    }
    if (target == nullptr) reject(path, "must start with #");
    const Rule rule = references_[key] = g_.declare();
    g_.define(rule, {value(narrowed(*target, owner), "." + name)});
    return rule;
  }

  Rule typed(const Json& schema, const std::string& path) {
    Json types = schema.value("type", Json());
    if (types.is_null() && schema.contains("properties")) types = "object";
    if (types.is_null()) types = {"object", "array", "string", "number", "boolean", "null"};
    if (!types.is_array()) types = Json::array({types});
    Rules options;
    for (const Json& type : types) options.push_back(of_type(type, schema, path));
    return g_.choice(options);
  }

  Rule of_type(const Json& type, const Json& schema, const std::string& path) {
    const auto count = [&](const char* key, int64_t fallback) {
      if (!schema.contains(key)) return fallback;
      if (!schema.at(key).is_number_integer() || schema.at(key) < 0 || schema.at(key) > 1 << 16)
        reject(path + "." + key, "must be a whole number from 0 to 65536");
      return schema.at(key).get<int64_t>();
    };
    if (type == "object") return object(schema, path);
    if (type == "array") {
      return list_of(value(schema.value("items", Json(true)), path + ".items"),
                     count("minItems", 0), count("maxItems", -1));
    }
    if (type == "string") return quoted(count("minLength", 0), count("maxLength", -1));
    if (type == "integer" || type == "number") return numeric(schema, path, type == "integer");
    if (type == "boolean") return g_.choice({g_.literal("true"), g_.literal("false")});
    if (type == "null") return g_.literal("null");
    reject(path + ".type", "is not a JSON type");
  }

  Rule object(const Json& schema, const std::string& path) {
    Json properties = schema.value("properties", Json::object());
    const Json required = schema.value("required", Json::array());
    const Json others = schema.value("additionalProperties", Json(true));
    if (!properties.is_object()) reject(path + ".properties", "must be an object");
    if (!required.is_array() || !std::ranges::all_of(required, &Json::is_string))
      reject(path + ".required", "must be a list of names");
    for (const Json& name : required) properties.emplace(name.get<std::string>(), Json(others));
    if (properties.empty()) return map_of(value(others, path + ".additionalProperties"));
    // The members from here on: as the first ones, and after others.
    Rule first = Grammar::kNothing;
    Rule later = Grammar::kNothing;
    for (auto each = properties.end(); each != properties.begin();) {
      const Json name = (--each).key();
      const Rule members = g_.sequence({g_.literal(name.dump()), colon_,
                                        value(*each, path + ".properties." + each.key()), later});
      const bool is_required = std::ranges::count(required, name) > 0;
      first = is_required ? members : g_.choice({members, first});
      const Rule joined = g_.sequence({comma_, members});
      later = is_required ? joined : g_.choice({joined, later});
    }
    return enclosed("{}", first);
  }

  Rule numeric(const Json& schema, const std::string& path, bool is_whole) {
    double least = -INFINITY;
    double most = INFINITY;
    for (const std::string key : {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
      if (!schema.contains(key)) continue;
      if (!is_whole || !schema.at(key).is_number())
        reject(fmt::format("{}.{}", path, key),
               "can be enforced only as a number that bounds an integer");
      const auto bound = schema.at(key).get<double>();
      const bool is_open = key.starts_with('e');
      if (key.ends_with("inimum"))
        least = std::max(least, is_open ? std::floor(bound) + 1 : std::ceil(bound));
      if (key.ends_with("aximum"))
        most = std::min(most, is_open ? std::ceil(bound) - 1 : std::floor(bound));
    }
    if (!is_whole) return number_;
    const double limit = std::pow(10, kMostDigits) - 1;
    const auto low = static_cast<int64_t>(std::clamp(least, -limit, limit + 1));
    const auto high = static_cast<int64_t>(std::clamp(most, -limit - 1, limit));
    return g_.choice({naturals(std::max<int64_t>(low, 0), high),
                      g_.sequence({g_.literal("-"), naturals(std::max<int64_t>(-high, 1), -low)})});
  }

  // The range is covered by runs of numbers that share their first digits and have any others.
  Rule naturals(int64_t low, int64_t high) {
    Rules options;
    while (low <= high) {
      int64_t free = 0;
      int64_t run = 1;
      for (; low > 0 && low % (run * 10) == 0 && low + run * 10 - 1 <= high; run *= 10) ++free;
      options.push_back(
          g_.sequence({g_.literal(std::to_string(low / run)), g_.repeat(digit_, free, free)}));
      low += run;
    }
    return g_.choice(options);
  }

  Rule enclosed(std::string_view brackets, Rule inside) {
    return g_.sequence({g_.literal(brackets.substr(0, 1)), space_, inside, space_,
                        g_.literal(brackets.substr(1))});
  }

  Rule separated(Rule item, int64_t least, int64_t most) {
    if (most == 0) return least == 0 ? Grammar::kNothing : g_.choice({});
    const Rule some = g_.sequence(
        {item, g_.repeat(g_.sequence({comma_, item}), std::max<int64_t>(least - 1, 0), most - 1)});
    return least == 0 ? g_.optional(some) : some;
  }

  Rule list_of(Rule item, int64_t least, int64_t most) {
    return enclosed("[]", separated(item, least, most));
  }
  Rule map_of(Rule item) {
    return enclosed("{}", separated(g_.sequence({string_, colon_, item}), 0, -1));
  }

  Rule quoted(int64_t least, int64_t most) {
    return g_.sequence({g_.literal("\""), g_.repeat(character_, least, most), g_.literal("\"")});
  }

  // Well-formed UTF-8, or an escape that is not half of a surrogate pair.
  Rule character() {
    const Rule tail = g_.range(0x80, 0xBF);
    const Rule hex = g_.one_of("0123456789abcdefABCDEF");
    const Rule high = g_.choice({g_.sequence({g_.one_of("0123456789abcefABCEF"), hex}),
                                 g_.sequence({g_.one_of("dD"), g_.range('0', '7')})});
    const Rule escape =
        g_.choice({g_.one_of("\"\\/bfnrt"), g_.sequence({g_.literal("u"), high, hex, hex})});
    const auto led = [&](uint8_t first, uint8_t last, Rules rest) {
      rest.insert(rest.begin(), g_.range(first, last));
      return g_.sequence(rest);
    };
    return g_.choice(
        {g_.range(' ', '!'), g_.range('#', '['), g_.range(']', 0x7F), led('\\', '\\', {escape}),
         led(0xC2, 0xDF, {tail}), led(0xE0, 0xE0, {g_.range(0xA0, 0xBF), tail}),
         led(0xE1, 0xEC, {tail, tail}), led(0xED, 0xED, {g_.range(0x80, 0x9F), tail}),
         led(0xEE, 0xEF, {tail, tail}), led(0xF0, 0xF0, {g_.range(0x90, 0xBF), tail, tail}),
         led(0xF1, 0xF3, {tail, tail, tail}), led(0xF4, 0xF4, {g_.range(0x80, 0x8F), tail, tail})});
  }

  Rule number() {
    const Rule whole =
        g_.choice({g_.literal("0"),
                   g_.sequence({g_.range('1', '9'), g_.repeat(digit_, 0, kMostDigits - 1)})});
    const Rule fraction = g_.sequence({g_.literal("."), g_.repeat(digit_, 1, kMostDigits)});
    const Rule exponent =
        g_.sequence({g_.one_of("eE"), g_.optional(g_.one_of("+-")), g_.repeat(digit_, 1, 2)});
    return g_.sequence(
        {g_.optional(g_.literal("-")), whole, g_.optional(fraction), g_.optional(exponent)});
  }

  Grammar& g_;
  const Json& root_;
  std::string place_;
  std::map<std::string, Rule> references_;
  int depth_ = 0;

  Rule digit_ = g_.range('0', '9');
  Rule space_ =
      g_.choice({Grammar::kNothing, g_.literal(" "),
                 g_.sequence({g_.literal("\n"), g_.repeat(g_.one_of(" \t"), 0, kMostIndent)})});
  Rule comma_ = g_.sequence({g_.literal(","), space_});
  Rule colon_ = g_.sequence({g_.literal(":"), g_.optional(g_.literal(" "))});
  Rule character_ = character();
  Rule string_ = quoted(0, -1);
  Rule number_ = number();
  Rule any_ = g_.declare();
};

}  // namespace

Grammar::Rule add_json_schema(Grammar& grammar, const Json& schema, const std::string& place) {
  return Translator(grammar, schema, place).value(schema, "");
}

}  // namespace proa
