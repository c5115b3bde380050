#include "train/engine.h"

#include "core/log.h"
#include "core/random.h"
#include "data/dataset.h"
#include "ops/ops.h"

namespace proa {

Engine::Engine(const Decoder& decoder, const Optimizer* optimizer, CompileOptions options,
               int64_t part_tokens, const AttentionPattern& rows)
    : decoder_(decoder),
      optimizer_(optimizer),
      options_(std::move(options)),
      part_tokens_(part_tokens),
      rows_(rows) {}

Engine::Sized& Engine::sized_for(int64_t tokens) {
  const int64_t length = padded_length(tokens);
  if (const auto found = programs_.find(length); found != programs_.end()) return found->second;
  Sized& sized = programs_.emplace(length, Sized{Batch(length)}).first->second;
  sized.run.emplace(
      [this, &sized, length] {
        const AttentionPattern rows{rows_.typical_row, std::min(rows_.reach, length)};
        const Tensor loss = sized.batch.loss(decoder_, optimizer_ != nullptr, rows);
        Updates updates =
            optimizer_ != nullptr ? optimizer_->accumulate(loss * token_weight_) : Updates();
        updates.push_back({losses_, scatter(losses_, slot_, reshape(loss, {1}))});
        return updates;
      },
      options_);
  return sized;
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
