#include "train/extensions.h"

namespace proa {
namespace {

// A user's loss. In an evaluation the stage's own objective may run beside it, for its metrics.
class CustomLoss final : public MeanLoss {
 public:
  CustomLoss(std::function<Tensor(const ForwardPass&)> loss, std::unique_ptr<Objective> own)
      : loss_(std::move(loss)), own_(std::move(own)) {}

  void begin(Rows rows, Purpose purpose) override {
    MeanLoss::begin(rows, purpose);
    measures_ = own_ && purpose == Purpose::score;
    if (measures_) own_->begin(rows, purpose);
  }

  void begin_micro_batch() override {
    MeanLoss::begin_micro_batch();
    if (measures_) own_->begin_micro_batch();
  }

  void end_micro_batch(const Batch& batch, std::span<const int64_t> rows) override {
    if (measures_) own_->end_micro_batch(batch, rows);
  }

  Score end(const ProcessGroup& group) override {
    Score score = measures_ ? own_->end(group) : Score();
    score.loss = MeanLoss::end(group).loss;
    return score;
  }

 private:
  Tensor summed_loss(const ForwardPass& pass, Updates& sums) override {
    if (own_ && !pass.is_training) own_->trace(pass, sums);
    return loss_(pass);
  }

  std::function<Tensor(const ForwardPass&)> loss_;
  std::unique_ptr<Objective> own_;
  bool measures_ = false;
};

}  // namespace

std::unique_ptr<Objective> make_objective(const Recipe& recipe, const Model& model,
                                          int64_t most_rows, const Extensions& extensions) {
  if (!extensions.loss) return make_objective(recipe, model, most_rows);
  if (recipe.stage != Stage::sft && recipe.stage != Stage::pt)
    throw InputError("a custom loss takes the rows of stage SFT or PT; set one of those");
  const bool has_metrics = objective_for(recipe, model.network.spec().head.task).has_row_reports;
  return std::make_unique<CustomLoss>(
      extensions.loss, has_metrics ? make_objective(recipe, model, most_rows) : nullptr);
}

}  // namespace proa
