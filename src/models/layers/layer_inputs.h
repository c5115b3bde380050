// Per-layer embeddings, as Gemma 4's smaller models have them.
#pragma once

#include "models/layers/forward.h"

namespace proa {

// Makes each layer's input from a table, and from a projection of the tokens' embeddings.
class LayerInputs {
 public:
  explicit LayerInputs(const Scope& body);

  // Passes the inputs on to the layers. `x` is the first layer's states.
  void pass_on(const Tensor& x, Forward& pass) const;

 private:
  const ModelSpec* spec_;
  const Parameter* table_;
  const Linear* projection_;
  Norm norm_;
};

// The sublayer in which a layer's states gate its input.
Sublayer build_layer_input(const Scope& layer, int index);

}  // namespace proa
