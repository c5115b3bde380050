// Predictions from classifiers, taggers, embedders and speech models.
#pragma once

#include <span>

#include "api/prediction.h"
#include "data/reward_inputs.h"
#include "generate/speech/transcriber.h"
#include "models/head_runner.h"

namespace proa {

// What a Predictor's products round their operands to.
struct ProductTypes {
  bool bf16 = false;
  bool int8 = false;  // Only the products with weights.
};

// A loaded model, with the programs that it has compiled so far. Calls must not overlap.
class Predictor {
 public:
  // `model` is a folder or a Hub id, of a whole model or of an adapter.
  Predictor(const std::string& model, Device& device, ProductTypes products);

  Task task() const { return spec_.head.task; }
  const LabelSet& labels() const { return spec_.head.labels; }
  const ModelSource& source() const { return model_.source; }

  // Returns a prediction for each input.
  std::vector<Prediction> operator()(std::span<const PredictInput> inputs,
                                     const PredictSettings& settings);

 private:
  using Outputs = HeadRunner::Outputs;

  std::vector<Prediction> classify(std::span<const PredictInput> inputs,
                                   const PredictSettings& settings);
  std::vector<Prediction> tag(std::span<const PredictInput> inputs, int64_t batch_size);
  std::vector<Prediction> transcribe(std::span<const PredictInput> inputs,
                                     const PredictSettings& settings);

  Model model_;
  const ModelSpec& spec_ = model_.network.spec();
  CompileOptions compiling_;
  std::optional<InputBuilder> builder_;
  std::optional<Transcriber> transcriber_;
  std::optional<RewardInputs> reward_inputs_;
  std::optional<HeadRunner> runner_;
};

}  // namespace proa
