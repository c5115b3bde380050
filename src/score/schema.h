// Validates JSON against a schema.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "core/json.h"
#include "text/tokenizer/pattern.h"

namespace proa {

// A JSON Schema, from draft 6 to 2020-12. A schema's grammar cannot stand in for it, because that
// has only one spelling of each value, with the properties in one order.
class SchemaValidator {
 public:
  // Throws InputError for a faulty schema, or one with a keyword that would go unchecked.
  explicit SchemaValidator(const Json& schema);

  bool allows(const Json& value) const;

 private:
  class Walk;

  void prepare(const Json& schema, const std::string& path);
  void prepare_keyword(const std::string& key, const Json& member, const std::string& path);
  void add_pattern(const std::string& expression, const std::string& path);

  std::shared_ptr<const Json> root_;
  std::set<const Json*> prepared_;
  std::map<std::string, pipeline::Pattern> patterns_;
};

// Whether two values are equal, whatever the order of their objects' members.
bool is_same_json(const Json& a, const Json& b);

// Compiles a pattern as Python and JavaScript read it, where ^ and $ are the ends of the text.
pipeline::Pattern search_pattern(std::string_view expression);

}  // namespace proa
