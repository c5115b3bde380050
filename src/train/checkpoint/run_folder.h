// A run's output folder: its record, metrics, checkpoints and result.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "engine/distributed/process_group.h"
#include "train/checkpoint/checkpoint_state.h"
#include "train/report/model_card.h"
#include "train/report/tensorboard.h"

namespace proa {

// The recipe with a run's folder in resume_from_checkpoint replaced by its newest checkpoint.
Recipe with_named_checkpoint(Recipe recipe);

// The precision of the checkpoint that this recipe would resume from, if there is one.
std::optional<DType> resumed_precision(const Recipe& recipe);

// The identity of the run that this recipe would resume, if there is one.
std::optional<Identity> resumed_identity(const Recipe& recipe);

// Whether `model` is that output folder or one of its checkpoints, however the two are spelled.
bool is_run_output(const fs::path& model, const fs::path& output_dir);

// A checkpoint that is being written. Only the first rank has the scratch folder.
struct StagedCheckpoint {
  Checkpoint state;  // Its folder is where all ranks write.
  std::optional<ScratchFolder> scratch;
};

// A run's output folder. All ranks read it, but only the first changes it, through an OwnedFolder.
class RunFolder {
 public:
  using Writer = std::function<void(const fs::path& folder)>;

  // Throws InputError if the folder holds another run. No result in it changes before begin().
  RunFolder(const Recipe& recipe, const ModelSource& source, Identity identity, int64_t total_steps,
            const ProcessGroup& group);

  const Identity& identity() const { return identity_; }

  // Whether the run reached its end, and its result is still whole. Only the first rank knows.
  bool is_finished() const { return is_finished_; }

  // Throws InputError if the run would have to replace a file that is not Proa's. `add_companions`
  // writes the files of the result that are known before training.
  void require_room(const Writer& add_companions);

  // The checkpoints that the run could resume from, newest first. Throws InputError if the run has
  // checkpoints, but none is usable. One of a run on other rows is given as step 0 of this run.
  std::vector<Checkpoint> resumable() const;

  // Records the run, and sets the metrics back to these lines.
  void begin(std::string_view metrics, int64_t earlier_steps);

  // The steps that the optimizer had taken before this run's first.
  int64_t earlier_steps() const { return earlier_steps_; }

  // Appends a line to metrics.jsonl, and to any event file.
  void log_metrics(const Json& line);

  // Where this process saved that step.
  fs::path checkpoint_path(int64_t step) const;

  // A checkpoint appears whole or not at all. The first rank commits it, perhaps on another thread,
  // with the checksums that it has of the files.
  std::shared_ptr<StagedCheckpoint> stage_checkpoint(int64_t step);
  void commit_checkpoint(StagedCheckpoint& staged, Checksums checksums);

  // Keeps the newest save_total_limit of the checkpoints up to this step, and that of `best_step`.
  void prune_checkpoints(int64_t step, int64_t best_step);

  // Adds the files that `write` makes, on all ranks, to the folder, and marks the run as finished
  // unless it was only stopped.
  void publish(const Writer& write, int64_t result_step, bool is_stopped = false);

  // Writes the loss plot and the model card into `folder`.
  void write_reports(const fs::path& folder, const CardFacts& facts) const;

 private:
  void inspect(const ModelSource& source);
  bool is_own_checkpoint(const fs::path& checkpoint) const;
  void remove_checkpoint(const std::string& name);
  void clear();
  void write_record();
  bool has_room_for_report(const std::string& name) const;
  void place_result(const fs::path& staged);
  std::vector<Json> metrics() const;
  void begin_events();

  const Recipe& recipe_;
  const ProcessGroup& group_;
  fs::path folder_;
  Identity identity_;
  int64_t total_steps_;
  bool starts_afresh_;
  bool is_finished_ = false;
  int64_t finished_steps_ = 0;
  int64_t result_step_ = 0;
  int64_t earlier_steps_ = 0;
  std::set<std::string> files_;  // The run's files, apart from checkpoints.
  Checksums result_;             // Those of the model's files, once the run is finished.
  Checksums companions_;
  std::map<int64_t, fs::path> saved_;
  std::string metrics_;
  std::optional<EventFile> events_;
  std::optional<OwnedFolder> owned_;
};

}  // namespace proa
