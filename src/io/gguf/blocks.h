// GGUF's tensor types, most of which hold weights in quantized blocks.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace proa {

// The types that Proa reads, with GGUF's numbers for them.
enum class GgufType : uint32_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  iq4_nl = 20,
  iq4_xs = 23,
  bf16 = 30,
  mxfp4 = 39,
};

// A run's values are step * level + offset.
struct BlockLine {
  float step = 0;
  float offset = 0;
};

// How a type's blocks are read. A row holds whole blocks.
struct BlockFormat {
  int64_t elements = 1;
  int64_t bytes = 0;
  void (*decode)(const char* blocks, int64_t count, float* values) = nullptr;

  // A quantized value is a whole number, its level, times a step plus an offset. A `run` of values
  // shares those two. The other types have no run.
  int64_t run = 0;
  int highest_level = 0;
  bool has_offsets = false;  // Then no level is negative.
  void (*read_levels)(const char* blocks, int64_t count, int8_t* levels) = nullptr;
  void (*read_lines)(const char* blocks, int64_t count, BlockLine* lines) = nullptr;

  // Whether four bits tell its levels apart.
  bool is_narrow() const { return highest_level < (has_offsets ? 16 : 8); }

  int64_t bytes_for(int64_t values) const { return values / elements * bytes; }
};

// Returns the format of a type, or null for a number that is none of GgufType's.
const BlockFormat* block_format(GgufType type);

// Quantizes whole blocks of values. The type is one that an export has.
std::string encode_blocks(GgufType type, std::span<const float> values);

}  // namespace proa
