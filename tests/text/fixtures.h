#pragma once

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "core/json.h"
#include "support/testing.h"

// What tests/oracles/make_text_fixtures.py stored.
namespace proa {

inline std::vector<Json> stored_rows(std::string_view name) {
  std::istringstream lines(read_file(fixture("text") / name));
  std::vector<Json> rows;
  for (std::string line; std::getline(lines, line);) rows.push_back(Json::parse(line));
  return rows;
}

// The "texts", "conversations" and "templates" that the rows were made from.
inline const Json& stored_inputs() {
  static const Json kInputs = read_json_object(fixture("text/inputs.json"));
  return kInputs;
}

// A byte-level tokenizer that puts <s> before plain text, and pads and ends with </s>.
inline fs::path chat_model() {
  return fixture("text/chat");
}

}  // namespace proa
