#include "data/text_file.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "core/error.h"
#include "data/compression.h"

namespace proa {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  size_t unit_bytes = 1;
  bool big_endian = false;
  size_t mark_bytes = 0;
};

void refuse_binary_formats(std::string_view bytes, const fs::path& path) {
  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\x1f\x8b", "a file that is packed twice; unpack it once"},
      {"\xfd\x37zXZ", "an xz file; unpack it, or use gzip or zstd"},
      {"PK\x03\x04", "a zip file or spreadsheet; unpack it, or save it as CSV"},
      {"PAR1\x15", "a Parquet file; convert it to JSON Lines"},
      {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` in its folder"},
  });
  for (const auto& [signature, advice] : kSignatures) {
    if (bytes.starts_with(signature)) throw InputError("{}: this is {}", path.string(), advice);
  }
}

Encoding detect_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return {4, false, 4};
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return {4, true, 4};
  if (bytes.starts_with("\xff\xfe")) return {2, false, 2};
  if (bytes.starts_with("\xfe\xff")) return {2, true, 2};
  // Without a mark, UTF-16 shows in the zero byte of a first character that is ASCII.
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0)) return {2, bytes[0] == 0, 0};
  return {};
}

// What is not valid becomes a byte that is not UTF-8 either, which is then reported with its line.
std::string widen_to_utf8(std::string_view bytes, const Encoding& encoding) {
  const size_t width = encoding.unit_bytes;
  const auto take_unit = [&]() -> uint32_t {
    uint32_t unit = bytes.size() < width ? UINT32_MAX : 0;
    const std::string_view unit_bytes = bytes.substr(0, width);
    for (size_t i = 0; i < unit_bytes.size(); ++i) {
      unit |= uint32_t{static_cast<uint8_t>(unit_bytes[i])}
              << 8 * (encoding.big_endian ? width - 1 - i : i);
    }
    bytes.remove_prefix(unit_bytes.size());
    return unit;
  };
  std::string text;
  while (!bytes.empty()) {
    uint32_t point = take_unit();
    if (width == 2 && point >> 10 == 0xD800 >> 10) {
      const uint32_t low = take_unit();
      if (low >> 10 == 0xDC00 >> 10) point = 0x10000 + ((point & 0x3FF) << 10) + (low & 0x3FF);
    }
    std::array<utf8proc_uint8_t, 4> utf8{0xFF};
    const bool valid = utf8proc_codepoint_valid(static_cast<utf8proc_int32_t>(point));
    text.append(utf8.begin(),
                utf8.begin() + (valid ? utf8proc_encode_char(point, utf8.data()) : 1));
  }
  return text;
}

// "\r\n", "\r" and the "\r\r\n" of Python's csv module on Windows each become one "\n".
void unify_line_ends(std::string& text) {
  size_t kept = std::min(text.find('\r'), text.size());
  for (size_t at = kept; at < text.size(); ++at) {
    if (text[at] == '\r') {
      const std::string_view rest = std::string_view(text).substr(at + 1);
      if (rest.starts_with('\n') || rest.starts_with("\r\n")) continue;
      text[at] = '\n';
    }
    text[kept++] = text[at];
  }
  text.resize(kept);
}

void require_utf8(std::string_view text, const fs::path& path) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t point = bytes[at];
    const auto length = point < 0x80 ? 1 : utf8proc_iterate(bytes + at, text.size() - at, &point);
    if (length < 0 || point == 0) {
      throw InputError("{}:{}: the byte 0x{:02X} is not Unicode text; save the file as UTF-8",
                       path.string(), 1 + std::ranges::count(text.substr(0, at), '\n'), bytes[at]);
    }
    at += length;
  }
}

}  // namespace

std::string read_text_file(const fs::path& path) {
  std::string text = read_unpacked(path);
  refuse_binary_formats(text, path);
  if (const Encoding encoding = detect_encoding(text); encoding.unit_bytes > 1) {
    text = widen_to_utf8(std::string_view(text).substr(encoding.mark_bytes), encoding);
  }
  while (text.starts_with("\uFEFF")) text.erase(0, "\uFEFF"sv.size());
  if (text.ends_with('\x1a')) text.pop_back();  // The end mark of Windows' `copy`.
  unify_line_ends(text);
  require_utf8(text, path);
  return text;
}

}  // namespace proa
