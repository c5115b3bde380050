// Reads and writes GGUF, llama.cpp's file format. Its metadata is held as a JSON object.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "core/config.h"
#include "core/shape.h"
#include "core/watched_file.h"
#include "io/gguf/blocks.h"

namespace proa {

inline constexpr int64_t kGgufAlignment = 32;

// The types of metadata, with GGUF's numbers for them.
enum class GgufValue : uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  flag,
  text,
  list,
  u64,
  i64,
  f64
};

// A tensor as it lies in a mapped file.
struct GgufTensor {
  Shape shape;  // Outermost first.
  GgufType type = GgufType::f32;
  std::string_view bytes;
  std::shared_ptr<const WatchedFile> file;  // Keeps `bytes` alive.

  const BlockFormat& format() const { return *block_format(type); }
  std::vector<float> values() const;
};

// The contents of a file, or of all the parts of a split one.
struct GgufFile {
  std::string path;
  Config metadata;
  std::map<std::string, GgufTensor> tensors;
};

// The names of all the parts, if this one ends as -00001-of-00003.gguf does, and otherwise itself.
std::vector<std::string> gguf_parts(const std::string& first);

// Maps a file, with its other parts if it is split, and checks the whole header. No tensor's bytes
// are touched.
GgufFile read_gguf(const fs::path& path);

// A float32 as the shortest decimal that gives it, which is the number that a config.json had.
double shortest_real(float value);

// A tensor whose values are read only as it is written, in so many equal pieces.
struct GgufSource {
  std::string name;
  Shape shape;
  GgufType type = GgufType::f32;
  int64_t pieces = 1;
  std::function<std::vector<float>(int64_t piece)> read;
};

// Writes a file atomically, in version 3. Numbers in the metadata take 32 bits. A value that is not
// finite, or too large for its type, is an error.
void write_gguf(const fs::path& file, const Json& metadata, std::span<const GgufSource> tensors);

}  // namespace proa
