#include "models/gguf/packed.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/error.h"
#include "core/threads.h"

namespace proa {
namespace {

// A code of four bits stands for -8 to 7, so levels from 0 to 15 move eight steps into the offset.
constexpr int kMiddleCode = 8;

struct BlockRows {
  StoredTensor blocks;
  const BlockFormat* format;
  int bits;
  std::vector<int32_t> outputs;

  int64_t count() const { return blocks.type.shape[1] / format->bytes; }  // Of blocks in a row.
  int64_t inputs() const { return count() * format->elements; }
  int shift() const { return bits == 4 && format->has_offsets ? kMiddleCode : 0; }

  // Calls visit(parts, output) for each row, with its levels or its lines.
  template <class Part, class Visit>
  void for_each_row(void (*read)(const char*, int64_t, Part*), int64_t size, Visit visit) const {
    parallel_ranges(std::ssize(outputs), 64, [&](int64_t begin, int64_t end) {
      std::vector<Part> parts(size);
      for (int64_t row = begin; row < end; ++row) {
        read(&blocks.bytes[row * blocks.type.shape[1]], count(), parts.data());
        visit(parts.data(), outputs[row]);
      }
    });
    blocks.file->release(blocks.bytes);
  }

  void write_codes(std::byte* to) const {
    const int64_t size = inputs() * bits / 8;
    const int zero = bits == 8 ? 128 : kMiddleCode - shift();
    const bool is_wide = bits == 8;
    for_each_row(format->read_levels, inputs(), [=](const int8_t* levels, int64_t output) {
      std::byte* codes = to + output * size;
      for (int64_t i = 0; i < size; ++i) {
        codes[i] = static_cast<std::byte>(
            is_wide ? levels[i] + zero : (levels[2 * i] + zero) | (levels[2 * i + 1] + zero) << 4);
      }
    });
  }

  void write_lines(std::byte* to, bool are_offsets) const {
    const int64_t runs = inputs() / format->run;
    for_each_row(format->read_lines, runs, [&](const BlockLine* lines, int64_t output) {
      float* reals = reinterpret_cast<float*>(to) + output * runs;
      for (int64_t i = 0; i < runs; ++i)
        reals[i] = are_offsets ? lines[i].offset + shift() * lines[i].step : lines[i].step;
    });
  }
};

// A safetensors file could have such names too, so nothing is taken on trust.
BlockRows checked_rows(const TensorMap::value_type& tensor, const StoredTensor& layout) {
  const auto& [name, blocks] = tensor;
  const Shape& shape = blocks.type.shape;
  if (blocks.type.dtype == DType::u8 && shape.size() == 2 && !blocks.bytes.empty() &&
      layout.type == TensorType{DType::i32, {2 + shape[0]}}) {
    std::vector<int32_t> numbers(2 + shape[0]);
    std::memcpy(numbers.data(), layout.bytes.data(), layout.bytes.size());
    BlockRows rows{blocks,
                   block_format(static_cast<GgufType>(numbers[0])),
                   numbers[1] == 4 ? 4 : 8,
                   {numbers.begin() + 2, numbers.end()}};
    const auto [least, most] = std::ranges::minmax(rows.outputs);
    if (rows.format != nullptr && rows.format->run > 0 && shape[1] % rows.format->bytes == 0 &&
        least >= 0 && most < shape[0])
      return rows;
  }
  throw InputError("{}: tensor {}{} does not describe GGUF's blocks", blocks.path, name,
                   kGgufLayoutEnding);
}

}  // namespace

int repacked_bits(const GgufTensor& tensor) {
  const BlockFormat& format = tensor.format();
  if (!format.is_narrow()) return 8;
  if (!format.has_offsets) return 4;
  std::atomic<bool> is_exact = true;
  parallel_ranges(std::ssize(tensor.bytes) / format.bytes, 1024, [&](int64_t begin, int64_t end) {
    std::vector<BlockLine> lines((end - begin) * format.elements / format.run);
    format.read_lines(&tensor.bytes[begin * format.bytes], end - begin, lines.data());
    for (const auto [step, offset] : lines) {
      if (offset + kMiddleCode * step != offset + kMiddleCode * double{step}) is_exact = false;
    }
  });
  tensor.file->release(tensor.bytes);
  return is_exact ? 4 : 8;
}

std::shared_ptr<const PackedWeight> find_gguf_weight(const TensorMap::value_type& tensor,
                                                     const TensorMap& tensors) {
  const auto layout = tensors.find(tensor.first + std::string(kGgufLayoutEnding));
  if (layout == tensors.end()) return nullptr;
  const auto rows = std::make_shared<const BlockRows>(checked_rows(tensor, layout->second));
  return std::make_shared<const PackedWeight>(
      PackedWeight{.name = tensor.first,
                   .shape = {std::ssize(rows->outputs), rows->inputs()},
                   .quant_format = rows->bits == 4 ? QuantFormat::whole4 : QuantFormat::whole8,
                   .block = rows->format->run,
                   .beside = {&*layout},
                   .write_codes = [rows](std::byte* to) { rows->write_codes(to); },
                   .write_scales = [rows](std::byte* to) { rows->write_lines(to, false); },
                   .write_offsets = [rows](std::byte* to) { rows->write_lines(to, true); },
                   .is_symmetric = !rows->format->has_offsets});
}

}  // namespace proa
