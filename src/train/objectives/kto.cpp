// Kahneman-Tversky optimization (Ethayarajh et al., 2024), on replies that are each marked as good
// or bad. With r a reply's log-probability less the reference model's:
//
//   loss = the mean over rows of   desirable_weight (1 - sigmoid(beta (r - KL)))   if it is good
//                                undesirable_weight (1 - sigmoid(beta (KL - r)))   if it is bad
//
// KL is the batch's mean r for mismatched rows, each a prompt with another row's reply, or 0 if
// that is more. It has no gradient.
#include <algorithm>
#include <unordered_map>

#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "train/preferences.h"

namespace proa {
namespace {

// The reference and an evaluation take a row and its mismatch as a pair, with one pass over their
// prompt. A step first scores the mismatches alone, and then learns from the rows alone.
class Kto final : public Objective {
 public:
  Kto(const Recipe& recipe, const Model& model, int64_t most_rows)
      : recipe_(recipe),
        spec_(model.network.spec()),
        companion_(reference_of(model)),
        log_probs_({DType::f32, {most_rows, 2}}),
        baselines_({DType::f32, {most_rows}}),
        slopes_(baselines_.type()),
        weights_(baselines_.type()) {
    if (!is_trained(model) || global_batch_size(recipe) > 1 || recipe.packing) return;
    throw InputError(
        "stage KTO mismatches the rows of a step, which has only one; raise "
        "per_device_train_batch_size or gradient_accumulation_steps");
  }

  bool takes_forks() const override { return true; }
  std::optional<Companion> companion() const override { return companion_; }
  bool scores_first() const override { return true; }
  int64_t most_growth() const override { return 2; }
  void prefetch() const override { log_probs_.node().values[0]->prefetch(); }

  void begin(Rows rows, Purpose purpose) override {
    rows_ = rows;
    purpose_ = purpose;
    std::ranges::fill(log_probs_.data<float>(), 0);
    if (purpose == Purpose::learn) set_terms();
  }

  Rows rows_to_run(Rows rows) override {
    if (purpose_ == Purpose::learn) return rows;
    made_.clear();
    for (size_t i = 0; i < rows.size(); ++i) {
      const Example& row = *rows[i];
      Example other = mismatch(
          row, purpose_ == Purpose::companion ? reply_before(i) : known_.at(row.identity).reply);
      made_.push_back(
          purpose_ == Purpose::prepare
              ? std::move(other)
              : pair_of(row, other,
                        allows_forks(spec_, std::max(std::ssize(row.ids), std::ssize(other.ids)))));
    }
    return pointers_ = pointers_to(made_);
  }

  Tensor trace(const ForwardPass& pass, Updates& sums) override {
    const auto by_reply = [&](const Tensor& by_token) {
      return sum_by_reply(by_token, pass.batch.sequences(), log_probs_.extent(0));
    };
    const Tensor replies = by_reply(pass.log_probs());
    sums.push_back({log_probs_, log_probs_ + replies});
    const Tensor labels = side_of(by_reply(cast(less(-1, pass.batch.targets()), DType::f32)), 0);
    return sum(where(less(0, labels), shares(replies), 0));
  }

  Score end(const ProcessGroup& group) override {
    group.sum_over_data_ranks(log_probs_.data<float>().first(2 * rows_.size()));
    const auto found = log_probs_.data<const std::array<float, 2>>();
    if (purpose_ == Purpose::companion) {
      for (size_t i = 0; i < rows_.size(); ++i)
        known_[rows_[i]->identity] = {found[i][0], found[i][1], reply_before(i)};
      return {};
    }
    if (purpose_ != Purpose::learn) {
      const size_t side = purpose_ == Purpose::prepare ? 0 : 1;
      double total = 0;
      for (size_t i = 0; i < rows_.size(); ++i)
        total += found[i][side] - known_.at(rows_[i]->identity).mismatched;
      divergence_ = std::max(total / rows_.size(), 0.0);
      if (purpose_ == Purpose::prepare) return {};
      set_terms();
    }
    return {item(sum(slice(shares(log_probs_), 0, 0, std::ssize(rows_)))), metrics(found)};
  }

 private:
  // What the reference made of a row, and of its prompt with another `reply`. A row keeps the
  // reply that it first met, so that the reference is not needed again.
  struct Known {
    float own = 0;
    float mismatched = 0;
    Example reply;
  };

  static bool is_good(const Example& row) { return row.row_targets[0] > 0; }

  // As in TRL, the first row takes the last one's.
  Example reply_before(size_t index) const {
    const Example& other = *rows_[(index + rows_.size() - 1) % rows_.size()];
    Example reply;
    append(reply, other, prompt_length(other), std::ssize(other.ids));
    return reply;
  }

  Example mismatch(const Example& row, const Example& reply) const {
    const int64_t longest =
        std::min(recipe_.max_seq_len, spec_.longest_row > 0 ? spec_.longest_row : INT64_MAX);
    const int64_t room = std::max(longest, std::ssize(row.ids)) - prompt_length(row);
    Example both;
    append(both, row, 0, prompt_length(row));
    append(both, reply, 0, std::min(room, std::ssize(reply.ids)));
    return both;
  }

  void set_terms() const {
    for (size_t i = 0; i < rows_.size(); ++i) {
      const bool good = is_good(*rows_[i]);
      baselines_.data<float>()[i] =
          static_cast<float>(known_.at(rows_[i]->identity).own + divergence_);
      slopes_.data<float>()[i] = static_cast<float>(good ? recipe_.beta : -recipe_.beta);
      weights_.data<float>()[i] = static_cast<float>(
          (good ? recipe_.desirable_weight : recipe_.undesirable_weight) / rows_.size());
    }
  }

  // [rows]: what each adds to the batch's loss.
  Tensor shares(const Tensor& log_probs) const {
    return weights_ * sigmoid(slopes_ * (baselines_ - side_of(log_probs, 0)));
  }

  // A batch has a mean reward only for the kinds of reply that it holds.
  Metrics metrics(std::span<const std::array<float, 2>> found) const {
    std::array<double, 2> sums{}, counts{};
    for (size_t i = 0; i < rows_.size(); ++i) {
      const size_t kind = is_good(*rows_[i]) ? 0 : 1;
      sums[kind] += recipe_.beta * (found[i][0] - known_.at(rows_[i]->identity).own);
      ++counts[kind];
    }
    Metrics all{{"kl", divergence_}};
    if (counts[0] > 0) all.emplace_back("rewards/chosen", sums[0] / counts[0]);
    if (counts[1] > 0) all.emplace_back("rewards/rejected", sums[1] / counts[1]);
    if (all.size() == 3) all.emplace_back("rewards/margins", all[1].second - all[2].second);
    return all;
  }

  const Recipe& recipe_;
  const ModelSpec& spec_;
  Companion companion_;
  Rows rows_;
  Purpose purpose_ = Purpose::learn;
  std::vector<Example> made_;
  std::vector<const Example*> pointers_;
  std::unordered_map<int64_t, Known> known_;  // By Example::identity.
  double divergence_ = 0;
  Variable log_probs_;                     // [most rows, 2]
  Variable baselines_, slopes_, weights_;  // [most rows]
};

}  // namespace

namespace objectives {
extern const ObjectiveKind kto{
    .rows_for = [](const Recipe& recipe, Task task) -> std::optional<RowKind> {
      if (recipe.stage != Stage::kto || task != Task::text_generation) return std::nullopt;
      return RowKind::unpaired;
    },
    .make = [](const Recipe& recipe, const Model& model, int64_t most_rows)
        -> std::unique_ptr<Objective> { return std::make_unique<Kto>(recipe, model, most_rows); },
    .keeps_dropout = false,
    .scores_in_chunks = false};
}  // namespace objectives

}  // namespace proa
