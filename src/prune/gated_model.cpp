#include "prune/gated_model.h"

#include <algorithm>
#include <cmath>

#include "engine/autodiff/grad.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

// Opens these gates in each row of a variable, and closes the others.
void open_only(const Shape& open, const Variable& gates) {
  const std::span<float> all = gates.data<float>().first(gates.type().elements());
  std::ranges::fill(all, 0);
  for (int64_t row = 0; row < std::ssize(all); row += gates.extent(-1)) {
    for (const int64_t index : open) all[row + index] = 1;
  }
}

}  // namespace

// Gives the objective the states of the gated network. Each row has gates of its own, all alike, so
// that their gradient is the row's own.
class GatedModel::Pass final : public Objective {
 public:
  Pass(const GatedModel& model, const KeptParts& kept, bool differentiates)
      : objective_(model.objective_), blocks_({DType::f32, {std::ssize(model.network_.blocks())}}) {
    runner_ = model.make_runner_(*this);
    for (const auto& [units, open] : kept.units) {
      const TensorType type{DType::f32, {kRowsAtOnce, units->count}};
      gates_[units] = Variable(type);
      if (differentiates) gradients[units] = Variable(type);
    }
  }

  bool suits(const KeptParts& kept, bool differentiates) const {
    const auto units_of = [](const auto& entry) { return entry.first; };
    return gradients.empty() != differentiates &&
           std::ranges::equal(gates_, kept.units, {}, units_of, units_of);
  }

  // Calls `visit` with the score of each few rows, while `gradients` are theirs.
  void run(const KeptParts& kept, Rows rows, const std::function<void(const Score&)>& visit) {
    open_only(kept.layers, blocks_);
    for (const auto& [units, open] : kept.units) open_only(open, gates_.at(units));
    for (int64_t first = 0; first < std::ssize(rows); first += kRowsAtOnce) {
      const Score score =
          *runner_->run(rows.subspan(first, std::min(kRowsAtOnce, std::ssize(rows) - first)), 0);
      if (!std::isfinite(score.loss))
        throw Error("the loss is not finite ({}); check the model's weights", score.loss);
      visit(score);
    }
  }

  Tensor trace(const ForwardPass& pass, Updates& sums) override {
    const Tensor rows = quotient(pass.batch.sequences(), 2);
    const Gates gates{blocks_, [&](const Units& units) {
                        const auto found = gates_.find(&units);
                        return found == gates_.end() ? Tensor() : gather(found->second, rows);
                      }};
    Tokens tokens = pass.tokens;
    tokens.gates = &gates;
    ForwardPass gated = pass;
    gated.states = pass.network(tokens);
    const Tensor loss = objective_.trace(gated, sums);
    if (gradients.empty()) return loss;
    Tensors inputs;
    for (const auto& [units, each] : gates_) inputs.push_back(each);
    const Tensors found = grad(loss, inputs);
    for (size_t i = 0; const auto& [units, sum] : gradients)
      sums.push_back({sum, sum + found[i++]});
    return loss;
  }

  void begin(Rows rows, Purpose purpose) override {
    for (const auto& [units, sum] : gradients) std::ranges::fill(sum.data<float>(), 0);
    objective_.begin(rows, purpose);
  }
  bool takes_forks() const override { return objective_.takes_forks(); }
  void begin_micro_batch() override { objective_.begin_micro_batch(); }
  void end_micro_batch(const Batch& batch, std::span<const int64_t> rows) override {
    objective_.end_micro_batch(batch, rows);
  }
  void prefetch() const override { objective_.prefetch(); }
  Score end(const ProcessGroup& group) override { return objective_.end(group); }

  std::map<const Units*, Variable> gradients;  // [rows, count], of the rows' mean loss.

 private:
  Objective& objective_;
  Variable blocks_;
  std::map<const Units*, Variable> gates_;
  std::unique_ptr<BatchRunner> runner_;
};

GatedModel::GatedModel(const Network& network, Objective& objective, MakeRunner make_runner)
    : network_(network), objective_(objective), make_runner_(std::move(make_runner)) {}

GatedModel::~GatedModel() = default;

GatedModel::Pass& GatedModel::pass_for(const KeptParts& kept, bool differentiates) {
  if (!pass_ || !pass_->suits(kept, differentiates))
    pass_ = std::make_unique<Pass>(*this, kept, differentiates);
  return *pass_;
}

double GatedModel::loss(const KeptParts& kept, Rows rows) {
  double total = 0;
  double labels = 0;
  pass_for(kept, false).run(kept, rows, [&](const Score& score) {
    total += score.loss * score.trained_tokens;
    labels += score.trained_tokens;
  });
  return total / labels;
}

std::map<const Units*, std::vector<double>> GatedModel::fisher_information(const KeptParts& kept,
                                                                           Rows rows) {
  std::map<const Units*, std::vector<double>> all;
  Pass& pass = pass_for(kept, true);
  pass.run(kept, rows, [&](const Score& score) {
    for (const auto& [units, gradient] : pass.gradients) {
      std::vector<double>& sums = all.try_emplace(units, units->count, 0.0).first->second;
      const std::span<const float> found = gradient.data<const float>();
      for (int64_t i = 0; i < kRowsAtOnce * units->count; ++i)
        sums[i % units->count] += std::pow(1.0 * found[i] * score.trained_tokens, 2);
    }
  });
  return all;
}

}  // namespace proa
