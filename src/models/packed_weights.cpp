#include "models/packed_weights.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/scalar.h"
#include "core/threads.h"
#include "engine/compiler/evaluate.h"
#include "models/stored.h"

namespace proa {
namespace {

// A file need not align its elements.
template <class T>
T element_at(const StoredTensor& tensor, int64_t index) {
  T value;
  std::memcpy(&value, tensor.bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

float real_at(const StoredTensor& tensor, int64_t index) {
  if (tensor.type.dtype == DType::f16) return convert<float>(element_at<Float16>(tensor, index));
  if (tensor.type.dtype == DType::bf16) return convert<float>(element_at<BFloat16>(tensor, index));
  return element_at<float>(tensor, index);
}

// Finds the tensors that go with a weight's codes, and notes them in the weight.
class Beside {
 public:
  Beside(const TensorMap& tensors, std::string stem, const std::string& path, PackedWeight& weight)
      : tensors_(tensors), stem_(std::move(stem)), path_(path), weight_(weight) {}

  bool has(const std::string& ending) const { return tensors_.contains(stem_ + ending); }

  const StoredTensor& take(const std::string& ending) const {
    const auto found = tensors_.find(stem_ + ending);
    if (found == tensors_.end()) fail(ending, "is missing");
    weight_.beside.push_back(&*found);
    return found->second;
  }

  const StoredTensor& take(const std::string& ending, const TensorType& type) const {
    const StoredTensor& tensor = take(ending);
    if (tensor.type != type)
      fail(ending, fmt::format("is {}; expected {}", to_string(tensor.type), to_string(type)));
    return tensor;
  }

  [[noreturn]] void fail(std::string_view ending, std::string_view cause) const {
    throw InputError("{}: tensor {}{} {}", path_, stem_, ending, cause);
  }

 private:
  const TensorMap& tensors_;
  std::string stem_;
  const std::string& path_;
  PackedWeight& weight_;
};

// bitsandbytes' FP4 is not E2M1: its least level is 1/192 of its largest. These are twelve times
// its levels, in E4M3.
constexpr std::array<uint8_t, 8> kFp4AsFp8{0x00, 0x18, 0x50, 0x54, 0x48, 0x4C, 0x40, 0x44};
constexpr float kLargestFp4Level = 12;

// With double quantization the blocks' largest magnitudes are codes too, in blocks of their own.
std::function<float(int64_t)> absmax_of(const Beside& beside, const Config& state, int64_t blocks) {
  if (!state.has("nested_blocksize")) {
    return [absmax = beside.take(".absmax", {DType::f32, {blocks}})](int64_t block) {
      return real_at(absmax, block);
    };
  }
  const int64_t nested = state.size("nested_blocksize");
  return [nested, offset = static_cast<float>(state.number("nested_offset")),
          codes = beside.take(".absmax", {DType::u8, {blocks}}),
          levels = beside.take(".nested_quant_map", {DType::f32, {256}}),
          scales = beside.take(".nested_absmax", {DType::f32, {ceil_div(blocks, nested)}})](
             int64_t block) {
    return real_at(levels, element_at<uint8_t>(codes, block)) * real_at(scales, block / nested) +
           offset;
  };
}

// The codes are two to a byte, the high half first, and their blocks run on from row to row.
void describe_bitsandbytes(PackedWeight& weight, const StoredTensor& codes, const Beside& beside,
                           const std::string& state_ending) {
  const std::string place = fmt::format("{}: tensor {}{}", codes.path, weight.name, state_ending);
  const Config state(
      std::make_shared<const Json>(parse_json(beside.take(state_ending).bytes, place)),
      place + ": ");
  const bool is_nf4 = state_ending.ends_with("nf4");
  weight.shape = state.counts("shape");
  if (weight.shape.size() != 2 || overflows({DType::f32, weight.shape}) ||
      weight.shape[1] % 2 != 0 || element_count(weight.shape) != 2 * std::ssize(codes.bytes) ||
      codes.bytes.empty())
    state.reject("shape", "expected a matrix of even width, with a code for each element");
  const int64_t elements = element_count(weight.shape);
  const int64_t run = state.size("blocksize");
  if (run % 2 != 0) state.reject("blocksize", "expected an even number");
  beside.take(".quant_map", {DType::f32, {16}});
  weight.quant_format = is_nf4 ? QuantFormat::nf4 : QuantFormat::fp8;
  weight.block = std::gcd(run, weight.shape[1]);
  weight.write_codes = [codes, is_nf4](std::byte* to) {
    const auto widened = [](int code) { return std::byte(kFp4AsFp8[code & 7] | (code & 8) << 4); };
    for (const uint8_t pair : codes.bytes) {
      *to++ = is_nf4 ? std::byte(pair >> 4 | pair << 4) : widened(pair >> 4);
      if (!is_nf4) *to++ = widened(pair & 15);
    }
    codes.file->release(codes.bytes);
  };
  weight.write_scales = [absmax = absmax_of(beside, state, ceil_div(elements, run)), elements, run,
                         block = weight.block, is_nf4](std::byte* to) {
    auto* scales = reinterpret_cast<float*>(to);
    for (int64_t first = 0; first < elements; first += block)
      *scales++ = absmax(first / run) / (is_nf4 ? 1 : kLargestFp4Level);
  };
}

// GPTQ's and AWQ's layers: integers in 32-bit words, and for each group of inputs and each output,
// a scale and a zero point. GPTQ packs a word of codes along the inputs, and AWQ along the outputs.
struct GroupedIntegers {
  Packer packer;
  StoredTensor codes, zeros, scales;
  int64_t inputs = 0, outputs = 0, groups = 0, bits = 0;

  int64_t per_word() const { return 32 / bits; }

  int field(uint32_t word, int64_t index) const {
    const int64_t place = index & (per_word() - 1);
    // AWQ has the even outputs in the low half of a word, and the odd ones in the high half.
    const int64_t slot = packer == Packer::awq ? place / 2 + place % 2 * 4 : place;
    return word >> (slot * bits) & ((1U << bits) - 1);
  }

  int code(int64_t input, int64_t output) const {
    if (packer == Packer::awq)
      return field(element_at<uint32_t>(codes, (input * outputs + output) / 8), output);
    return field(element_at<uint32_t>(codes, (input >> (bits == 4 ? 3 : 2)) * outputs + output),
                 input);
  }

  // How far the zero point lies below the middle code. GPTQ's first format took one from each
  // field of the whole word, so a zero borrowed from its neighbour.
  int shift(int64_t group, int64_t output) const {
    uint32_t word = element_at<uint32_t>(zeros, (group * outputs + output) / per_word());
    if (packer == Packer::gptq) word += bits == 4 ? 0x11111111 : 0x01010101;
    return (1 << (bits - 1)) - field(word, output);
  }

  // A few outputs go together, so that each cache line of the file is read once.
  void write_codes(const std::vector<int32_t>& order, std::byte* to) const {
    constexpr int64_t kBand = 16;
    const int64_t row_bytes = inputs * bits / 8;
    const auto input = [&](int64_t i) { return order.empty() ? i : int64_t{order[i]}; };
    parallel_ranges(ceil_div(outputs, kBand), 8, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * kBand; first < end * kBand; first += kBand) {
        for (int64_t i = 0; i < row_bytes; ++i) {
          for (int64_t row = first; row < std::min(first + kBand, outputs); ++row) {
            to[row * row_bytes + i] =
                std::byte(bits == 8 ? code(input(i), row)
                                    : code(input(2 * i), row) | code(input(2 * i + 1), row) << 4);
          }
        }
      }
    });
    codes.file->release(codes.bytes);
  }

  void write_scales(std::byte* to) const {
    const int64_t width = size_of(scales.type.dtype);
    for (int64_t row = 0; row < outputs; ++row) {
      for (int64_t group = 0; group < groups; ++group, to += width)
        std::memcpy(to, &scales.bytes[(group * outputs + row) * width], width);
    }
  }

  void write_offsets(float* to) const {
    for (int64_t row = 0; row < outputs; ++row) {
      for (int64_t group = 0; group < groups; ++group)
        *to++ = real_at(scales, group * outputs + row) * shift(group, row);
    }
  }

  bool is_symmetric() const {
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t row = 0; row < outputs; ++row) {
        if (shift(group, row) != 0) return false;
      }
    }
    return true;
  }
};

// With act-order a group's inputs lie anywhere. Sorted by group, they make whole blocks.
std::vector<int32_t> order_by_group(const Beside& beside, int64_t inputs, int64_t block) {
  if (!beside.has(".g_idx")) return {};
  const StoredTensor& groups = beside.take(".g_idx", {DType::i32, {inputs}});
  const auto group_of = [&](int32_t input) { return element_at<int32_t>(groups, input); };
  std::vector<int32_t> order(inputs);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, group_of);
  for (int64_t i = 0; i < inputs; ++i) {
    if (group_of(order[i]) != i / block)
      beside.fail(".g_idx", fmt::format("does not put the inputs in groups of {}", block));
  }
  return std::ranges::is_sorted(order) ? std::vector<int32_t>() : order;
}

// The shapes give the bits and the groups, since GPTQModel lets them differ from layer to layer.
void describe_integers(PackedWeight& weight, const StoredTensor& codes, const Beside& beside,
                       const StorageSpec& storage) {
  GroupedIntegers layer{storage.packer, codes, beside.take(".qzeros"), beside.take(".scales")};
  require_real(weight.name, layer.scales);
  for (const StoredTensor* part : {&layer.codes, &layer.zeros, &layer.scales}) {
    if (part->type.shape.size() != 2 || part->bytes.empty())
      beside.fail(".qweight", "and its qzeros and scales must be matrices");
  }
  const bool is_awq = storage.packer == Packer::awq;
  layer.groups = layer.scales.type.shape[0];
  layer.outputs = layer.scales.type.shape[1];
  layer.bits = !is_awq && layer.zeros.type.shape[1] * 4 == layer.outputs ? 8 : 4;
  const int64_t words = layer.outputs / layer.per_word();
  layer.inputs = codes.type.shape[0] * (is_awq ? 1 : layer.per_word());
  const bool has_usual_groups =
      storage.group > 0 && ceil_div(layer.inputs, storage.group) == layer.groups;
  weight.block =
      has_usual_groups ? std::min(storage.group, layer.inputs) : layer.inputs / layer.groups;
  if (layer.outputs % layer.per_word() != 0 || layer.inputs % 2 != 0 || weight.block % 2 != 0 ||
      (!has_usual_groups && layer.inputs % layer.groups != 0) ||
      layer.zeros.type != TensorType{DType::i32, {layer.groups, words}} ||
      codes.type.dtype != DType::i32 || codes.type.shape[1] != (is_awq ? words : layer.outputs)) {
    beside.fail(".qweight",
                fmt::format("is {}, with the qzeros {} and the scales {}, which is not {}",
                            to_string(codes.type), to_string(layer.zeros.type),
                            to_string(layer.scales.type),
                            is_awq ? "AWQ's GEMM packing" : "GPTQ's packing of 4 or 8 bits"));
  }
  weight.shape = {layer.outputs, layer.inputs};
  weight.quant_format = layer.bits == 4 ? QuantFormat::whole4 : QuantFormat::whole8;
  weight.scale_type = layer.scales.type.dtype;
  weight.order = order_by_group(beside, layer.inputs, weight.block);
  weight.is_symmetric = layer.is_symmetric();
  weight.write_codes = [layer, &weight](std::byte* to) { layer.write_codes(weight.order, to); };
  weight.write_scales = [layer](std::byte* to) { layer.write_scales(to); };
  weight.write_offsets = [layer](std::byte* to) {
    layer.write_offsets(reinterpret_cast<float*>(to));
  };
}

}  // namespace

std::shared_ptr<const PackedWeight> find_packed_weight(const TensorMap::value_type& tensor,
                                                       const TensorMap& tensors,
                                                       const StorageSpec& storage) {
  const auto& [name, codes] = tensor;
  auto weight = std::make_shared<PackedWeight>();
  if (storage.packer != Packer::bitsandbytes) {
    if (!name.ends_with(".qweight")) return nullptr;
    const std::string layer = name.substr(0, name.rfind('.'));
    weight->name = layer + ".weight";
    describe_integers(*weight, codes, {tensors, layer, codes.path, *weight}, storage);
    return weight;
  }
  weight->name = name;
  const Beside beside(tensors, name, codes.path, *weight);
  for (const char* ending : {".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"}) {
    if (!beside.has(ending)) continue;
    describe_bitsandbytes(*weight, codes, beside, ending);
    return weight;
  }
  return nullptr;
}

Quantized repacked(const std::vector<std::shared_ptr<const PackedWeight>>& weights, Shape shape,
                   const std::string& path) {
  const PackedWeight& first = *weights[0];
  bool is_symmetric = true;
  for (const auto& weight : weights) {
    is_symmetric = is_symmetric && weight->is_symmetric;
    if (weight->order != first.order) {
      throw InputError(
          "{}: {} and {} order their inputs differently, and Proa runs a layer's experts "
          "together; use a checkpoint without desc_act",
          path, first.name, weight->name);
    }
    if (weight->block != first.block || weight->scale_type != first.scale_type)
      throw InputError("{}: {} and {} are not quantized alike", path, first.name, weight->name);
  }
  const int64_t inputs = shape.back();
  const auto part = [&](DType dtype, int64_t columns, PackedWeight::Writer PackedWeight::* write) {
    shape.back() = columns;
    const TensorType type{dtype, shape};
    const auto fill = [weights, write, each = type.bytes() / std::ssize(weights)](std::byte* to) {
      for (const auto& weight : weights) ((*weight).*write)(std::exchange(to, to + each));
    };
    return constant(type, std::make_shared<Buffer>(type.bytes(), fill));
  };
  const int64_t blocks = ceil_div(inputs, first.block);
  Quantized result{
      part(DType::u8, inputs / codes_per_byte(first.quant_format), &PackedWeight::write_codes),
      part(first.scale_type, blocks, &PackedWeight::write_scales), first.quant_format, first.block};
  if (!is_symmetric) result.offsets = part(DType::f32, blocks, &PackedWeight::write_offsets);
  if (!first.order.empty()) result.order = tensor(first.order, {inputs});
  return result;
}

}  // namespace proa
