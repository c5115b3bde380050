#include "media/data_url.h"

#include <cstdint>

#include "core/error.h"
#include "core/strings.h"

namespace proa {
namespace {

// In either of the two alphabets, or -1.
int digit_of(char c) {
  if (c >= 'A' && c <= 'Z') return c - 'A';
  if (c >= 'a' && c <= 'z') return c - 'a' + 26;
  if (c >= '0' && c <= '9') return c - '0' + 52;
  if (c == '+' || c == '-') return 62;
  return c == '/' || c == '_' ? 63 : -1;
}

}  // namespace

bool is_data_url(std::string_view text) {
  return lower_case(text.substr(0, 5)) == "data:";
}

std::string data_url_bytes(std::string_view url, std::string_view name) {
  const size_t comma = url.find(',');
  if (!is_data_url(url) || comma == std::string_view::npos ||
      !lower_case(url.substr(0, comma)).ends_with(";base64")) {
    throw InputError("{}: expected a data URL, such as data:image/png;base64,...", name);
  }
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (size_t at = comma + 1; at < url.size(); ++at) {
    const int digit = digit_of(url[at]);
    if (digit < 0) {
      if (std::string_view("= \t\r\n").find(url[at]) != std::string_view::npos) continue;
      throw InputError("{}: byte {} of the data URL is not base64", name, at + 1);
    }
    bits = bits << 6 | digit;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

}  // namespace proa
