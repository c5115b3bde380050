#include "models/quantize.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/scalar.h"
#include "core/threads.h"

namespace proa {
namespace {

// A matrix in a mapped file, with the steps between its outputs and between its inputs.
struct Source {
  const char* first;
  int64_t output_step, input_step;
};

class Encoder {
 public:
  Encoder(QuantFormat quant_format, int64_t inputs)
      : inputs_(inputs), per_byte_(codes_per_byte(quant_format)) {
    const std::span<const float> levels = levels_of(quant_format);
    for (size_t i = 1; i < levels.size(); ++i) borders_.push_back((levels[i - 1] + levels[i]) / 2);
    for (size_t cell = 0; cell < least_codes_.size(); ++cell) {
      const float below = (static_cast<float>(cell) - 0.5F) / kCellsInUnit - kReach;
      least_codes_[cell] = std::ranges::lower_bound(borders_, below) - borders_.begin();
    }
    borders_.push_back(INFINITY);
  }

  int64_t row_bytes() const { return inputs_ / per_byte_; }
  int64_t row_scales() const { return ceil_div(inputs_, kQuantizedBlock); }

  template <class T>
  void encode(const Source& matrix, int64_t row, uint8_t* codes, T* scales) const {
    for (int64_t first = 0; first < inputs_; first += kQuantizedBlock) {
      const int64_t count = std::min(kQuantizedBlock, inputs_ - first);
      const char* from =
          matrix.first + (row * matrix.output_step + first * matrix.input_step) * sizeof(T);
      std::array<T, kQuantizedBlock> stored{};  // A file need not align them.
      const int64_t run = matrix.input_step == 1 ? count : 1;
      for (int64_t i = 0; i < count; i += run)
        std::memcpy(&stored[i], from + i * matrix.input_step * sizeof(T), run * sizeof(T));
      Block values;
      for (int64_t i = 0; i < kQuantizedBlock; ++i) values[i] = convert<float>(stored[i]);
      const float absmax = largest_magnitude(values);
      *scales++ = convert<T>(absmax);
      const auto found = nearest(values, 1 / absmax);
      if (per_byte_ == 1) std::memcpy(codes, found.data(), count);
      for (int64_t i = 0; per_byte_ == 2 && i < count; i += 2)
        codes[i / 2] = found[i] | found[i + 1] << 4;
      codes += count / per_byte_;
    }
  }

 private:
  using Block = std::array<float, kQuantizedBlock>;

  // Values within kReach of zero are cut into cells, which are so narrow that each has at most one
  // border in it or in the half of a cell below it.
  static constexpr int kReach = 2;
  static constexpr int kCellsInUnit = 256;

  // Magnitudes sort as their bits do, with NaN above all.
  static float largest_magnitude(const Block& values) {
    int32_t bits = 0;
    for (const float value : values)
      bits = std::max(bits, std::bit_cast<int32_t>(std::fabs(value)));
    return std::bit_cast<float>(bits);
  }

  // A tie takes the lower level, and NaN the lowest. There is no branch, which weights would
  // defeat.
  std::array<uint8_t, kQuantizedBlock> nearest(Block values, float factor) const {
    std::array<int32_t, kQuantizedBlock> cells;
    for (int64_t i = 0; i < kQuantizedBlock; ++i)
      values[i] = std::min<float>(std::max<float>(-kReach, values[i] * factor), kReach);
    for (int64_t i = 0; i < kQuantizedBlock; ++i)
      cells[i] = static_cast<int32_t>((values[i] + kReach) * kCellsInUnit);
    std::array<uint8_t, kQuantizedBlock> codes;
    const float* borders = borders_.data();
    for (int64_t i = 0; i < kQuantizedBlock; ++i) {
      const uint8_t least = least_codes_[cells[i]];
      codes[i] = least + static_cast<int>(values[i] > borders[least]);
    }
    return codes;
  }

  int64_t inputs_, per_byte_;
  std::vector<float> borders_;                                        // Halfway between levels.
  std::array<uint8_t, 2 * kReach * kCellsInUnit + 1> least_codes_{};  // For each cell.
};

// A piece is one matrix, a stack of them, or a part of one expert's.
template <class T>
void encode_pieces(const std::vector<StoredTensor>& pieces, bool in_by_out, const Encoder& encoder,
                   uint8_t* codes, T* scales) {
  for (const StoredTensor& piece : pieces) {
    const int64_t height = piece.type.shape.end()[-2];
    const int64_t width = piece.type.shape.back();
    const int64_t rows = in_by_out ? width : height;
    const size_t matrix_bytes = height * width * sizeof(T);
    for (size_t at = 0; at < piece.bytes.size(); at += matrix_bytes) {
      const Source matrix{piece.bytes.data() + at, in_by_out ? 1 : width, in_by_out ? width : 1};
      parallel_ranges(rows, 32, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          encoder.encode(matrix, row, codes + row * encoder.row_bytes(),
                         scales + row * encoder.row_scales());
        }
      });
      piece.file->release(piece.bytes.substr(at, matrix_bytes));
      codes += rows * encoder.row_bytes();
      scales += rows * encoder.row_scales();
    }
  }
}

}  // namespace

const std::map<std::string_view, QuantFormat>& load_time_formats() {
  static const std::map<std::string_view, QuantFormat> kNames{
      {"none", QuantFormat::none},
      {"nf4", QuantFormat::nf4},
      {"weight_only_int4", QuantFormat::int4},
      {"weight_only_int8", QuantFormat::int8}};
  return kNames;
}

std::string_view name_of(QuantFormat quant_format) {
  return std::ranges::find(load_time_formats(), quant_format,
                           [](const auto& entry) { return entry.second; })
      ->first;
}

bool quantize(const Linear& layer, const StoredModel::Entries& entries, QuantFormat quant_format) {
  Parameter& weight = *layer.weight;
  if (!weight.stored || weight.in_head || layer.kind == Linear::Kind::router ||
      layer.inputs() % codes_per_byte(quant_format) != 0) {
    return false;
  }
  const Encoder encoder(quant_format, layer.inputs());
  const auto rows_of = [&](DType dtype, int64_t columns) {
    Shape shape = layer.matrix_shape();
    shape.back() = columns;
    return TensorType{dtype, shape};
  };
  const TensorType code_type = rows_of(DType::u8, encoder.row_bytes());
  const TensorType scale_type = rows_of(weight.stored.dtype(), encoder.row_scales());
  std::vector<StoredTensor> pieces = pieces_of(entries);
  if (layer.convolution && !pieces.empty()) pieces[0].type.shape = layer.matrix_shape();

  // One pass over the file makes both, whichever is asked for first.
  const auto found_scales = std::make_shared<Buffer>(scale_type.bytes());
  const auto codes =
      std::make_shared<Buffer>(code_type.bytes(), [=, in_by_out = weight.in_by_out](std::byte* to) {
        const auto encode = [&]<class T>(T) {
          encode_pieces(pieces, in_by_out, encoder, reinterpret_cast<uint8_t*>(to),
                        reinterpret_cast<T*>(found_scales->data()));
        };
        if (scale_type.dtype == DType::bf16) return encode(BFloat16());
        return scale_type.dtype == DType::f16 ? encode(Float16()) : encode(0.0F);
      });
  const auto scales = std::make_shared<Buffer>(scale_type.bytes(), [=](std::byte* to) {
    codes->data(Access::read);
    std::memcpy(to, found_scales->data(), found_scales->size());
  });
  weight.quantized = {constant(code_type, codes), constant(scale_type, scales), quant_format,
                      kQuantizedBlock};
  weight.stored = {};
  weight.is_edited = true;
  return true;
}

}  // namespace proa
