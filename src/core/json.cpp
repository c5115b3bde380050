#include "core/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace proa {
namespace {

// Where nesting first passes the limit, or npos. Copying or printing a value recurses that deep.
size_t find_excess_nesting(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return at;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return std::string_view::npos;
}

// The library's message without its prefix, and without the token it quotes, which may be huge.
std::string_view cause_of(const Json::exception& error) {
  std::string_view text = error.what();
  const size_t dash = text.find(" - ");
  text.remove_prefix(dash != std::string_view::npos ? dash + 3 : text.find("] ") + 2);
  return text.substr(0, std::min<size_t>(text.find("; last read"), 200));
}

}  // namespace

Json parse_json(std::string_view text, std::string_view file, int64_t first_line) {
  const auto line_at = [&](size_t offset) {
    return first_line + std::ranges::count(text.substr(0, offset), '\n');
  };
  if (const size_t at = find_excess_nesting(text); at != std::string_view::npos) {
    throw InputError("{}:{}: JSON nests deeper than the limit of {} levels", file, line_at(at),
                     kMaxJsonDepth);
  }
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    const size_t at = std::min(error.byte - 1, text.size());
    const size_t column = at - text.substr(0, at).rfind('\n');
    throw InputError("{}:{}: invalid JSON at column {}: {}", file, line_at(at), column,
                     cause_of(error));
  } catch (const Json::exception& error) {
    throw InputError("{}:{}: invalid JSON: {}", file, first_line, cause_of(error));
  }
}

Json read_json_object(const fs::path& path) {
  Json value = parse_json(read_file(path), path.string());
  if (!value.is_object()) {
    throw InputError("{}: holds a JSON {}; expected an object", path.string(), value.type_name());
  }
  return value;
}

void write_json(const fs::path& path, const Json& value) {
  write_file(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

std::string to_json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace proa
