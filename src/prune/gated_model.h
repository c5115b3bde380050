// A model whose parts can be switched off, to learn what each is worth.
#pragma once

#include "train/batch_runner.h"

namespace proa {

// The parts of a model that stay, each list in order. Units that are not listed all stay.
struct KeptParts {
  Shape layers;
  std::map<const Units*, Shape> units;
};

// Makes a runner of the network, without a backward pass, for an objective.
using MakeRunner = std::function<std::unique_ptr<BatchRunner>(Objective&)>;

// Scores rows as a pruned model would. Its programs serve for any choice of parts.
class GatedModel {
 public:
  // The most rows that it gives the objective at a time.
  static constexpr int64_t kRowsAtOnce = 32;

  GatedModel(const Network& network, Objective& objective, MakeRunner make_runner);
  ~GatedModel();

  // The mean loss of a label.
  double loss(const KeptParts& kept, Rows rows);

  // For each of the listed units, the sum over rows of the squared derivative of the row's loss by
  // the unit's gate. This is the diagonal of the empirical Fisher information.
  std::map<const Units*, std::vector<double>> fisher_information(const KeptParts& kept, Rows rows);

 private:
  class Pass;

  Pass& pass_for(const KeptParts& kept, bool differentiates);

  const Network& network_;
  Objective& objective_;
  MakeRunner make_runner_;
  std::unique_ptr<Pass> pass_;
};

}  // namespace proa
