#pragma once

#include <mutex>

#include "serve/options.h"
#include "tasks/task_model.h"

namespace proa {

// Answers requests with a ready model, one request at a time. It opens no file and no address that
// a request names.
class TaskService {
 public:
  explicit TaskService(const DeploymentOptions& options);

  const std::string& name() const { return name_; }
  Task task() const { return model_->source.task; }

  Json predict(const Config& body);

  // As OpenAI's /v1/embeddings.
  Json embed(const Config& body);

 private:
  std::vector<Prediction> run(const Config& body);

  std::string name_;
  std::unique_ptr<TaskModel> model_;
  std::mutex turn_;
};

}  // namespace proa
