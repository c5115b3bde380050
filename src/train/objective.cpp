#include "train/objective.h"

#include "engine/ops/ops.h"

namespace proa {

namespace objectives {
#define PROA_OBJECTIVE(FOLDER, TEXT, NAME) extern const ObjectiveKind NAME;
#include "objectives.inc"
#undef PROA_OBJECTIVE
}  // namespace objectives

Tensor ForwardPass::log_probs() const {
  return network.log_probs(states, batch.targets(), most_labelled, tokens.noise);
}

void MeanLoss::begin(Rows rows, Purpose /*purpose*/) {
  used_ = 0;
  total_ = 0;
  labels_ = 0;
  for (const Example* row : rows) labels_ += trained_tokens(*row);
  label_weight_.data<float>()[0] = static_cast<float>(1.0 / labels_);
}

void MeanLoss::begin_micro_batch() {
  if (used_ == kSlots) collect();
  slot_.data<int32_t>()[0] = used_++;
}

Tensor MeanLoss::trace(const ForwardPass& pass, Updates& sums) {
  const Tensor loss = summed_loss(pass, sums);
  sums.push_back({losses_, scatter(losses_, slot_, reshape(loss, {1}))});
  return loss * label_weight_;
}

Score MeanLoss::end(const ProcessGroup& group) {
  collect();
  group.sum_over_data_ranks({&total_, 1});
  return {total_ / labels_};
}

void MeanLoss::collect() {
  for (const float loss : losses_.data<const float>().first(used_)) total_ += loss;
  used_ = 0;
}

const ObjectiveKind& objective_for(const Recipe& recipe, Task task) {
#define PROA_OBJECTIVE(FOLDER, TEXT, NAME) \
  if (objectives::NAME.rows_for(recipe, task)) return objectives::NAME;
#include "objectives.inc"
#undef PROA_OBJECTIVE
  throw InputError("this stage does not train a model for {}; set stage=SFT", name_of(task));
}

std::unique_ptr<Objective> make_objective(const Recipe& recipe, const Model& model,
                                          int64_t most_rows) {
  return objective_for(recipe, model.network.spec().head.task).make(recipe, model, most_rows);
}

bool applies_dropout(const Recipe& recipe, Task task) {
  return !recipe.disable_dropout.value_or(!objective_for(recipe, task).keeps_dropout);
}

}  // namespace proa
