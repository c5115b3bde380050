// Reads the values of GGUF's blocks.
#include <map>

#include "io/gguf/blocks.h"
#include "io/gguf/layouts.h"

namespace proa {
namespace {

template <class Block>
void read_block_levels(const char* __restrict data, int64_t count, int8_t* __restrict levels) {
  const auto* block = reinterpret_cast<const blocks::Byte*>(data);
  for (; count > 0; --count, block += Block::kBytes, levels += Block::kElements) {
#pragma GCC unroll 256
    for (int i = 0; i < Block::kElements; ++i)
      levels[i] = static_cast<int8_t>(Block::level(Block::Codes::get(block, i)));
  }
}

template <class Block>
void read_block_lines(const char* data, int64_t count, BlockLine* lines) {
  const auto* block = reinterpret_cast<const blocks::Byte*>(data);
  for (; count > 0; --count, block += Block::kBytes) {
    for (int run = 0; run < Block::kElements / Block::kRun; ++run)
      *lines++ = Block::line(block, run);
  }
}

template <class Block>
void decode_blocks(const char* data, int64_t count, float* values) {
  std::array<int8_t, Block::kElements> levels{};
  std::array<BlockLine, Block::kElements / Block::kRun> lines;
  for (; count > 0; --count, data += Block::kBytes) {
    read_block_levels<Block>(data, 1, levels.data());
    read_block_lines<Block>(data, 1, lines.data());
    for (size_t run = 0; run < lines.size(); ++run, values += Block::kRun) {
      const auto [step, offset] = lines[run];
      for (int i = 0; i < Block::kRun; ++i)
        values[i] = step * levels[run * Block::kRun + i] + offset;
    }
  }
}

template <class Block>
BlockFormat quantized_format() {
  return {Block::kElements, Block::kBytes,       decode_blocks<Block>,     Block::kRun,
          Block::kHighest,  Block::kLowest == 0, read_block_levels<Block>, read_block_lines<Block>};
}

template <class T>
BlockFormat plain_format() {
  return {1, sizeof(T), [](const char* data, int64_t count, float* values) {
            for (int64_t i = 0; i < count; ++i) {
              T value{};
              std::memcpy(&value, data + i * sizeof value, sizeof value);
              values[i] = convert<float>(value);
            }
          }};
}

}  // namespace

const BlockFormat* block_format(GgufType type) {
  using enum GgufType;
  static const std::map<GgufType, BlockFormat> kFormats{{f32, plain_format<float>()},
                                                        {f16, plain_format<Float16>()},
                                                        {bf16, plain_format<BFloat16>()},
                                                        {q4_0, quantized_format<blocks::Q40>()},
                                                        {q4_1, quantized_format<blocks::Q41>()},
                                                        {q5_0, quantized_format<blocks::Q50>()},
                                                        {q5_1, quantized_format<blocks::Q51>()},
                                                        {q8_0, quantized_format<blocks::Q80>()},
                                                        {q2_k, quantized_format<blocks::Q2K>()},
                                                        {q3_k, quantized_format<blocks::Q3K>()},
                                                        {q4_k, quantized_format<blocks::Q4K>()},
                                                        {q5_k, quantized_format<blocks::Q5K>()},
                                                        {q6_k, quantized_format<blocks::Q6K>()},
                                                        {iq4_nl, quantized_format<blocks::Iq4Nl>()},
                                                        {iq4_xs, quantized_format<blocks::Iq4Xs>()},
                                                        {mxfp4, quantized_format<blocks::Mxfp4>()}};
  const auto found = kFormats.find(type);
  return found == kFormats.end() ? nullptr : &found->second;
}

}  // namespace proa
