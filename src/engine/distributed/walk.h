// Helpers for rewriting a graph of tensors.
#pragma once

#include <map>

#include "engine/graph/tensor.h"

namespace proa {

// Names a tensor for as long as its node lives.
using TensorKey = std::pair<uint64_t, int>;

inline TensorKey key_of(const Tensor& x) {
  return {x.node().serial, x.index()};
}

// Returns a handle to each node that `roots` depend on, in the order in which they were made. The
// walk does not go behind a node for which `stop` holds.
Tensors nodes_behind(const Tensors& roots, bool (*stop)(const Node&) = nullptr);

// Does the same for the nodes that were made after `first_serial` was taken.
Tensors nodes_since(const Tensors& roots, uint64_t first_serial);

// Emits a node's op on other inputs.
Tensors emit_again(const Node& node, Tensors inputs);

// Returns `roots`, with some of the tensors behind them replaced.
Tensors substitute(const Tensors& roots, std::map<TensorKey, Tensor> replacements);

}  // namespace proa
