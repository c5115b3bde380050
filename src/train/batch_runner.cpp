#include "train/batch_runner.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "core/random.h"
#include "engine/ops/ops.h"
#include "models/vision/batch_images.h"

namespace proa {
namespace {

// Limits on the cached shapes. With images a shape has two extents, so a long run would meet very
// many, and each holds its input buffers.
constexpr size_t kMostShapesWithImages = 128;
constexpr size_t kMostShapes = 1024;

// A GPU computes logits only for the labelled tokens. Their count is rounded up to one of this many
// steps, because each count needs its own program.
constexpr int64_t kLabelSteps = 8;

// For each row, how many first tokens it can share with the row before it. The token that predicts
// a reply's first is not among them, because it has a label.
std::vector<int32_t> shared_prompts(Rows rows) {
  std::vector<int32_t> shared(rows.size());
  for (size_t i = 1; i < rows.size(); ++i) {
    if (rows[i]->identity == rows[i - 1]->identity && rows[i]->images.empty())
      shared[i] = static_cast<int32_t>(prompt_length(*rows[i]) - 1);
  }
  return shared;
}

}  // namespace

int64_t longest_shared_run(const ModelSpec& spec) {
  // A row has one token more than its inputs.
  int64_t longest = allows_forks(spec, 0) ? longest_short_row(spec) - 1 : 0;
  for (const LayerSpec& layer : spec.layers) {
    const auto* plain = std::get_if<AttentionSpec>(&layer.mixer);
    if (plain != nullptr && plain->window > 0) longest = std::min(longest, plain->window);
  }
  return longest;
}

int64_t batch_length(const Example& example, const ModelSpec& spec) {
  return input_length(example) + media_tokens(spec);
}

BatchRunner::Shaped::Shaped(const BatchShape& shape, int64_t labels, BatchRunner& runner)
    : batch(runner.network_, shape, runner.media_buffers_, runner.group_), most_labelled(labels) {}

BatchRunner::BatchRunner(const Network& network, Objective& objective,
                         std::optional<BackwardPass> backward, CompileOptions options,
                         int64_t micro_batch_tokens, const AttentionPattern& pattern,
                         ProcessGroup& group)
    : network_(network),
      objective_(objective),
      backward_(std::move(backward)),
      options_(std::move(options)),
      micro_batch_tokens_(micro_batch_tokens),
      pattern_(pattern),
      group_(group),
      pipeline_(group.pipeline(std::ssize(network.spec().layers))),
      programs_(network.tower() != nullptr ? kMostShapesWithImages : kMostShapes) {
  if (!backward_) pattern_.reach *= objective.most_growth();
}

BatchRunner::Shaped& BatchRunner::shaped_for(BatchShape shape, int64_t image_cells,
                                             int64_t labels) {
  if (group_.experts != nullptr && expert_capacity_ != group_.experts->capacity) {
    expert_capacity_ = group_.experts->capacity;
    programs_.clear();
  }
  const int64_t tokens = shape.tokens;
  shape.image_cells = padded_cells(network_.spec(), image_cells, tokens);
  int64_t most_labelled = 0;
  const bool bounds_labels = !options_.device->uses_host_memory() || objective_.needs_label_bound();
  if (bounds_labels && predicts_tokens(network_.spec().head.task)) {
    const int64_t step = round_up(ceil_div(tokens, kLabelSteps), 16);
    most_labelled = std::min(tokens, round_up(std::clamp<int64_t>(labels, 1, tokens), step));
  }
  const auto fits = [&](const Shaped& each) {
    return each.batch.shape() == shape && each.most_labelled == most_labelled;
  };
  return programs_.find(fits, shape, most_labelled, *this);
}

BatchRunner::Shaped& BatchRunner::shaped_for(const Round& round, Rows rows,
                                             std::span<const int32_t> shared) {
  const auto most = [&](int64_t (*count)(const Example&)) {
    return round.most([&](int64_t row) { return count(*rows[row]); });
  };
  const int64_t most_rows = round.most([&](int64_t row) { return rows[row]->is_pair() ? 2 : 1; });
  const int64_t tokens =
      round.most([&](int64_t row) { return input_length(*rows[row]) - shared[row]; });
  BatchShape shape =
      BatchShape::of(network_.spec(), padded_length(tokens, group_.layout), most_rows);
  shape.pads_media = network_.uses_batch_statistics() && backward_ &&
                     std::ranges::any_of(round.micro_batches, [&](const Bin& each) {
                       return std::ssize(each.rows) < most_rows;
                     });
  return shaped_for(shape, most(image_tokens), most(trained_tokens));
}

Compiled& BatchRunner::program_for(Shaped& shaped, int stage, bool is_last) {
  // Only a step's last micro-batch all-reduces gradients. With none to reduce, all share its
  // program.
  is_last |= !backward_ || group_.size() == pipeline_.ranks();
  const auto found = shaped.programs.find({stage, is_last});
  if (found != shaped.programs.end()) return found->second;
  CompileOptions options = options_;
  if (options.recompute.blocks > 0) options.recompute.blocks += pipeline_.first_block(stage);
  const auto trace_it = [=, this, &shaped] { return trace(shaped, stage, is_last); };
  return shaped.programs.try_emplace({stage, is_last}, trace_it, options).first->second;
}

// The whole model is traced, and a pipeline's stage is then cut out of that graph.
Updates BatchRunner::trace(const Shaped& shaped, int stage, bool is_last) const {
  const Batch& batch = shaped.batch;
  Tokens tokens = batch.tokens(backward_.has_value());
  const int64_t reach = objective_.shares_prompts() ? INT64_MAX : pattern_.reach;
  tokens.pattern = {pattern_.typical_row, std::min(reach, batch.shape().tokens)};
  tokens.has_forks = objective_.takes_forks();
  Updates sums;
  const auto loss_of = [&](const Tensor& states) {
    return objective_.trace(
        {network_, batch, tokens, states, backward_.has_value(), shaped.most_labelled}, sums);
  };

  Tensors roots;  // The loss if there is a backward pass, and then the value of each sum.
  if (backward_) {
    AuxiliaryLosses& auxiliary = backward_->auxiliary;
    tokens.expert_chunks = backward_->expert_chunks;
    tokens.only_block = backward_->only_block;
    AuxiliaryOutputs outputs = auxiliary.empty_outputs();
    const Tensor states = network_(tokens, nullptr, &outputs);
    const Tensor loss = auxiliary.weights().has_main_loss ? loss_of(states) : zeros({});
    roots.push_back(loss + auxiliary.trace(tokens, batch.targets(), states, outputs, sums));
    std::ranges::copy(outputs.running_statistics, std::back_inserter(sums));
  } else {
    loss_of(network_(tokens));
  }
  const size_t first_sum = roots.size();
  for (const Update& sum : sums) roots.push_back(sum.value);

  // Without a pipeline, the one stage is the whole graph.
  const StageCut own(pipeline_, stage, roots);
  const bool has_loss = stage + 1 == pipeline_.stages;
  if (!has_loss) sums.clear();
  for (size_t i = 0; i < sums.size(); ++i) sums[i].value = own.results()[first_sum + i];
  if (!backward_) return has_loss ? sums : Updates{own.send_on()};

  const Optimizer& optimizer = backward_->optimizer;
  Optimizer::Pass pass{has_loss ? Tensors{own.results()[0]} : own.results(),
                       has_loss ? Tensors{optimizer.loss_cotangent()} : own.round_trip(sums),
                       own.received(), stage, is_last};
  Updates updates = optimizer.accumulate(pass);
  if (stage > 0) updates.push_back(own.send_back(pass.inputs));
  updates.insert(updates.end(), sums.begin(), sums.end());
  return updates;
}

Cost BatchRunner::cost(int64_t tokens, int64_t micro_batches, bool is_last, double image_share,
                       int64_t labels) {
  const int64_t media = media_tokens(network_.spec());
  const int64_t row_length = media > 0 ? media + 1 : std::max<int64_t>(pattern_.typical_row, 1);
  const int64_t rows =
      std::max<int64_t>(tokens / row_length, network_.uses_batch_statistics() ? 2 : 1);
  const int64_t text = padded_length(tokens - rows * media, group_.layout);
  Shaped& shaped = shaped_for(BatchShape::of(network_.spec(), text, rows),
                              std::lround(std::ceil(image_share * tokens)), labels);
  std::map<int, int64_t> waiting = most_waiting(pipeline_, micro_batches);
  Cost total{.stash_bytes = pipeline_.index() == 0 ? shaped.batch.media_bytes() : 0};
  for (int stage = pipeline_.index(); stage < pipeline_.stages; stage += pipeline_.ranks()) {
    const Cost& own = program_for(shaped, stage, is_last).cost();
    total.arena_bytes = std::max(total.arena_bytes, own.arena_bytes);
    total.stash_bytes += own.stash_bytes * waiting[stage];
    total.launches += own.launches;
    total.moved_bytes += own.moved_bytes;
    total.flops += own.flops;
    total.seconds += own.seconds;
    add_traffic(total.traffic, own.traffic);
  }
  return total;
}

void BatchRunner::take_turn(Compiled& compiled, const Turn& turn) {
  const bool has_loss = turn.stage + 1 == pipeline_.stages;
  if (has_loss) objective_.begin_micro_batch();
  if (has_loss || !backward_) return compiled();
  if (turn.is_backward) {
    auto stash = stashes_.extract({turn.stage, turn.micro_batch});
    compiled.program().resume(stash.mapped());
    spare_stashes_.emplace(turn.stage, std::move(stash.mapped()));
    return;
  }
  auto spare = spare_stashes_.extract(turn.stage);
  Workspace stash = spare ? std::move(spare.mapped()) : Workspace(options_.device->memory);
  compiled.program().run_to_pause(
      stashes_.insert_or_assign({turn.stage, turn.micro_batch}, std::move(stash)).first->second);
}

// On one rank, a Round is one micro-batch, and a Tick runs its two passes as one program.
bool BatchRunner::run_micro_batches(Rows rows, uint64_t noise_key, const StopCheck& should_stop) {
  if (group_.size() > 1 && should_stop && group_.any(should_stop(0))) return false;
  std::vector<int64_t> lengths;
  lengths.reserve(rows.size());
  for (const Example* row : rows) lengths.push_back(batch_length(*row, network_.spec()));
  std::vector<int32_t> shared =
      objective_.shares_prompts() ? shared_prompts(rows) : std::vector<int32_t>(rows.size());
  const std::vector<Round> rounds = split_into_micro_batches(
      lengths, shared, longest_shared_run(network_.spec()), micro_batch_tokens_, group_.layout);
  const std::vector<Tick> ticks = ticks_of(pipeline_, std::ssize(rounds), backward_.has_value());
  const auto program_of = [&](const Turn& turn) -> Compiled& {
    return program_for(shaped_for(rounds[turn.micro_batch], rows, shared), turn.stage,
                       turn.micro_batch + 1 == std::ssize(rounds));
  };
  // Loading a kernel may wait for the device, so ranks do it before they have sent anything.
  for (const Tick& tick : ticks) {
    if (tick.turn && group_.size() > 1) program_of(*tick.turn).program().load();
  }

  for (const auto& [turn, receivers, senders] : ticks) {
    if (turn) {
      const double done = static_cast<double>(turn->micro_batch) / rounds.size();
      if (should_stop && should_stop(done) && group_.size() == 1) return false;
      const Round& round = rounds[turn->micro_batch];
      const std::vector<int64_t>& own = round.micro_batches[group_.data_index()].rows;
      Batch& batch = shaped_for(round, rows, shared).batch;
      batch.clear();
      for (const int64_t row : own) {
        const uint64_t key = random_bits(noise_key, row);
        shared[row] > 0 ? batch.add_continuation(*rows[row], shared[row], row, key)
                        : batch.add(*rows[row], row, key);
      }
      if (turn->stage == 0) batch.load_media(backward_ && backward_->augments);
      take_turn(program_of(*turn), *turn);
      if (!backward_ && turn->stage + 1 == pipeline_.stages) objective_.end_micro_batch(batch, own);
    }
    if (pipeline_.axis != nullptr)
      pipeline_.axis->group(*options_.device).deliver(receivers, senders);
  }
  return true;
}

// No token is dropped: a batch that overfills an expert rank is run again with twice the room.
bool BatchRunner::grows_expert_capacity() {
  Axis* experts = group_.experts;
  if (experts == nullptr || !group_.any(std::exchange(experts->has_overflowed, false)))
    return false;
  experts->capacity *= 2;
  inform("the experts' loads are uneven, so each rank now has room for {} times its share",
         std::min<int64_t>(experts->capacity, experts->size));
  if (backward_) Compiled([&] { return backward_->optimizer.discard(); }, options_)();
  return true;
}

std::optional<Score> BatchRunner::run_for(Purpose purpose, Rows rows, uint64_t noise_key,
                                          const StopCheck& should_stop) {
  programs_.trim();
  do {
    objective_.begin(rows, purpose);
    if (backward_) backward_->auxiliary.begin(rows);
    if (!run_micro_batches(objective_.rows_to_run(rows), noise_key, should_stop))
      return std::nullopt;
  } while (grows_expert_capacity());

  if (backward_ && backward_->after_backward) backward_->after_backward();
  objective_.prefetch();
  if (backward_) backward_->auxiliary.prefetch();
  Score score = objective_.end(group_);
  for (const Example* row : rows) {
    score.tokens += std::ssize(row->ids) + row->shared;
    score.trained_tokens += trained_tokens(*row);
  }
  if (!backward_) return score;

  const AuxiliaryLosses& auxiliary = backward_->auxiliary;
  auxiliary.end(group_);
  if (!auxiliary.weights().has_main_loss) score.loss = auxiliary.prediction_loss();
  std::ranges::copy(auxiliary.metrics(), std::back_inserter(score.metrics));
  return score;
}

std::optional<Score> BatchRunner::run(Rows rows, uint64_t noise_key, const StopCheck& should_stop) {
  return run_for(backward_ ? Purpose::learn : Purpose::score, rows, noise_key, should_stop);
}

void BatchRunner::run_first(Rows rows) {
  run_for(Purpose::prepare, rows, 0, {});
}

void BatchRunner::run_companion(Rows rows) {
  run_for(Purpose::companion, rows, 0, {});
}

}  // namespace proa
