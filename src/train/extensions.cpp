#include "train/extensions.h"

namespace proa {
namespace {

class CustomLoss final : public MeanLoss {
 public:
  explicit CustomLoss(std::function<Tensor(const ForwardPass&)> loss) : loss_(std::move(loss)) {}

 private:
  Tensor summed_loss(const ForwardPass& pass, Updates& /*sums*/) override { return loss_(pass); }

  std::function<Tensor(const ForwardPass&)> loss_;
};

}  // namespace

std::unique_ptr<Objective> make_objective(const Recipe& recipe, const Model& model,
                                          int64_t most_rows, const Extensions& extensions) {
  if (!extensions.loss) return make_objective(recipe, model, most_rows);
  if (recipe.stage != Stage::sft && recipe.stage != Stage::pt)
    throw InputError("a custom loss takes the rows of stage SFT or PT; set one of those");
  return std::make_unique<CustomLoss>(extensions.loss);
}

}  // namespace proa
