#include "train/learner.h"

#include <cmath>

namespace proa {
namespace {

CompileOptions recomputing(CompileOptions options, const Recompute& recompute) {
  options.recompute = recompute;
  return options;
}

}  // namespace

Learner::Learner(const Decoder& decoder, Objective& objective, const Optimizer& optimizer,
                 const CompileOptions& options, const Strategy& strategy,
                 const AttentionPattern& rows, const LossWeights& weights)
    : optimizer_(optimizer),
      side_losses_(decoder, weights),
      engine_(decoder, objective, Learning{optimizer, side_losses_, strategy.expert_chunks},
              recomputing(options, strategy.recompute), strategy.part_tokens, rows),
      measure_([this] { return optimizer_.measure(); }, options),
      update_([this] { return optimizer_.step(); }, options),
      discard_([this] { return optimizer_.discard(); }, options) {}

Learner::Outcome Learner::step(Rows rows, uint64_t noise_key, int64_t number,
                               double learning_rate) {
  const std::optional<LossScale>& scale = optimizer_.loss_scale();
  while (true) {
    const Score score = *engine_.run(rows, noise_key);
    measure_();
    Outcome outcome{score, optimizer_.gradient_norm()};
    if (std::isfinite(score.loss) && std::isfinite(outcome.gradient_norm)) {
      optimizer_.prepare(number, learning_rate);
      update_();
      side_losses_.balance_routers();
      if (scale) scale->count_good_step();
      return outcome;
    }
    discard_();
    if (!std::isfinite(score.loss) || !scale || !scale->lower()) return outcome;
  }
}

}  // namespace proa
