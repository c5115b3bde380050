#include "recipe/objective_settings.h"

#include "core/error.h"

namespace proa {
namespace {

// Throws an InputError that starts with the place of `key`, or else with that of the stage.
void refuse_setting(bool is_wrong, const KeyPlaces& given, std::string_view key,
                    std::string_view fault) {
  if (!is_wrong) return;
  const auto place = given.find(given.contains(key) ? key : "stage");
  throw InputError("{}{} {}", place == given.end() ? "" : place->second + ": ", key, fault);
}

void resolve_reinforcement(Recipe& recipe, const KeyPlaces& given) {
  if (!given.contains("loss_type")) recipe.loss_type = LossKind::dapo;
  if (!given.contains("max_prompt_len")) recipe.max_prompt_len = INT32_MAX;
  if (!given.contains("epsilon")) recipe.epsilon = 0.2;
  if (!given.contains("epsilon_high")) recipe.epsilon_high = recipe.epsilon;
  refuse_setting(recipe.loss_type < LossKind::grpo, given, "loss_type",
                 "is a loss of DPO; choose grpo, dapo or dr_grpo");
  refuse_setting(recipe.reward_funcs.empty(), given, "reward_funcs",
                 "is not set; name a scorer such as number, a reward model or an HTTP address");
  const size_t weights = recipe.reward_weights.size();
  refuse_setting(weights > 0 && weights != recipe.reward_funcs.size(), given, "reward_weights",
                 fmt::format("has {} weight(s) for {} reward(s); give one for each", weights,
                             recipe.reward_funcs.size()));
  refuse_setting(global_batch_size(recipe) % recipe.num_generations != 0, given, "num_generations",
                 fmt::format("is {}, which does not divide a step's {} completions; change it or "
                             "per_device_train_batch_size",
                             recipe.num_generations, global_batch_size(recipe)));
}

void check_distillation(const Recipe& recipe, const KeyPlaces& given) {
  refuse_setting(recipe.teacher_model_name_or_path.empty(), given, "teacher_model_name_or_path",
                 "is not set; name the model to learn from");
  refuse_setting(recipe.beta > 1, given, "beta", "is from 0 for forward KL to 1 for reverse KL");
  refuse_setting(recipe.lmbda == 1 && recipe.sft_loss_ratio > 0, given, "sft_loss_ratio",
                 "weighs the labels' loss, but with lmbda=1 no step has labels; lower one");
  refuse_setting(
      recipe.lmbda > 0 && recipe.lmbda < 1 && recipe.train_on_prompt, given, "train_on_prompt",
      "makes all of a row its reply, which leaves lmbda no prompt to sample from; remove one");
}

// Generation and a second model's pass need each rank to hold the whole model.
void require_whole_models(const Recipe& recipe, const KeyPlaces& given) {
  const std::string_view remedy =
      "splits the model, but GRPO, KD and metrics take only data ranks, with sharding up to "
      "stage2; remove it";
  for (const auto& [key, size] :
       {std::pair("tensor_model_parallel_size", recipe.tensor_model_parallel_size),
        std::pair("pipeline_model_parallel_size", recipe.pipeline_model_parallel_size),
        std::pair("context_parallel_size", recipe.context_parallel_size),
        std::pair("expert_model_parallel_size", recipe.expert_model_parallel_size)})
    refuse_setting(size > 1, given, key, remedy);
  refuse_setting(recipe.parallel_auto, given, "parallel", remedy);
  if (recipe.nproc > 1 && recipe.sharding == Sharding::weights)
    throw InputError("sharding=stage3 {}", remedy);
}

}  // namespace

void resolve_objective(Recipe& recipe, const KeyPlaces& given) {
  const bool is_grpo = recipe.stage == Stage::grpo;
  const bool is_kd = recipe.stage == Stage::kd;
  if ((is_grpo || is_kd) && !given.contains("beta")) recipe.beta = 0;
  if (is_grpo) resolve_reinforcement(recipe, given);
  if (is_kd) check_distillation(recipe, given);
  if (recipe.predict_with_generate && recipe.metrics.empty()) recipe.metrics = {"bleu", "rouge_l"};
  if (is_grpo || is_kd || (recipe.do_train && generates(recipe)))
    require_whole_models(recipe, given);

  refuse_setting((is_grpo || is_kd) && recipe.temperature == 0, given, "temperature",
                 "divides the logits; set it above 0");
  refuse_setting(learns_from_samples(recipe) && recipe.packing, given, "packing",
                 "does not apply to prompts, whose replies are always packed; remove it");
  refuse_setting(recipe.beta == 0 && (recipe.stage == Stage::dpo || recipe.stage == Stage::kto),
                 given, "beta", "is 0, which leaves no gradient; set it above 0");
  refuse_setting(recipe.stage == Stage::rm && !recipe.metrics.empty(), given, "metrics",
                 "scores generated text, which a reward model has none of; remove it");
  refuse_setting(recipe.stage == Stage::kto && recipe.sft_loss_ratio > 0, given, "sft_loss_ratio",
                 "is not implemented for KTO; set it to 0");
  refuse_setting(!is_grpo && recipe.loss_type >= LossKind::grpo, given, "loss_type",
                 "is a loss of GRPO; set stage=GRPO");
  refuse_setting(!is_grpo && !recipe.reward_funcs.empty(), given, "reward_funcs",
                 "is for GRPO; set stage=GRPO, or use metrics to score evaluations");
  refuse_setting(!is_kd && !recipe.teacher_model_name_or_path.empty(), given,
                 "teacher_model_name_or_path", "is for distillation; set stage=KD");

  if (recipe.loss_type == LossKind::orpo && !given.contains("sft_loss_ratio"))
    recipe.sft_loss_ratio = 1;
  refuse_setting(recipe.label_smoothing > 0 && recipe.loss_type != LossKind::logistic &&
                     recipe.loss_type != LossKind::simpo,
                 given, "label_smoothing", "belongs to loss_type sigmoid or simpo; set it to 0");
}

}  // namespace proa
