#include "api/user_loss.h"

#include <algorithm>

#include "engine/ops/ops.h"
#include "engine/transforms/overlay.h"
#include "engine/transforms/recording.h"
#include "engine/transforms/values.h"
#include "proa/array.h"
#include "proa/nn.h"

namespace proa::training {
namespace {

constexpr std::array kMembers{
    &MicroBatch::input_ids,     &MicroBatch::rows,   &MicroBatch::labels,   &MicroBatch::mask,
    &MicroBatch::hidden_states, &MicroBatch::logits, &MicroBatch::log_probs};

MicroBatch micro_batch_of(const ForwardPass& pass) {
  const HeadSpec& head = pass.network.spec().head;
  MicroBatch batch{.input_ids = pass.tokens.ids, .hidden_states = pass.states};
  if (batch.input_ids) batch.rows = floor_divide(pass.batch.sequences(), 2);
  const bool has_vocabulary = predicts_tokens(head.task);
  batch.logits =
      has_vocabulary ? pass.network.logits(pass.states, pass.tokens.noise) : pass.logits();
  if (has_vocabulary || head.task == Task::token_classification) {
    batch.labels = pass.batch.targets();
    batch.mask = not_equal(batch.labels, kIgnoreLabel);
  } else {
    batch.labels = pass.batch.row_targets();
    batch.mask = cast(pass.batch.row_presence(), DType::boolean);
    if (head.labels.problem != ProblemType::single_label) return batch;
    batch.labels = where(batch.mask, cast(reshape(batch.labels, {-1}), DType::i32), kIgnoreLabel);
  }
  batch.log_probs = has_vocabulary
                        ? pass.log_probs()
                        : -nn::cross_entropy(batch.logits, batch.labels, 0, nn::Reduction::none);
  return batch;
}

Tensor summed(const Tensor& loss, const Tensor& mask) {
  if (kind_of(loss.dtype()) != Kind::real || (loss.rank() > 0 && loss.shape() != mask.shape())) {
    throw InputError("the loss gave {}; expected a real for each of the {} positions, or their sum",
                     to_string(loss.type()), mask.extent(0));
  }
  const Tensor wide = cast(loss, DType::f32);
  return loss.rank() == 0 ? wide : sum(where(mask, wide, 0));
}

}  // namespace

Tensor UserLoss::operator()(const ForwardPass& pass) {
  const MicroBatch real = micro_batch_of(pass);
  Tensors arguments;
  for (const auto member : kMembers) {
    if (real.*member) arguments.push_back(real.*member);
  }
  const auto on_placeholders = [&](const Tensors& given) {
    MicroBatch batch;
    for (auto next = given.begin(); const auto member : kMembers) {
      if (real.*member) batch.*member = *next++;
    }
    return Tensors{summed(loss_(batch), batch.mask)};
  };
  const Recording recording(on_placeholders, types_of(arguments));
  if (!recording.writes.empty())
    throw InputError("the loss assigns a state or draws random numbers, which a run cannot resume");
  Tensors variables;
  for (const State& state : recording.reads) variables.push_back(variable_for(state));
  follow_states();
  return with_values(recording.reads, variables, [&] { return recording(arguments); })[0];
}

Tensor UserLoss::variable_for(const State& state) {
  const auto found = std::ranges::find(mirrors_, state, &Mirror::state);
  if (found != mirrors_.end()) return found->variable;
  return mirrors_.emplace_back(Mirror{state, Variable(state.type())}).variable;
}

void UserLoss::follow_states() {
  for (auto& [state, variable, copied] : mirrors_) {
    const Tensor& now = Overlay::stored(state);
    if (copied && &copied.node() == &now.node()) continue;
    std::ranges::copy(bytes_in(buffer_of(now)), variable.data<char>().begin());
    copied = now;
  }
}

}  // namespace proa::training
