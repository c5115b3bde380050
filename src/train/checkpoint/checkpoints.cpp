#include "train/checkpoint/checkpoints.h"

#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "core/host.h"
#include "core/log.h"
#include "core/random.h"
#include "core/strings.h"
#include "engine/ops/ops.h"
#include "nn/layers.h"
#include "train/checkpoint/moment_codes.h"

namespace proa {
namespace {

constexpr std::string_view kOptimizerFile = "optimizer.safetensors";
constexpr const char* kLossScale = "loss_scale";
constexpr int64_t kShardBytes = 5'000'000'000;

// A rank's last file, which holds the checksums of its others.
fs::path checksum_list_of(const fs::path& staged, int rank) {
  return staged / fmt::format("rank-{}.json", rank);
}

// PEFT reads only one file.
int writers_of(const ModelFiles& files, int64_t wanted) {
  return files.weights_name == kWeightsFile ? static_cast<int>(wanted) : 1;
}

// Rounds to one of the two bfloat16 neighbours, without bias. The nearest would undo every
// update of under half a step, to weights that began as bfloat16.
Tensor rounded_stochastically(const Tensor& weight, uint64_t key) {
  const auto rounded = [](const Tensor& x) { return cast(cast(x, DType::bf16), DType::f32); };
  const Tensor x = reshape(weight, {-1, weight.extent(-1)});
  const Tensor near = rounded(x);
  const Tensor reach = abs(near) * 0.0047;  // From 0.6 to 1.2 steps.
  const Tensor far = rounded(near + where(less(x, near), -reach, reach));
  const Tensor keys = random_bits(key, iota(x.extent(0), DType::i64));
  const Tensor chance = abs(uniform_noise(keys, x.extent(1), "rounding"));
  return reshape(where(less(chance * abs(far - near), abs(x - near)), far, near), weight.shape());
}

TensorMap read_optimizer(const fs::path& folder) {
  const fs::path index = folder / fmt::format("{}.index.json", kOptimizerFile);
  if (!fs::exists(index)) return read_safetensors(folder / kOptimizerFile);
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : read_shard_index(index)) shards.insert(shard);
  TensorMap tensors;
  for (const std::string& shard : shards) tensors.merge(read_safetensors(folder / shard));
  return tensors;
}

}  // namespace

Checkpoints::Checkpoints(const Recipe& recipe, const SavedParts& parts, const Optimizer& optimizer,
                         RunFolder& folder, const ProcessGroup& group)
    : recipe_(recipe), parts_(parts), optimizer_(optimizer), folder_(folder), group_(group) {}

Checkpoints::~Checkpoints() {
  is_ending_ = true;
  if (saving_.valid()) saving_.wait();
}

std::vector<TensorFile> Checkpoints::tensor_files(ModelFiles& model_files, int64_t step) const {
  for (SavedTensor& tensor : model_files.tensors) {
    const Shape& shape = tensor.type.shape;
    const bool is_matrix = shape.size() > 1 && shape[0] > 1;
    if (recipe_.remove_master_weight && tensor.make && is_matrix && tensor.type.dtype == DType::f32)
      tensor = source_of(tensor.name, {DType::bf16, shape},
                         [make = tensor.make, key = named_key(step, tensor.name)] {
                           return rounded_stochastically(make(), key);
                         });
  }
  std::vector<TensorFile> files{{model_files.weights_name, std::move(model_files.tensors),
                                 writers_of(model_files, group_.size())}};
  if (recipe_.save_only_model) return files;
  OptimizerState state = optimizer_.moments();
  if (optimizer_.loss_scale()) state[kLossScale] = optimizer_.loss_scale()->state();
  files.push_back({std::string(kOptimizerFile), saved_state(state, recipe_.ckpt_quant_stage),
                   state.empty() ? 1 : group_.size()});
  return files;
}

void Checkpoints::expect_save() {
  if (!recipe_.async_save || std::exchange(has_expected_, true)) return;
  ModelFiles model_files = parts_.model.files(true);
  const int64_t bytes = FileShare(tensor_files(model_files, 0), group_).snapshot_bytes();
  if (group_.any(bytes > parts_.spare_bytes)) return;
  reserving_ = std::async(std::launch::async, [this, bytes] { snapshot_.reserve(bytes); });
}

void Checkpoints::save(int64_t step, const std::string& early_stopping) {
  show_status("saving");
  saved_step(true);
  has_expected_ = true;
  if (reserving_.valid()) reserving_.get();
  const std::shared_ptr<StagedCheckpoint> staged = folder_.stage_checkpoint(step);
  staged->state.micro_batch_tokens = parts_.micro_batch_tokens;
  staged->state.early_stopping = early_stopping;
  staged->state.has_optimizer = !recipe_.save_only_model;
  const fs::path path = staged->state.folder;
  ModelFiles model_files = parts_.model.files(true);
  if (group_.leads()) {
    model_files.write_config(path);
    parts_.add_companions(path);
    if (!recipe_.save_only_model) parts_.add_objective_state(step, path);
  }
  const auto share = std::make_shared<FileShare>(tensor_files(model_files, step), group_);
  const bool lacks_room = group_.any(share->snapshot_bytes() > parts_.spare_bytes);
  if (recipe_.async_save && lacks_room && saved_step_ == 0) {
    inform("a snapshot of {} does not fit in memory, so training waits for each save",
           format_bytes(share->snapshot_bytes()));
  }
  const bool is_in_background = recipe_.async_save && !lacks_room;
  if (is_in_background) share->snapshot(snapshot_);

  const auto write = [=, this] {
    Checksums checksums;
    for (const std::string& name : share->write(path))
      checksums[name] = checksum_of_file(path / name);
    if (group_.leads()) {
      folder_.commit_checkpoint(*staged, await_other_ranks(path, checksums));
    } else {
      write_json(checksum_list_of(path, group_.mesh.rank), checksums);
    }
    return step;
  };
  saving_ = std::async(is_in_background ? std::launch::async : std::launch::deferred, write);
  if (!is_in_background) saved_step(true);
}

// Ranks signal through files, because the training thread is using the process group.
Checksums Checkpoints::await_other_ranks(const fs::path& staged, Checksums checksums) const {
  using Clock = std::chrono::steady_clock;
  auto due = Clock::now() + std::chrono::seconds(recipe_.ddp_timeout);
  for (int rank = 1; rank < group_.size(); ++rank) {
    const fs::path list = checksum_list_of(staged, rank);
    while (!fs::exists(list)) {
      if (is_ending_) due = std::min(due, Clock::now() + std::chrono::seconds(2));
      if (Clock::now() > due) {
        throw Error(
            "{}: rank {} has not written its share within ddp_timeout; all ranks must see the same "
            "output_dir",
            staged.string(), rank);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    checksums.merge(read_json_object(list).get<Checksums>());
    fs::remove(list);
  }
  return checksums;
}

int64_t Checkpoints::saved_step(bool waits) {
  if (saving_.valid() &&
      (waits || saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)) {
    saved_step_ = saving_.get();
  }
  return saved_step_;
}

void Checkpoints::on_all_ranks(const std::function<void()>& read) const {
  std::string fault;
  try {
    read();
  } catch (const InputError& error) {
    fault = error.what();
  }
  for (const std::string& each : group_.share(fault)) {
    if (!each.empty()) throw InputError("{}", each);
  }
}

void Checkpoints::verify(const Checkpoint& checkpoint) const {
  on_all_ranks([&] { proa::verify(checkpoint, group_.mesh.rank, group_.size()); });
}

void Checkpoints::restore(const Checkpoint& checkpoint) const {
  on_all_ranks([&] {
    parts_.model.restore_trained(checkpoint.folder);
    if (!checkpoint.has_optimizer) return;
    const TensorMap saved = read_optimizer(checkpoint.folder);
    OptimizerState state = optimizer_.moments();
    if (optimizer_.loss_scale() && saved.contains(kLossScale))
      state[kLossScale] = optimizer_.loss_scale()->state();
    restore_state(state, saved, checkpoint.folder / kOptimizerFile);
  });
}

void write_result(ModelFiles files, const ProcessGroup& group, const fs::path& folder) {
  show_status("saving");
  if (group.size() == 1) return files.write(folder);
  int64_t bytes = 0;
  for (const SavedTensor& tensor : files.tensors) bytes += tensor.type.bytes();
  const int writers =
      writers_of(files, std::min<int64_t>(ceil_div(bytes, kShardBytes), group.size()));
  FileShare({{files.weights_name, std::move(files.tensors), writers}}, group).write(folder);
  if (group.leads()) files.write_config(folder);
}

}  // namespace proa
