// Runs a model one layer at a time, for calibration and for measuring an export.
#pragma once

#include "data/example.h"
#include "models/model.h"

namespace proa {

// Takes rows through a model a layer at a time. With drop_layer(), that measures a model which is
// larger than memory.
class LayerWalk {
 public:
  LayerWalk(Model& model, std::span<const Example> rows);

  // For each linear layer of a block, the sum over tokens of the input's outer product with itself,
  // which GPTQ calls the Hessian. Experts share one.
  using Hessians = std::map<const Linear*, Variable>;

  bool is_done() const { return next_ == model_.network.blocks().size(); }
  size_t next() const { return next_; }

  // Runs the next layer. With `observes`, it returns that layer's Hessians.
  Hessians step(bool observes);

  // The final hidden states of all the rows' tokens, once every layer has run.
  Tensor states() const;

 private:
  struct MicroBatch {
    Tokens tokens;
    Variable x;
    std::map<std::string, Tensors> passed_on;

    // Keeps the pass's states, and whatever it has newly passed on.
    void advance(const Tensor& states, const Forward& pass, Updates updates);
  };

  Model& model_;
  std::vector<MicroBatch> micro_batches_;
  size_t next_ = 0;
};

// Frees the weights of a layer, which can then no longer be used.
void drop_layer(Model& model, size_t layer);

// What the names of a layer's parameters start with.
std::string layer_prefix(const ModelSpec& spec, size_t layer);

}  // namespace proa
