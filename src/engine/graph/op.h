// The record that defines an op, and the attributes that many ops share.
#pragma once

#include "engine/graph/attributes.h"
#include "proa/tensor.h"

namespace proa {

struct Node;
struct Split;

using Types = std::vector<TensorType>;

// The arguments of an op's derivative rule.
struct Backward {
  const Tensors& inputs;
  const Tensors& outputs;
  const Tensors& cotangents;  // Each output has one, which is empty if nothing flows back to it.
  const Attributes& attributes;
  const std::vector<bool>& needed;  // Tells for each input whether its cotangent is wanted.
};

// A strided view: a movement op finds each element of its result at offset + sum(index * strides).
struct Layout {
  int64_t offset = 0;
  Shape strides;
};

// Everything that the engine knows about an operation, apart from each device's kernel for it.
// A record is a global constant, and its address identifies the op.
struct Op {
  // Enters a record in the table that find_op() searches, as the program starts.
  struct Registration {
    explicit Registration(const Op& op);
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;
  };

  std::string_view name;

  // The shape rule, which checks the operands and returns the types of the results.
  Types (*infer)(const Types& inputs, const Attributes&) = nullptr;

  // The derivative rule, written in ops. It returns the cotangent of each input, empty or left off
  // where there is none. An op without a rule is differentiated through its decomposition, or else
  // counts as a constant.
  Tensors (*vjp)(const Backward&) = nullptr;

  // Computes the same results from simpler ops. It is the oracle for the kernels, and the fallback
  // on a device that has none.
  Tensors (*decompose)(const Tensors& inputs, const Attributes&) = nullptr;

  // The op exists only for its derivative, and is always lowered as its decomposition.
  bool is_composite = false;

  // Each element of the result depends only on the same element of each input.
  bool elementwise = false;

  // For an op that only rearranges or repeats its input, returns the result as a strided view.
  Layout (*layout)(const Shape& input, const Attributes&) = nullptr;

  // For an op whose time goes into arithmetic rather than memory traffic, counts that arithmetic.
  double (*flops)(const Types& inputs, const Attributes&) = nullptr;

  // The output, if any, to which a kernel can add another tensor at no cost. The compiler then
  // appends that tensor to the inputs and sets attr::addend.
  int accumulated_output = -1;

  // For a backward op, the forward op whose inputs and first output are also its own first ones.
  const Op* repeats = nullptr;

  // Bit masks of the operands and results that mixed precision stores in 16 bits, unless the call
  // has attr::exact.
  uint32_t narrow_inputs = 0;
  uint32_t narrow_outputs = 0;

  // The sharding rule, which lists the ways to split the op among ranks; see sharding.h. Without
  // one, an elementwise op splits along any axis, and every rank computes any other op whole.
  std::vector<Split> (*shard)(const Node&) = nullptr;

  // The op communicates with other ranks. All ranks must make the same calls, so no pass merges
  // two.
  bool is_collective = false;

  // A saved program may hold the op. Its name and attributes are then part of that format.
  bool is_storable = false;

  Registration registration{*this};
};

// Returns the op with this name, or null if there is none.
const Op* find_op(std::string_view name);

namespace attr {

// These describe the result of an op that cannot infer it from its operands.
inline constexpr AttributeKey<DType> dtype{"dtype"};
inline constexpr AttributeKey<Shape> shape{"shape"};

// The header of each op that takes one of these says what it means there.
inline constexpr AttributeKey<int64_t> axis{"axis"};
inline constexpr AttributeKey<int64_t> count{"count"};
inline constexpr AttributeKey<int64_t> groups{"groups"};
inline constexpr AttributeKey<double> scale{"scale"};
inline constexpr AttributeKey<double> epsilon{"epsilon"};
inline constexpr AttributeKey<bool> inverse{"inverse"};
inline constexpr AttributeKey<Subgraph> body{"body"};

// A product with this flag stays in float32 under mixed precision.
inline constexpr AttributeKey<bool> exact{"exact"};

// The compiler sets this flag when a product may round its operands to bfloat16.
inline constexpr AttributeKey<bool> allow_bf16{"allow_bf16"};

// The compiler sets this flag when it stores a CPU call's first input in 16 bits in place of
// float32.
inline constexpr AttributeKey<bool> narrowed{"narrowed"};

// The compiler appends copies of frozen weights in 8-bit integers to the inputs, before any addend.
// This lists, for each, which of the op's products reads it.
inline constexpr AttributeKey<Shape> int8{"int8"};

// The compiler sets this flag when the last input is to be added to Op::accumulated_output.
inline constexpr AttributeKey<bool> addend{"addend"};

// The compiler sets this flag when it appends an output that is the first one rounded to 16 bits.
inline constexpr AttributeKey<bool> rounded{"rounded"};

}  // namespace attr
}  // namespace proa
