// Checks stored tensors for infinities and NaNs.
#include <cstring>

#include "core/error.h"
#include "io/weights/safetensors.h"

namespace proa {
namespace {

// Infinities and NaNs are the values that have all of these bits.
template <class Word>
bool has_all_bits(std::string_view bytes, Word mask) {
  Word found = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    found |= (word & mask) == mask;
  }
  return found != 0;
}

bool is_finite(const StoredTensor& tensor) {
  if (tensor.format == ByteFormat::e4m3) return !has_all_bits<uint8_t>(tensor.bytes, 0x7F);
  switch (tensor.type.dtype) {
    case DType::f16: return !has_all_bits<uint16_t>(tensor.bytes, 0x7C00);
    case DType::bf16: return !has_all_bits<uint16_t>(tensor.bytes, 0x7F80);
    case DType::f32: return !has_all_bits<uint32_t>(tensor.bytes, 0x7F800000);
    default: return true;
  }
}

}  // namespace

void require_finite(const TensorMap& tensors, std::string_view origin) {
  for (const auto& [name, tensor] : tensors) {
    // A layer that Gemma 4 does not clamp has infinite bounds.
    const bool is_bound =
        tensor.type.shape.empty() && (name.ends_with("_min") || name.ends_with("_max"));
    if (!is_bound && !is_finite(tensor))
      throw InputError("{}: tensor {} is not finite; export an earlier checkpoint", origin, name);
    tensor.file->release(tensor.bytes);
  }
}

}  // namespace proa
