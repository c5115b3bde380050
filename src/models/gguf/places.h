// Where a network's parameters lie in a GGUF file. Exporting and loading go through the same list.
#pragma once

#include "io/gguf/architectures.h"
#include "models/network.h"

namespace proa {

// One tensor of the file. Its parameter is seen as matrices [out, in], one for each expert, and a
// vector as a column.
struct GgufPlace {
  enum class Values { same, plus_one, minus_exp };

  std::string module;  // Such as attn_q.
  std::string name;    // Such as blk.0.attn_q.weight.
  Shape shape;
  const Parameter* parameter = nullptr;
  const Linear* layer = nullptr;  // The layer whose weight that is, if any.
  bool is_stack = false;          // Its first axis is that of the experts.
  int64_t experts = 1, outputs = 0, inputs = 0;
  std::vector<int64_t> rows;     // Those of each matrix that the tensor has, in its order.
  std::vector<int64_t> columns;  // Empty unless they are in another order.
  bool turns_heads = false;      // The rows of each head are transposed.
  Values values = Values::same;  // What the file has for a value.

  // Whether it has a row for each token.
  bool is_table() const { return module.ends_with("token_embd") || module == "output"; }

  // Whether each row of the tensor is a row of the parameter, as it is.
  bool copies_rows() const { return columns.empty() && !turns_heads && values == Values::same; }

  // The tensor's values for one of the parameter's matrices.
  std::vector<float> gather(std::vector<float> matrix) const;

  // Writes the tensor's values for an expert into their rows of its matrix.
  void scatter(const GgufTensor& tensor, int64_t expert, float* matrix) const;
};

// The places of a language model's parameters, with those of one parameter together. Throws
// InputError for a parameter that the architecture lacks.
std::vector<GgufPlace> gguf_places(const Network& network, const GgufArchitecture& architecture);

// The same, by parameter.
std::vector<std::span<const GgufPlace>> by_parameter(std::span<const GgufPlace> places);

// Decodes a parameter from the tensors at its places.
void read_gguf_parameter(const GgufFile& file, std::span<const GgufPlace> places, float* values);

}  // namespace proa
