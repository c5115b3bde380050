// Weights as bitsandbytes, GPTQ and AWQ pack them, repacked for Proa's own quantized products.
#pragma once

#include "io/weights/safetensors.h"
#include "models/spec.h"

namespace proa {

// One layer's weight. Nothing large is read until one of its writers is called.
struct PackedWeight {
  using Writer = std::function<void(std::byte*)>;

  std::string name;  // As it would be if it were not quantized.
  Shape shape;       // [out, in]
  QuantFormat quant_format = QuantFormat::none;
  int64_t block = 0;
  DType scale_type = DType::f32;
  std::vector<const TensorMap::value_type*> beside;  // Its tensors, other than that of the codes.

  // These give the parts of a Quantized.
  Writer write_codes, write_scales, write_offsets;
  bool is_symmetric = true;    // Then the offsets are all zero.
  std::vector<int32_t> order;  // Empty if the inputs are in their own order.
};

// The weight whose codes are in `tensor`, or null if that holds something else.
std::shared_ptr<const PackedWeight> find_packed_weight(const TensorMap::value_type& tensor,
                                                       const TensorMap& tensors,
                                                       const StorageSpec& storage);

// The weights one below the other, as a tensor of this shape. Throws InputError, naming `path`,
// unless they are quantized alike.
Quantized repacked(const std::vector<std::shared_ptr<const PackedWeight>>& weights, Shape shape,
                   const std::string& path);

}  // namespace proa
