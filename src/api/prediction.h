// What models for tasks other than text generation take and give.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "data/entities.h"
#include "data/rows/row_formats.h"
#include "models/heads/spec.h"

namespace proa {

// One text, pair of texts, image or sound.
struct PredictInput {
  std::string name;   // Its file or place, with which an error starts.
  std::string bytes;  // The text, or the contents of an image or sound file.
  std::optional<std::string> text_pair;
  std::optional<Sequence> dialogue;  // A prompt with a reply to score, in place of the text.
};

// The options of one call to a Predictor.
struct PredictSettings {
  int64_t top_k = 5;
  int64_t batch_size = 16;
  bool truncates = false;  // Otherwise a text that is too long to classify or embed is an error.
  std::string language;    // Of speech. If it is empty, it is detected.
};

// The result for one input. Each task fills its own member.
struct Prediction {
  std::vector<ScoredLabel> labels;  // The likeliest first.
  std::vector<Entity> entities;
  std::vector<float> embedding;
  std::string transcript;
  std::optional<double> reward;
  int64_t tokens = 0;  // Of a text, as the model read it.
  bool is_truncated = false;
};

// The best `count` labels for one row of logits, with their probabilities or a regression's values.
std::vector<ScoredLabel> likeliest_labels(const LabelSet& labels, std::span<const float> logits,
                                          int64_t count);

// What `proa predict --json` and the server say about one input.
Json to_json(const Prediction& prediction, Task task);

}  // namespace proa
