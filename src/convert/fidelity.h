#pragma once

#include "data/example.h"
#include "models/model.h"

namespace proa {

// Over the labelled tokens of some rows.
struct Fidelity {
  int64_t tokens = 0;
  double original_perplexity = 0;
  double perplexity = 0;
  double divergence = 0;  // The mean Kullback-Leibler divergence from the original, in nats.
};

struct ExportReport {
  fs::path path;
  int64_t bytes = 0;  // Of the weights' files.
  Fidelity fidelity;
};

// Drops both models' layers as it goes.
Fidelity compare_models(Model& original, Model& changed, std::span<const Example> rows);

// A page of plain English, for when the user gives no rows.
std::string_view sample_text();

}  // namespace proa
