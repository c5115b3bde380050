// Saves and restores the weights and the optimizer's state.
#pragma once

#include <atomic>
#include <future>

#include "models/model.h"
#include "nn/optimizer.h"
#include "train/checkpoint/run_folder.h"
#include "train/checkpoint/tensor_files.h"

namespace proa {

// What a checkpoint takes from the trainer.
struct SavedParts {
  const Model& model;
  std::function<void(const fs::path& folder)> add_companions;  // The tokenizer and the like.
  std::function<void(int64_t step, const fs::path& folder)> add_objective_state;
  int64_t micro_batch_tokens = 1;
  int64_t spare_bytes = 0;  // The memory that a snapshot may take.
};

// Saves a run's state, and reads it back. All ranks make the same calls.
class Checkpoints {
 public:
  Checkpoints(const Recipe& recipe, const SavedParts& parts, const Optimizer& optimizer,
              RunFolder& folder, const ProcessGroup& group);
  ~Checkpoints();  // Lets a save end.
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  // Starts to allocate the snapshot's memory, whose first touch takes far longer than the copy.
  void expect_save();

  // Saves a checkpoint. It returns after a snapshot if there is memory to spare for one, and
  // otherwise when all is written.
  void save(int64_t step, const std::string& early_stopping);

  // The step of the newest save that has ended, or 0. Throws what a save threw.
  int64_t saved_step(bool waits);

  // These throw InputError on all ranks if any finds the checkpoint damaged. verify() compares the
  // checksums, and restore() loads the tensors.
  void verify(const Checkpoint& checkpoint) const;
  void restore(const Checkpoint& checkpoint) const;

 private:
  std::vector<TensorFile> tensor_files(ModelFiles& model_files, int64_t step) const;
  Checksums await_other_ranks(const fs::path& staged, Checksums checksums) const;
  void on_all_ranks(const std::function<void()>& read) const;

  const Recipe& recipe_;
  const SavedParts& parts_;
  const Optimizer& optimizer_;
  RunFolder& folder_;
  const ProcessGroup& group_;
  Workspace snapshot_;
  std::future<void> reserving_;
  bool has_expected_ = false;
  std::atomic<bool> is_ending_ = false;
  std::future<int64_t> saving_;
  int64_t saved_step_ = 0;
};

// Writes the finished model or adapter.
void write_result(ModelFiles files, const ProcessGroup& group, const fs::path& folder);

}  // namespace proa
