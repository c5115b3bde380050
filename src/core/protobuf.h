#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Writing protocol buffers. A message is its fields, end to end.
namespace proa::protobuf {

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline std::string integer(int field, int64_t value) {
  return varint(field << 3) + varint(value);
}

template <class Real>
std::string real(int field, Real value) {
  return varint(field << 3 | (sizeof value == 8 ? 1 : 5))
      .append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Text, bytes or another message.
inline std::string bytes(int field, std::string_view contents) {
  return (varint(field << 3 | 2) + varint(contents.size())).append(contents);
}

}  // namespace proa::protobuf
