#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

// What ready models take and give.
namespace proa {

enum class Task {
  text_classification,
  token_classification,
  embedding,
  image_classification,
  speech_recognition,
};

// Such as "text-classification".
std::string_view name_of(Task task);

bool takes_text(Task task);

struct TaskInput {
  std::string name;   // Its file or place, with which an error starts.
  std::string bytes;  // The text, or the contents of an image or sound file.
};

struct PredictSettings {
  int64_t top_k = 5;
  int64_t batch_size = 16;
  bool truncates = false;  // Otherwise a text that is too long to classify or embed is an error.
  std::string language;    // Of speech; detected if empty.
};

struct ScoredLabel {
  std::string label;
  double score = 0;
};

struct Entity {
  std::string label;
  double score = 0;
  std::string text;
  int64_t start = 0, end = 0;  // In characters, as Python counts them.
};

// Each task fills its own member.
struct Prediction {
  std::vector<ScoredLabel> labels;  // The likeliest first.
  std::vector<Entity> entities;
  std::vector<float> embedding;
  std::string transcript;

  int64_t tokens = 0;  // Of a text, as the model read it.
  bool is_truncated = false;
};

// What `proa predict --json` and the server say about one input.
Json to_json(const Prediction& prediction, Task task);

}  // namespace proa
