#include "train/engine.h"

#include <algorithm>

#include "core/random.h"
#include "ops/ops.h"

namespace proa {

Engine::Engine(const Decoder& decoder, Objective& objective, std::optional<Learning> learning,
               CompileOptions options, int64_t part_tokens, const AttentionPattern& rows)
    : decoder_(decoder),
      objective_(objective),
      learning_(learning),
      options_(std::move(options)),
      part_tokens_(part_tokens),
      rows_(rows) {}

Engine::Sized& Engine::sized_for(int64_t tokens) {
  const int64_t length = padded_length(tokens);
  if (const auto found = programs_.find(length); found != programs_.end()) return found->second;
  Sized& sized = programs_.emplace(length, Sized{Batch(length)}).first->second;
  sized.run.emplace([this, &sized] { return trace(sized.batch); }, options_);
  return sized;
}

Updates Engine::trace(const Batch& batch) const {
  // A pair is compared with its reference, which had no dropout.
  Tokens tokens = batch.tokens(learning_ && !objective_.takes_pairs());
  tokens.rows = {rows_.typical_row, std::min(rows_.reach, tokens.count())};
  tokens.has_forks = objective_.takes_pairs();
  Updates sums;
  const auto share_of = [&](const Tensor& states) {
    return objective_.trace(
        batch, linear_log_prob(states, decoder_.head().value(), batch.targets()), sums);
  };
  if (!learning_) {
    share_of(decoder_(tokens));
    return sums;
  }
  SideLosses& side = learning_->side_losses;
  tokens.expert_chunks = learning_->expert_chunks;
  Findings findings = side.findings();
  const Tensor states = decoder_(tokens, nullptr, &findings);
  const Tensor loss = side.weights().has_next_token ? share_of(states) : zeros({});
  Updates updates = learning_->optimizer.accumulate(
      loss + side.trace(tokens, batch.targets(), states, findings, sums));
  updates.insert(updates.end(), sums.begin(), sums.end());
  return updates;
}

std::optional<Score> Engine::run(Rows rows, uint64_t noise_key,
                                 const std::function<bool(double)>& should_stop) {
  std::vector<int64_t> lengths;
  lengths.reserve(rows.size());
  for (const Example* row : rows) lengths.push_back(input_length(*row));
  objective_.begin(rows);
  if (learning_) learning_->side_losses.begin(rows);
  const std::vector<Part> parts = cut(lengths, part_tokens_);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (should_stop && should_stop(static_cast<double>(i) / parts.size())) return std::nullopt;
    Sized& sized = sized_for(parts[i].tokens);
    sized.batch.clear();
    for (const int64_t row : parts[i].rows)
      sized.batch.add(*rows[row], row, random_bits(noise_key, row));
    objective_.begin_part();
    (*sized.run)();
  }
  Score score = objective_.end();
  for (const Example* row : rows) {
    score.tokens += std::ssize(row->ids) + row->shared;
    score.trained_tokens += trained_tokens(*row);
  }
  if (!learning_) return score;
  const SideLosses& side = learning_->side_losses;
  if (!side.weights().has_next_token) score.loss = side.prediction_loss();
  std::ranges::copy(side.figures(), std::back_inserter(score.figures));
  return score;
}

}  // namespace proa
