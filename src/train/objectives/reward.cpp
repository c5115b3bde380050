// A reward model, trained on pairs by the Bradley-Terry loss. With a and b the chosen and the
// rejected reply's reward:
//
//   loss = the mean over pairs of -log sigmoid(a - b - margin) + coefficient (a + b)^2
#include <algorithm>

#include "engine/ops/ops.h"
#include "train/preferences.h"

namespace proa {
namespace {

class Reward final : public MeanLoss {
 public:
  Reward(const Recipe& recipe, int64_t most_pairs)
      : centering_(recipe.center_rewards_coefficient), rewards_({DType::f32, {most_pairs, 2}}) {}

  bool takes_forks() const override { return true; }

  void begin(Rows rows, Purpose purpose) override {
    MeanLoss::begin(rows, purpose);
    pairs_ = rows.size();
    std::ranges::fill(rewards_.data<float>(), 0);
  }

  Score end(const ProcessGroup& group) override {
    Score score = MeanLoss::end(group);
    const std::span<float> all = rewards_.data<float>().first(2 * pairs_);
    group.sum_over_data_ranks(all);
    double right = 0, margin = 0, total = 0;
    for (size_t i = 0; i < all.size(); i += 2) {
      right += all[i] > all[i + 1] ? 1 : 0;
      margin += all[i] - all[i + 1];
      total += all[i] + all[i + 1];
    }
    score.metrics = {{"accuracy", right / pairs_},
                     {"margin", margin / pairs_},
                     {"min_reward", std::ranges::min(all)},
                     {"mean_reward", total / all.size()},
                     {"max_reward", std::ranges::max(all)}};
    return score;
  }

 private:
  Tensor summed_loss(const ForwardPass& pass, Updates& sums) override {
    const auto by_reply = [&](const Tensor& outputs) {
      return sum_by_reply(reshape(outputs, {-1}) * pass.batch.row_presence(),
                          pass.tokens.pool(pass.batch.sequences()), rewards_.extent(0));
    };
    const Tensor rewards = by_reply(pass.logits());
    sums.push_back({rewards_, rewards_ + rewards});
    const Tensor a = side_of(rewards, 0);
    const Tensor b = side_of(rewards, 1);
    const Tensor margin = side_of(by_reply(pass.batch.row_targets()), 0);
    const Tensor is_here = side_of(by_reply(pass.batch.row_presence()), 0);
    return sum(is_here * (softplus(b - a + margin) + centering_ * (a + b) * (a + b)));
  }

  double centering_;
  Variable rewards_;  // [most pairs, 2]
  size_t pairs_ = 0;
};

}  // namespace

namespace objectives {
extern const ObjectiveKind reward{
    .rows_for = [](const Recipe& recipe, Task task) -> std::optional<RowKind> {
      if (recipe.stage != Stage::rm || task != Task::text_classification) return std::nullopt;
      return RowKind::reward_pairs;
    },
    .make = [](const Recipe& recipe, const Model&, int64_t most_rows)
        -> std::unique_ptr<Objective> { return std::make_unique<Reward>(recipe, most_rows); },
    .keeps_dropout = false,
    .scores_in_chunks = false};
}  // namespace objectives

}  // namespace proa
