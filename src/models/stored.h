#pragma once

#include "formats/safetensors.h"
#include "graph/tensor.h"

// Between tensors and safetensors files.
namespace proa {

// `expected_by` says, for the error, what gives the shape.
void require_shape(const std::string& name, const StoredTensor& stored, const Shape& actual,
                   const Shape& expected, std::string_view expected_by);
void require_real(const std::string& name, const StoredTensor& stored);

// A constant over the pieces' bytes, end to end. Unless there is one piece, which is aligned in its
// file, they are copied when it is first read.
Tensor joined(std::vector<StoredTensor> pieces, const TensorType& type);

// A constant over a stored tensor, which must be real and of this shape.
Tensor view_of(const std::string& name, const StoredTensor& stored, const Shape& shape,
               std::string_view expected_by);

// Copies a stored tensor into a variable of its shape, and gives back the memory that it mapped.
void restore(const Variable& variable, const std::string& name, const TensorMap& tensors,
             const fs::path& source);

// Computes and converts a tensor when its turn comes to be written. Values that are not finite in
// `dtype` are an error: they would make a model that loads and is useless. Host copies of the
// variables behind it are freed after their last piece.
TensorSource source_of(const std::string& name, const TensorType& type,
                       std::function<Tensor()> make, bool is_last_piece = true);

}  // namespace proa
