// A layer in GGUF's blocks, repacked for Proa's own quantized products.
#pragma once

#include "io/gguf/file.h"
#include "models/packed_weights.h"

namespace proa {

// Such a weight is a matrix of bytes, with the blocks of one output in each row. Beside it, under
// its name and this ending, are int32 numbers: the blocks' type, the bits of a repacked code, and
// the output of each row.
inline constexpr std::string_view kGgufLayoutEnding = ".gguf_layout";

// The fewest bits, 4 or 8, in which a quantized tensor's codes keep all its values.
int repacked_bits(const GgufTensor& tensor);

// The weight whose blocks are in `tensor`, or null if that holds something else.
std::shared_ptr<const PackedWeight> find_gguf_weight(const TensorMap::value_type& tensor,
                                                     const TensorMap& tensors);

}  // namespace proa
