#include "train/engine.h"

#include "core/log.h"
#include "core/random.h"
#include "data/dataset.h"
#include "ops/ops.h"

namespace proa {

Engine::Engine(const Decoder& decoder, std::optional<Learning> learning, CompileOptions options,
               int64_t part_tokens, const AttentionPattern& rows)
    : decoder_(decoder),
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
  const auto record = [&](const Tensor& loss) {
    return Updates{{losses_, scatter(losses_, slot_, reshape(loss, {1}))}};
  };
  Tokens tokens = batch.tokens(learning_.has_value());
  tokens.rows = {rows_.typical_row, std::min(rows_.reach, tokens.count())};
  if (!learning_) return record(summed_loss(decoder_, decoder_(tokens), batch.targets()));

  SideLosses& side = learning_->side_losses;
  tokens.expert_chunks = learning_->expert_chunks;
  Findings findings = side.findings();
  const Tensor states = decoder_(tokens, nullptr, &findings);
  const Tensor loss =
      side.weights().has_next_token ? summed_loss(decoder_, states, batch.targets()) : zeros({});
  Updates figures = record(loss);
  Updates updates = learning_->optimizer.accumulate(
      loss * token_weight_ + side.trace(tokens, batch.targets(), states, findings, figures));
  updates.insert(updates.end(), figures.begin(), figures.end());
  return updates;
}

std::optional<Score> Engine::run(std::span<const Example* const> rows, uint64_t noise_key,
                                 const std::function<bool(double)>& should_stop) {
  Score score;
  std::vector<int64_t> lengths;
  for (const Example* row : rows) {
    lengths.push_back(input_length(*row));
    score.tokens += std::ssize(row->ids);
    score.trained_tokens += trained_tokens(*row);
  }
  token_weight_.data<float>()[0] = static_cast<float>(1.0 / score.trained_tokens);
  if (learning_) learning_->side_losses.begin(rows);
  const std::vector<Part> parts = cut(lengths, part_tokens_);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (should_stop && should_stop(static_cast<double>(i) / parts.size())) return std::nullopt;
    Sized& sized = sized_for(parts[i].tokens);
    sized.batch.clear();
    for (const int64_t row : parts[i].rows)
      sized.batch.add(*rows[row], random_bits(noise_key, row));
    const auto slot = static_cast<int32_t>(i % kLossSlots);
    slot_.data<int32_t>()[0] = slot;
    (*sized.run)();
    if (slot + 1 < kLossSlots && i + 1 < parts.size()) continue;
    for (const float loss : losses_.data<const float>().first(slot + 1)) score.loss += loss;
  }
  score.loss /= score.trained_tokens;
  if (learning_ && !learning_->side_losses.weights().has_next_token) {
    score.loss = learning_->side_losses.prediction_loss();
  }
  return score;
}

std::optional<Score> score_all(Engine& engine, std::span<const Example> examples,
                               const std::function<bool()>& should_stop) {
  std::vector<const Example*> rows;
  for (const Example& example : examples) rows.push_back(&example);
  std::optional<Score> score = engine.run(rows, 0, [&](double done) {
    show_status(fmt::format("evaluating: {:.0f}%", 100 * done));
    return should_stop && should_stop();
  });
  show_status("");
  return score;
}

}  // namespace proa
