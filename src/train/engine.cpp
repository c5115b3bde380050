#include "train/engine.h"

#include "core/log.h"
#include "core/random.h"
#include "core/strings.h"
#include "data/dataset.h"
#include "ops/elementwise.h"

namespace proa {

CompileOptions compile_options(const Recipe& recipe) {
  return {.disabled_passes = split_list(recipe.disable_passes), .allow_bf16 = recipe.bf16};
}

OptimizerSettings optimizer_settings(const Recipe& recipe) {
  OptimizerSettings settings{.weight_decay = recipe.weight_decay,
                             .max_grad_norm = recipe.max_grad_norm};
  if (recipe.optim == OptimizerKind::adamw) {
    settings.adam = {recipe.adam_beta1, recipe.adam_beta2, recipe.adam_epsilon};
  }
  return settings;
}

Engine::Engine(const Decoder& decoder, const Optimizer* optimizer, CompileOptions options,
               int64_t part_tokens, int64_t row_length)
    : decoder_(decoder),
      optimizer_(optimizer),
      options_(std::move(options)),
      part_tokens_(part_tokens),
      row_length_(row_length) {}

Engine::Sized& Engine::sized_for(int64_t tokens) {
  const int64_t length = padded_length(tokens);
  if (const auto found = programs_.find(length); found != programs_.end()) return found->second;
  Sized& sized = programs_.emplace(length, Sized{Batch(length)}).first->second;
  sized.run.emplace(
      [this, &sized] {
        const Tensor loss = sized.batch.loss(decoder_, optimizer_ != nullptr, row_length_);
        Updates updates =
            optimizer_ != nullptr ? optimizer_->accumulate(loss * token_weight_) : Updates();
        updates.push_back({part_loss_, loss});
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
    (*sized.run)();
    score.loss += part_loss_.data<float>()[0];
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
