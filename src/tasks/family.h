#pragma once

#include <memory>
#include <optional>

#include "models/config.h"
#include "tasks/task.h"

namespace proa {

class TaskModel;
struct TaskSource;

// One of transformers' classes, as `architectures` in config.json names it.
struct Architecture {
  std::string_view name;
  Task task;
  std::string_view suggested;  // A checkpoint on the Hub, if there is a well-known one.
};

// A model_type with its tasks. Each file in tasks/families defines a function of the file's name,
// in the namespace task_families, that returns one.
struct TaskFamily {
  std::string_view model_type;
  std::string_view base_prefix;  // Such as "bert.". Parameters without it are the head.
  std::vector<Architecture> architectures;
  std::unique_ptr<TaskModel> (*make)(const TaskSource& source);

  // Null if the family has no such task.
  const Architecture* architecture_for(Task task) const;
};

const std::vector<TaskFamily>& all_task_families();

// Null for any other config, such as a language model's.
const TaskFamily* find_task_family(const Config& config);

// Nothing for a checkpoint with another head, such as that of its pretraining.
std::optional<Task> declared_task(const TaskFamily& family, const Config& config,
                                  const fs::path& folder);

// A model's files, and what is to be made of them.
struct TaskSource {
  const TaskFamily* family;
  fs::path folder;
  Config config;
  Task task;
  std::vector<std::string> labels;  // By id.
  bool has_new_head = false;        // The checkpoint's own head, if any, is left behind.
  bool has_weights = true;          // Otherwise all start at random.
};

// Whether a folder or Hub id is of one of these families. It fetches only config.json.
bool is_task_model(const std::string& model);

// Finds or downloads a model. Its task is that of its architecture, unless one is given; it then
// gets a new head if that is another task.
TaskSource locate_task_model(const std::string& model, std::optional<Task> task = {},
                             bool needs_weights = true);

// The same body with a new head for these labels.
TaskSource with_labels(TaskSource source, std::vector<std::string> labels);

// Builds the model and binds its weights. Any without a stored value still need initialize().
std::unique_ptr<TaskModel> open_task_model(const TaskSource& source);

}  // namespace proa
