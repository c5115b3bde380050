// Knowledge distillation (Hinton et al., 2015; Agarwal et al., 2024). With p the teacher's and q
// the student's distribution at the temperature, and m = beta p + (1 - beta) q:
//
//   D = KL(p, q) if beta is 0, KL(q, p) if it is 1, and else beta KL(p, m) + (1 - beta) KL(q, m)
//   loss = the mean of D over the labels + sft_loss_ratio times the loss of stage SFT
#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "engine/autodiff/grad.h"
#include "engine/ops/ops.h"
#include "engine/ops/soft_cap.h"
#include "train/frozen_model.h"
#include "train/generator.h"
#include "train/teacher.h"

namespace proa {
namespace {

// The logits of a language model are made for an eighth of a micro-batch's labels at a time, within
// these bounds. Fewer would leave the products bound by reading the head.
constexpr int64_t kFewestAtOnce = 128;
constexpr int64_t kMostAtOnce = 1024;

// D along the last axis of two models' logits.
Tensor divergence(const Recipe& recipe, const Tensor& student, const Tensor& teacher) {
  const Tensor log_q = log_softmax(student / recipe.temperature);
  const Tensor log_p = log_softmax(teacher / recipe.temperature);
  const auto kl = [](const Tensor& from, const Tensor& to) {
    return sum(exp(from) * (from - to), {from.rank() - 1});
  };
  const double beta = recipe.beta;
  if (beta == 0) return kl(log_p, log_q);
  if (beta == 1) return kl(log_q, log_p);
  const Tensor top = stop_gradient(maximum(log_p, log_q));
  const Tensor log_m = top + log(exp(log_p - top) * beta + exp(log_q - top) * (1 - beta));
  return kl(log_p, log_m) * beta + kl(log_q, log_m) * (1 - beta);
}

// A sum over a micro-batch, and a tensor that has its gradient.
struct Term {
  Tensor value, surrogate;
};

// Each chunk's gradient is taken at once, so that no logits wait for the backward pass.
Term divergence_of_tokens(const Recipe& recipe, const ForwardPass& pass,
                          const Tensor& teachers_states, const Network& teacher) {
  const Tensor is_labelled = less(-1, pass.batch.targets());
  const Tensor labelled_first =
      group_rows(where(is_labelled, zeros(pass.batch.targets().type()), 1), 2).order;
  const Table::Operands ours =
      pass.network.tables.back().as_product(pass.states, pass.tokens.noise);
  const Table::Operands theirs = teacher.tables.back().as_product(teachers_states, {});
  const Tensor head = cast(ours.matrix, DType::f32);
  const Tensor own_head = stop_gradient(head);
  const int64_t vocabulary = std::min(head.extent(0), teacher.lm_head().shape[0]);
  // Rounding to int8 would take the gradient of all the unlikely tokens for zero.
  const auto logits = [&](const Network& network, const Tensor& states, const Tensor& matrix) {
    const Tensor all = recipe.int8 ? exact_linear(states, matrix) : linear(states, matrix);
    return soft_cap(slice(all, 1, 0, vocabulary), network.spec().logit_cap);
  };

  const int64_t count = pass.most_labelled;
  const int64_t chunk =
      ceil_div(count, ceil_div(count, std::clamp(count / 8, kFewestAtOnce, kMostAtOnce)));
  Term term{zeros({}), zeros({})};
  Tensor head_gradient;
  for (int64_t first = 0; first < count; first += chunk) {
    const Tensor places = slice(labelled_first, 0, first, std::min(first + chunk, count));
    const Tensor states = gather(ours.inputs, places);
    const Tensor own_states = stop_gradient(states);
    const Tensor each =
        divergence(recipe, logits(pass.network, own_states, own_head),
                   logits(teacher, gather(theirs.inputs, places), cast(theirs.matrix, DType::f32)));
    const Tensor total = sum(where(less(-1, gather(pass.batch.targets(), places)), each, 0));
    term.value = term.value + total;
    const Tensors gradients = grad(total, {own_states, own_head});
    term.surrogate = term.surrogate + sum(states * stop_gradient(gradients[0]));
    head_gradient = head_gradient ? head_gradient + gradients[1] : gradients[1];
  }
  term.surrogate = term.surrogate + sum(head * stop_gradient(head_gradient));
  return term;
}

// A class of a multi-label head is a choice between two, and a regression has its squared error.
Term divergence_of_classes(const Recipe& recipe, const ForwardPass& pass,
                           const Tensor& teachers_logits, const LabelSet& teachers_labels) {
  const HeadSpec& head = pass.network.spec().head;
  const Tensor order = tensor(teachers_outputs(head.labels, teachers_labels), {head.labels.size()});
  const Tensor theirs = transpose(gather(transpose(teachers_logits), order));
  const Tensor ours = pass.logits();
  const auto as_pairs = [](const Tensor& z) {
    return concat({expand_dims(z * 0, 2), expand_dims(z, 2)}, 2);
  };
  const ProblemType problem = head.labels.problem;
  const Tensor each = problem == ProblemType::single_label ? divergence(recipe, ours, theirs)
                      : problem == ProblemType::regression
                          ? mean((ours - theirs) * (ours - theirs), {1})
                          : mean(divergence(recipe, as_pairs(ours), as_pairs(theirs)), {1});
  const Tensor counts = head.task == Task::token_classification
                            ? less(-1, pass.batch.targets())
                            : less(0, pass.batch.row_presence());
  const Tensor total = sum(where(counts, each, 0));
  return {total, total};
}

Recipe as_supervised(Recipe recipe) {
  recipe.stage = Stage::sft;
  return recipe;
}

// The objective of stage SFT gives the labels' loss, and in an evaluation its metrics too.
class Distillation final : public Objective {
 public:
  Distillation(const Recipe& recipe, const Model& model, int64_t most_rows)
      : recipe_(recipe),
        supervised_recipe_(as_supervised(recipe)),
        supervised_(make_objective(supervised_recipe_, model, most_rows)),
        teacher_(locate_teacher(recipe, model, weights_beside(model, recipe)),
                 weights_beside(model, recipe), model) {
    if (const int64_t own = model.network.spec().longest_row; own > 0) students_positions_ = own;
    if (recipe.lmbda > 0 && model.network.spec().head.task != Task::text_generation)
      throw InputError("lmbda: only a language model has samples of its own; set it to 0");
  }

  bool needs_label_bound() const override { return true; }
  const FrozenModel* frozen_model() const override { return &teacher_; }

  void attach(const RunContext& context) override {
    generator_ = context.generator;
    for (const Dataset* data : context.data) require_positions_for(*data);
    teacher_.initialize(recipe_.seed);
  }

  // An evaluation takes the given replies, unless the rows need have none.
  std::vector<Example> examples_for(int64_t step, std::vector<Example> drawn) override {
    const uint64_t key = random_bits(named_key(recipe_.seed, "completions"), step);
    is_sampled_ =
        recipe_.lmbda == 1 || (step > 0 && random_unit(named_key(key, "lmbda"), 0) < recipe_.lmbda);
    if (!is_sampled_) return drawn;
    const std::vector<Reply> replies =
        generator_->answer(drawn, 1, sampling_of(recipe_), key).value();
    for (size_t i = 0; i < drawn.size(); ++i) drawn[i] = with_reply(drawn[i], replies[i].ids);
    return drawn;
  }

  void begin(Rows rows, Purpose purpose) override {
    supervised_->begin(rows, purpose);
    has_label_loss_ = !is_sampled_ && takes_labels(purpose == Purpose::learn);
    labels_ = 0;
    for (const Example* row : rows) labels_ += trained_tokens(*row);
    weights_.data<float>()[0] = static_cast<float>(1.0 / labels_);
    weights_.data<float>()[1] = is_sampled_ ? 0 : static_cast<float>(recipe_.sft_loss_ratio);
    total_.data<float>()[0] = 0;
  }

  void begin_micro_batch() override { supervised_->begin_micro_batch(); }

  Tensor trace(const ForwardPass& pass, Updates& sums) override {
    const Network& teacher = teacher_.model().network;
    const Term term =
        predicts_tokens(teacher.spec().head.task)
            ? divergence_of_tokens(recipe_, pass, teacher_.with_pass(pass, &ForwardPass::states),
                                   teacher)
            : divergence_of_classes(recipe_, pass, teacher_.with_pass(pass, &ForwardPass::logits),
                                    teacher.spec().head.labels);
    sums.push_back({total_, total_ + stop_gradient(term.value)});
    Tensor loss = term.surrogate * slice(weights_, 0, 0, 1);
    if (takes_labels(pass.is_training))
      loss = loss + supervised_->trace(pass, sums) * slice(weights_, 0, 1, 2);
    return reshape(loss, {});
  }

  void end_micro_batch(const Batch& batch, std::span<const int64_t> rows) override {
    supervised_->end_micro_batch(batch, rows);
  }

  void prefetch() const override {
    supervised_->prefetch();
    total_.node().values[0]->prefetch();
  }

  Score end(const ProcessGroup& group) override {
    group.sum_over_data_ranks(total_.data<float>());
    const double mean = total_.data<const float>()[0] / static_cast<double>(labels_);
    if (!has_label_loss_) return {mean};
    Score score = supervised_->end(group);
    score.metrics.insert(score.metrics.begin(), {{"divergence", mean}, {"label_loss", score.loss}});
    score.loss = mean + recipe_.sft_loss_ratio * score.loss;
    return score;
  }

 private:
  void require_positions_for(const Dataset& data) const {
    const int64_t positions = teacher_.model().network.spec().longest_row;
    if (positions == 0 || data.size() == 0) return;
    const int64_t reply = recipe_.lmbda > 0 ? recipe_.max_completion_length - 1 : 0;
    const int64_t longest = std::min(data.survey().longest_input + reply, students_positions_);
    if (longest <= positions) return;
    throw InputError(
        "teacher_model_name_or_path: {} has {} positions, but a row may take {}; shorten the "
        "rows{}",
        recipe_.teacher_model_name_or_path, positions, longest,
        reply > 0 ? ", or lower max_completion_length" : "");
  }

  bool takes_labels(bool is_training) const {
    return is_training ? recipe_.sft_loss_ratio > 0 : recipe_.lmbda < 1;
  }

  const Recipe& recipe_;
  Recipe supervised_recipe_;
  std::unique_ptr<Objective> supervised_;
  FrozenModel teacher_;
  int64_t students_positions_ = INT64_MAX;  // A sample ends there.
  Generator* generator_ = nullptr;
  bool is_sampled_ = false;
  bool has_label_loss_ = false;
  int64_t labels_ = 0;
  Variable weights_{{DType::f32, {2}}};  // Of a label's divergence, and of the labels' mean loss.
  Variable total_{{DType::f32, {1}}};
};

}  // namespace

namespace objectives {
extern const ObjectiveKind distillation{
    .rows_for = [](const Recipe& recipe, Task task) -> std::optional<RowKind> {
      if (recipe.stage != Stage::kd) return std::nullopt;
      if (task != Task::text_generation) return RowKind::labelled;
      return recipe.lmbda == 1 ? RowKind::prompts : RowKind::replies;
    },
    .make = [](const Recipe& recipe, const Model& model,
               int64_t most_rows) -> std::unique_ptr<Objective> {
      return std::make_unique<Distillation>(recipe, model, most_rows);
    },
    .keeps_dropout = false,
    .scores_in_chunks = false,
    .has_row_reports = true};
}  // namespace objectives

}  // namespace proa
