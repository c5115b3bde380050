// Runs examples through a classifier, a tagger or an embedder.
#pragma once

#include "engine/compiler/program.h"
#include "engine/compiler/program_cache.h"
#include "models/batch.h"
#include "models/model.h"

namespace proa {

// The most tokens that a model reads at once.
int64_t longest_input(const Model& model);

// Gives the outputs of a model's head, and keeps the programs that it has compiled.
class HeadRunner {
 public:
  using Outputs = std::vector<std::vector<float>>;

  HeadRunner(const Model& model, CompileOptions options)
      : model_(model), options_(std::move(options)) {}

  // For each example, its rows of the head's outputs, end to end. For a model with an encoder,
  // `media` makes an example's input from its index, on any thread.
  Outputs operator()(std::span<const Example> examples, int64_t batch_size,
                     const std::function<std::vector<float>(size_t)>& media = {});

 private:
  // The program for one shape of batch.
  struct Shaped {
    Shaped(const BatchShape& shape, HeadRunner& owner);

    Batch batch;
    Variable outputs;
    Compiled run;
  };

  static constexpr size_t kMostPrograms = 256;  // A server meets ever more shapes.

  const Model& model_;
  CompileOptions options_;
  MediaBuffers media_buffers_;
  ProgramCache<Shaped> programs_{kMostPrograms};
};

}  // namespace proa
