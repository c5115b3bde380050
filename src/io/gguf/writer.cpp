// Writes a GGUF file.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "core/error.h"
#include "io/gguf/file.h"

namespace proa {
namespace {

constexpr float kLargestHalf = 65504;

template <class T>
void put(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_text(std::string& out, std::string_view value) {
  put<uint64_t>(out, value.size());
  out += value;
}

// llama.cpp expects single whole numbers without a sign, and those in lists with one.
GgufValue type_of(const Json& value, GgufValue whole) {
  if (value.is_array()) return GgufValue::list;
  if (value.is_boolean()) return GgufValue::flag;
  if (value.is_number_float()) return GgufValue::f32;
  return value.is_number() ? whole : GgufValue::text;
}

void put_value(std::string& out, const Json& value) {
  switch (type_of(value, GgufValue::u32)) {
    case GgufValue::flag: return put(out, value.get<bool>());
    case GgufValue::f32: return put(out, value.get<float>());
    case GgufValue::u32: return put(out, value.get<uint32_t>());
    case GgufValue::text: return put_text(out, value.get_ref<const std::string&>());
    default:
      put(out, value.empty() ? GgufValue::text : type_of(value[0], GgufValue::i32));
      put<uint64_t>(out, value.size());
      for (const Json& element : value) put_value(out, element);
  }
}

std::string header_of(const Json& metadata, std::span<const GgufSource> tensors) {
  std::string header = "GGUF";
  put<uint32_t>(header, 3);
  put<uint64_t>(header, tensors.size());
  put<uint64_t>(header, metadata.size());
  for (const auto& [key, value] : metadata.items()) {
    put_text(header, key);
    put(header, type_of(value, GgufValue::u32));
    put_value(header, value);
  }
  int64_t offset = 0;
  for (const GgufSource& tensor : tensors) {
    put_text(header, tensor.name);
    put(header, static_cast<uint32_t>(tensor.shape.size()));
    for (const int64_t extent : std::views::reverse(tensor.shape)) put(header, extent);
    put(header, tensor.type);
    put(header, offset);
    offset +=
        round_up(block_format(tensor.type)->bytes_for(element_count(tensor.shape)), kGgufAlignment);
  }
  return header;
}

}  // namespace

void write_gguf(const fs::path& file, const Json& metadata, std::span<const GgufSource> tensors) {
  AtomicFile output(file);
  const auto align = [&] { output.write(std::string(-output.size() % kGgufAlignment, '\0')); };
  output.write(header_of(metadata, tensors));
  align();
  for (const GgufSource& tensor : tensors) {
    const float limit = tensor.type == GgufType::f32 ? INFINITY : kLargestHalf;
    for (int64_t piece = 0; piece < tensor.pieces; ++piece) {
      const std::vector<float> values = tensor.read(piece);
      if (!std::ranges::all_of(values, [&](float value) { return std::fabs(value) < limit; })) {
        throw InputError("tensor {} has a value that is not finite, or too large for float16",
                         tensor.name);
      }
      output.write(encode_blocks(tensor.type, values));
    }
    align();
  }
  output.commit();
}

}  // namespace proa
