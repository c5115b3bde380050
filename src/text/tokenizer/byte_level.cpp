#include "text/tokenizer/byte_level.h"

#include <array>
#include <unordered_map>

namespace proa::pipeline {
namespace {

struct Alphabet {
  // Visible Latin-1 characters stand for themselves; the other bytes count up from U+0100.
  Alphabet() {
    char32_t next_spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t code = visible ? byte : next_spare++;
      append_utf8(chars[byte], code);
      bytes[code] = static_cast<char>(byte);
    }
  }

  std::string_view char_of(char byte) const { return chars[static_cast<unsigned char>(byte)]; }

  std::array<std::string, 256> chars;
  std::unordered_map<char32_t, char> bytes;
};

const Alphabet& alphabet() {
  static const Alphabet instance;
  return instance;
}

}  // namespace

void append_as_byte_chars(AlignedText& result, const AlignedText& source, ByteRange part) {
  const Alphabet& table = alphabet();
  for (size_t at = part.begin; at < part.end; ++at) {
    result.append(table.char_of(source.text()[at]), source.origin({at, at + 1}));
  }
}

std::string byte_chars_of(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) token += alphabet().char_of(byte);
  return token;
}

std::optional<std::string> from_byte_chars(std::string_view token) {
  std::string bytes;
  for (const Char c : Chars(token)) {
    const auto found = alphabet().bytes.find(c.code);
    if (found == alphabet().bytes.end()) return std::nullopt;
    bytes += found->second;
  }
  return bytes;
}

}  // namespace proa::pipeline
