// Direct preference optimization (Rafailov et al., 2023) and its variants. With a and b the chosen
// and the rejected reply's log-probability, each less the reference model's:
//
//   loss = the mean over pairs of -log sigmoid(beta (a - b))
//
// docs/preferences.md has the other formulas.
#include <algorithm>
#include <unordered_map>

#include "engine/autodiff/grad.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "train/preferences.h"

namespace proa {
namespace {

// The scores of both replies of each pair. Each tensor is [pairs, 2], with the chosen reply first.
struct Replies {
  Tensor log_probs;  // Summed over a reply's tokens.
  Tensor reference;  // The same from the reference model, or zeros.
  Tensor lengths;
};

using enum LossKind;

bool is_odds_ratio(const Recipe& recipe) {
  return recipe.loss_type == odds_ratio || recipe.loss_type == orpo;
}

Tensor log_ratios(const Recipe& recipe, const Replies& replies) {
  const bool is_mean =
      recipe.loss_type == ipo || recipe.loss_type == simpo || is_odds_ratio(recipe);
  const Tensor sums = replies.log_probs - replies.reference;
  return is_mean ? sums / replies.lengths : sums;
}

Tensor square(const Tensor& x) {
  return x * x;
}

// Returns max(x, 0). Its gradient is 0 at 0, where every log-ratio starts.
Tensor positive_part(const Tensor& x) {
  return activate(Activation::relu, x);
}

// A mean log-probability is below 0, but for rounding.
Tensor log_odds(const Tensor& log_p) {
  return log_p - log(maximum(1 - exp(log_p), 1e-7));
}

bool needs_reference(const Recipe& recipe) {
  return !recipe.reference_free && recipe.loss_type != simpo && !is_odds_ratio(recipe);
}

// Whether a pair's loss depends on the batch's other pairs.
bool couples_pairs(const Recipe& recipe) {
  return recipe.loss_type == kto_pair;
}

// [pairs, 2]: beta times each reply's log-ratio.
Tensor rewards(const Recipe& recipe, const Replies& replies) {
  return log_ratios(recipe, replies) * recipe.beta;
}

// [pairs], by the recipe's loss_type. softplus(-x) is -log sigmoid(x).
Tensor preference_losses(const Recipe& recipe, const Replies& replies) {
  const Tensors sides = split(log_ratios(recipe, replies), 1, {1, 1});
  const Tensor a = reshape(sides[0], {-1});
  const Tensor b = reshape(sides[1], {-1});
  const double beta = recipe.beta;
  const auto smoothed = [&](const Tensor& margin) {
    return softplus(-margin) * (1 - recipe.label_smoothing) +
           softplus(margin) * recipe.label_smoothing;
  };
  switch (recipe.loss_type) {
    case logistic: return smoothed(beta * (a - b));
    case simpo: return smoothed(beta * (a - b) - recipe.simpo_gamma);
    case hinge: return positive_part(1 - beta * (a - b));
    case ipo: return square(a - b - 0.5 / beta);
    case dpop: return softplus(-beta * (a - b - recipe.dpop_lambda * positive_part(-a)));
    case sppo_hard: return square(a - 0.5 / beta) + square(b + 0.5 / beta);
    case nca_pair: return softplus(-beta * a) + (softplus(beta * a) + softplus(beta * b)) / 2;
    case kto_pair:
      return (sigmoid(beta * (positive_part(mean(b, {0})) - a)) +
              sigmoid(beta * (b - positive_part(mean(a, {0}))))) /
             2;
    default: return softplus(log_odds(b) - log_odds(a));
  }
}

// The reference is not kept as a second model, but as two numbers for each pair.
//
// A loss that couples the pairs cannot be split among micro-batches. Its batch is first scored,
// which gives the gradient for each reply, and the micro-batches then pass those back.
class Preference final : public Objective {
 public:
  Preference(const Recipe& recipe, const Model& model, int64_t most_pairs)
      : recipe_(recipe),
        log_probs_({DType::f32, {most_pairs, 2}}),
        reference_(log_probs_.type()),
        lengths_(log_probs_.type()),
        gradients_(log_probs_.type()) {
    std::ranges::fill(lengths_.data<float>(), 1);
    if (needs_reference(recipe)) companion_ = reference_of(model);
    const bool has_noise =
        model.network.has_dropout() || recipe.neftune || (model.lora && model.lora->dropout > 0);
    if (is_trained(model) && has_noise && couples_pairs(recipe)) {
      throw InputError(
          "loss_type kto_pair scores each step twice, and so cannot have noise; train without "
          "lora_dropout, neftune and the model's dropout, or choose another loss");
    }
  }

  bool takes_forks() const override { return true; }
  std::optional<Companion> companion() const override { return companion_; }
  bool scores_first() const override { return couples_pairs(recipe_); }
  void prefetch() const override { log_probs_.node().values[0]->prefetch(); }

  void begin(Rows rows, Purpose purpose) override {
    rows_ = rows;
    purpose_ = purpose;
    const bool has_reference = companion_ && purpose != Purpose::companion;
    int64_t chosen_tokens = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::array<Example, 2> sides = rows_of(*rows[i]);
      chosen_tokens += trained_tokens(sides[0]);
      for (size_t side = 0; side < 2; ++side) {
        lengths_.data<float>()[2 * i + side] = static_cast<float>(trained_tokens(sides[side]));
        reference_.data<float>()[2 * i + side] =
            has_reference ? known_.at(rows[i]->identity)[side] : 0;
      }
    }
    weights_.data<float>()[0] = static_cast<float>(recipe_.pref_loss_ratio / rows.size());
    weights_.data<float>()[1] = static_cast<float>(recipe_.sft_loss_ratio / chosen_tokens);
    std::ranges::fill(log_probs_.data<float>(), 0);
  }

  Tensor trace(const ForwardPass& pass, Updates& sums) override {
    const auto by_reply = [&](const Tensor& by_token) {
      return sum_by_reply(by_token, pass.batch.sequences(), log_probs_.extent(0));
    };
    const Tensor replies = by_reply(pass.log_probs());
    sums.push_back({log_probs_, log_probs_ + replies});
    if (couples_pairs(recipe_)) return sum(replies * gradients_);
    const Tensor is_here = less(0, by_reply(cast(less(-1, pass.batch.targets()), DType::f32)));
    return sum(where(side_of(is_here, 0),
                     shares({where(is_here, replies, -1), reference_, lengths_}, weights_), 0));
  }

  Score end(const ProcessGroup& group) override {
    group.sum_over_data_ranks(log_probs_.data<float>().first(2 * rows_.size()));
    if (purpose_ == Purpose::companion) {
      const auto found = log_probs_.data<const std::array<float, 2>>();
      for (size_t i = 0; i < rows_.size(); ++i) known_[rows_[i]->identity] = found[i];
      return {};
    }
    const auto used = [&](const Tensor& x) {
      return cast(slice(x, 0, 0, std::ssize(rows_)), DType::f64);
    };
    const Replies replies{used(log_probs_), used(reference_), used(lengths_)};
    const Tensor loss = sum(shares(replies, cast(weights_, DType::f64)));
    if (couples_pairs(recipe_)) {
      std::ranges::copy(to_vector<float>(grad(loss, {replies.log_probs})[0]),
                        gradients_.data<float>().begin());
    }
    const Tensor both = rewards(recipe_, replies);
    const Tensor chosen = side_of(both, 0);
    const Tensor rejected = side_of(both, 1);
    const auto average = [](const Tensor& x) { return item(mean(cast(x, DType::f64), {0})); };
    return {item(loss),
            {{"rewards/chosen", average(chosen)},
             {"rewards/rejected", average(rejected)},
             {"rewards/margins", average(chosen - rejected)},
             {"rewards/accuracies", average(less(rejected, chosen))}}};
  }

 private:
  // [pairs]: what each adds to the batch's loss.
  Tensor shares(const Replies& replies, const Tensor& weights) const {
    return preference_losses(recipe_, replies) * slice(weights, 0, 0, 1) -
           side_of(replies.log_probs, 0) * slice(weights, 0, 1, 2);
  }

  const Recipe& recipe_;
  std::optional<Companion> companion_;
  Rows rows_;
  Purpose purpose_ = Purpose::learn;
  std::unordered_map<int64_t, std::array<float, 2>> known_;  // The reference, by Example::identity.
  Variable log_probs_, reference_, lengths_, gradients_;     // [most pairs, 2]
  Variable weights_{{DType::f32, {2}}};  // Of a pair, and of a chosen reply's token.
};

}  // namespace

namespace objectives {
extern const ObjectiveKind dpo{
    .rows_for = [](const Recipe& recipe, Task task) -> std::optional<RowKind> {
      if (recipe.stage != Stage::dpo || task != Task::text_generation) return std::nullopt;
      return RowKind::pairs;
    },
    .make = [](const Recipe& recipe, const Model& model,
               int64_t most_rows) -> std::unique_ptr<Objective> {
      return std::make_unique<Preference>(recipe, model, most_rows);
    },
    .keeps_dropout = false,
    .scores_in_chunks = false};
}  // namespace objectives

}  // namespace proa
