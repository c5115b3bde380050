// Group relative policy optimization (Shao et al., 2024). With A a completion's advantage, r a
// token's probability over what it was when sampled, and d the reference's log-probability less the
// model's:
//
//   a token's loss = -min(r A, clip(r, 1 - epsilon, 1 + epsilon_high) A) + beta r (e^d - d - 1)
//
// loss_type says what divides their sum: see weight_of().
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/random.h"
#include "engine/ops/ops.h"
#include "train/frozen_model.h"
#include "train/rollout.h"

namespace proa {
namespace {

constexpr int64_t kRolloutFormatVersion = 1;

class PolicyGradient final : public Objective {
 public:
  PolicyGradient(const Recipe& recipe, const Model& model, int64_t most_rows)
      : recipe_(recipe),
        first_position_(model.network.spec().first_position()),
        advantages_({DType::f32, {most_rows}}),
        weights_(advantages_.type()),
        offsets_({DType::i32, {most_rows}}) {
    if (recipe.beta > 0) {
      reference_.emplace(model.source,
                         recipe.continue_training ? weights_beside(model, recipe) : Weights::random,
                         model);
    }
    if (recipe.num_iterations == 1) return;
    log_probs_ = Variable({DType::f32, {most_rows * recipe.max_completion_length}});
    old_log_probs_ = Variable(log_probs_.type());
  }

  bool shares_prompts() const override { return true; }
  const FrozenModel* frozen_model() const override { return reference_ ? &*reference_ : nullptr; }
  void prefetch() const override { totals_.node().values[0]->prefetch(); }

  void attach(const RunContext& context) override {
    generator_ = context.generator;
    rewards_.emplace(recipe_, context);
    if (reference_) reference_->initialize(recipe_.seed);
  }

  // An evaluation samples one completion for each prompt, and needs only their rewards.
  std::vector<Example> examples_for(int64_t step, std::vector<Example> drawn) override {
    const uint64_t key = random_bits(named_key(recipe_.seed, "completions"), step);
    if (step == 0) {
      evaluation_ = roll_out(recipe_, *generator_, *rewards_, drawn, 1, key);
      return {};
    }
    is_fresh_ = (step - 1) % recipe_.num_iterations == 0;
    if (is_fresh_)
      rollout_ = roll_out(recipe_, *generator_, *rewards_, drawn, recipe_.num_generations, key);
    std::vector<Example> examples;
    examples.reserve(rollout_.completions.size());
    for (const Sampled& each : rollout_.completions)
      examples.push_back(with_reply(drawn.at(each.prompt), each.ids));
    return examples;
  }

  void begin(Rows rows, Purpose purpose) override {
    purpose_ = purpose;
    if (purpose != Purpose::learn) return;
    int64_t tokens = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Sampled& each = rollout_.completions[i];
      advantages_.data<float>()[i] = static_cast<float>(each.advantage);
      weights_.data<float>()[i] = static_cast<float>(weight_of(each));
      offsets_.data<int32_t>()[i] =
          static_cast<int32_t>(tokens - (prompt_length(*rows[i]) - 1) - first_position_);
      tokens += std::ssize(each.ids);
    }
    used_tokens_ = tokens;
    fresh_.data<float>()[0] = is_fresh_ ? 1 : 0;
    std::ranges::fill(totals_.data<float>(), 0);
    if (log_probs_) std::ranges::fill(log_probs_.data<float>(), 0);
  }

  Tensor trace(const ForwardPass& pass, Updates& sums) override {
    const Tensor is_labelled = less(-1, pass.batch.targets());
    const Tensor rows = where(is_labelled, floor_divide(pass.batch.sequences(), 2), 0);
    const Tensor log_probs = tempered_log_probs(pass);
    Tensor old = stop_gradient(log_probs);
    if (log_probs_) {
      const Tensor places = where(is_labelled, gather(offsets_, rows) + pass.tokens.positions, 0);
      sums.push_back({log_probs_, log_probs_ + scatter_add(old, places, log_probs_.extent(0))});
      old = where(logical_and(is_labelled, equal(fresh_, 0)), gather(old_log_probs_, places), old);
    }

    // With one iteration the ratio is 1, and this form has its gradient. The loss is then linear in
    // the log-probabilities, so the head's logits need to be made only once.
    const Tensor ratio = log_probs_ ? exp(log_probs - old) : 1 + (log_probs - old);
    const Tensor advantages = gather(advantages_, rows);
    const Tensor bound = where(less(advantages, 0), 1 - recipe_.epsilon, 1 + recipe_.epsilon_high);
    const Tensor is_clipped =
        less(bound * advantages, log_probs_ ? ratio * advantages : advantages);
    Tensor losses = -where(is_clipped, bound, ratio) * advantages;
    Tensor kl = zeros(losses.type());
    if (reference_) {
      const Tensor gap =
          reference_->with_pass(pass, std::bind_front(&PolicyGradient::tempered_log_probs, this)) -
          log_probs;
      kl = recipe_.use_bias_correction_kl ? (expm1(gap) - gap) * ratio : expm1(gap) - gap;
      losses = losses + kl * recipe_.beta;
    }
    const auto total = [&](const Tensor& x) { return reshape(sum(where(is_labelled, x, 0)), {1}); };
    const Tensor loss = total(losses * gather(weights_, rows));
    sums.push_back(
        {totals_, totals_ + concat({loss, total(kl), total(cast(is_clipped, DType::f32))}, 0)});
    return reshape(loss, {});
  }

  Score end(const ProcessGroup& group) override {
    if (purpose_ != Purpose::learn) {
      return {.loss = -evaluation_.report.metrics[0].second,
              .metrics = evaluation_.report.metrics,
              .trained_tokens = evaluation_.tokens};
    }
    if (log_probs_ && is_fresh_) {
      const std::span<float> found = log_probs_.data<float>().first(used_tokens_);
      group.sum_over_data_ranks(found);
      std::ranges::copy(found, old_log_probs_.data<float>().begin());
    }
    const std::span<float> totals = totals_.data<float>();
    group.sum_over_data_ranks(totals);
    Score score = rollout_.report;
    if (!is_fresh_) score.samples = nullptr;
    score.loss = totals[0];
    const auto tokens = static_cast<double>(std::max<int64_t>(rollout_.tokens, 1));
    if (reference_) score.metrics.emplace_back("kl", totals[1] / tokens);
    score.metrics.emplace_back("clip_ratio/region_mean", totals[2] / tokens);
    return score;
  }

  // Between two steps on one batch, the batch itself must be saved: the weights that sampled it are
  // gone.
  void save(int64_t step, const fs::path& checkpoint) const override {
    if (step % recipe_.num_iterations == 0) return;
    Json record{{"format_version", kRolloutFormatVersion}};
    record.update(to_record(rollout_));
    const std::span old = old_log_probs_.data<const float>().first(used_tokens_);
    record["log_probs"] = std::vector(old.begin(), old.end());
    write_file(checkpoint / kObjectiveFile, to_json_line(record) + "\n");
  }

  void restore(int64_t step, const fs::path& checkpoint) override {
    if (step % recipe_.num_iterations == 0) return;
    const Json record = read_json_object(checkpoint / kObjectiveFile);
    const auto old = record.value("log_probs", std::vector<float>());
    if (record.value("format_version", 0) != kRolloutFormatVersion ||
        std::ssize(old) > old_log_probs_.extent(0))
      throw InputError("{}: this version cannot read it", (checkpoint / kObjectiveFile).string());
    rollout_ = rollout_in(record);
    used_tokens_ = std::ssize(old);
    std::ranges::copy(old, old_log_probs_.data<float>().begin());
  }

 private:
  // The policy is the one that was sampled from, so the temperature divides its logits.
  Tensor tempered_log_probs(const ForwardPass& pass) const {
    ForwardPass tempered = pass;
    tempered.states = pass.states / recipe_.temperature;
    return tempered.log_probs();
  }

  // What multiplies the loss of each of a completion's tokens.
  double weight_of(const Sampled& completion) const {
    switch (recipe_.loss_type) {
      case LossKind::grpo: return 1.0 / (rollout_.count * std::ssize(completion.ids));
      case LossKind::dr_grpo: return 1.0 / (rollout_.count * recipe_.max_completion_length);
      default: return 1.0 / rollout_.tokens;
    }
  }

  const Recipe& recipe_;
  int64_t first_position_;
  std::optional<FrozenModel> reference_;
  std::optional<Rewards> rewards_;
  Generator* generator_ = nullptr;
  Rollout rollout_, evaluation_;
  Purpose purpose_ = Purpose::learn;
  bool is_fresh_ = true;  // The weights are those that sampled the batch.
  int64_t used_tokens_ = 0;

  Variable advantages_, weights_;  // By row.
  Variable offsets_;               // By row: what turns a position into a place in the next two.
  Variable log_probs_, old_log_probs_;  // By token of the completions, with several iterations.
  Variable fresh_{{DType::f32, {1}}};
  Variable totals_{{DType::f32, {3}}};  // The loss, the KL terms, and the tokens that are clipped.
};

}  // namespace

namespace objectives {
extern const ObjectiveKind grpo{
    .rows_for = [](const Recipe& recipe, Task task) -> std::optional<RowKind> {
      if (recipe.stage != Stage::grpo || task != Task::text_generation) return std::nullopt;
      return RowKind::prompts;
    },
    .make = [](const Recipe& recipe, const Model& model,
               int64_t most_rows) -> std::unique_ptr<Objective> {
      return std::make_unique<PolicyGradient>(recipe, model, most_rows);
    },
    .reuse =
        [](const Recipe& recipe) {
          return ObjectiveKind::Reuse{recipe.num_generations, recipe.num_iterations};
        },
    .keeps_dropout = false,
    .scores_in_chunks = false};
}  // namespace objectives

}  // namespace proa
