#include "tasks/task.h"

#include <nlohmann/json.hpp>

namespace proa {

std::string_view name_of(Task task) {
  switch (task) {
    case Task::text_classification: return "text-classification";
    case Task::token_classification: return "token-classification";
    case Task::embedding: return "embedding";
    case Task::image_classification: return "image-classification";
    default: return "speech-recognition";
  }
}

bool takes_text(Task task) {
  return task != Task::image_classification && task != Task::speech_recognition;
}

Json to_json(const Prediction& prediction, Task task) {
  Json result = Json::object();
  if (task == Task::speech_recognition) {
    result["text"] = prediction.transcript;
  } else if (task == Task::embedding) {
    result["embedding"] = prediction.embedding;
  } else if (task == Task::token_classification) {
    Json& entities = result["entities"] = Json::array();
    for (const auto& [label, score, text, start, end] : prediction.entities) {
      entities.push_back(
          {{"label", label}, {"score", score}, {"text", text}, {"start", start}, {"end", end}});
    }
  } else {
    result["label"] = prediction.labels.front().label;
    result["score"] = prediction.labels.front().score;
    for (const auto& [label, score] : prediction.labels)
      result["labels"].push_back({{"label", label}, {"score", score}});
  }
  if (prediction.is_truncated) result["truncated"] = true;
  return result;
}

}  // namespace proa
