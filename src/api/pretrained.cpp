#include "api/pretrained.h"

#include "api/padded_batch.h"
#include "convert/export.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "engine/transforms/overlay.h"
#include "engine/transforms/values.h"
#include "models/adapter.h"
#include "models/companions.h"
#include "models/layers/block_observer.h"
#include "proa/array.h"
#include "proa/nn.h"

namespace proa::pretrained {
namespace {

ModelSource with_some_head(ModelSource source) {
  if (!source.find_head()) source.head = HeadChoice{Task::embedding};
  return source;
}

Parameters& tunable(proa::Model& model) {
  return model.lora ? model.lora_parameters : model.network.parameters;
}

PaddedBatch batch_for(const proa::Model& model, const Inputs& inputs, bool is_training) {
  PaddedBatch batch(inputs, model.network.spec());
  if (!is_training) return batch;
  Tokens& tokens = batch.tokens;
  const bool has_noise = model.network.has_dropout() || (model.lora && model.lora->dropout > 0) ||
                         !predicts_tokens(model.network.spec().head.task);
  if (tokens.ids && has_noise) tokens.noise = random::integers(tokens.ids.shape(), 0, INT64_MAX);
  if (tokens.media) tokens.media_noise = random::integers({tokens.media.extent(0)}, 0, INT64_MAX);
  return batch;
}

Tensor head_output(const Network& network, const PaddedBatch& batch, const Tensor& states) {
  const ModelSpec& spec = network.spec();
  if (!spec.takes_tokens()) return network.outputs(states, batch.tokens);
  const Tensor rows = batch.by_row(states);
  if (predicts_tokens(spec.head.task)) {
    const Tensor logits = network.logits(reshape(rows, states.shape()));
    return reshape(logits, {rows.extent(0), rows.extent(1), -1});
  }
  if (spec.head.pooling == Pooling::none)
    return batch.by_row(network.outputs(states, batch.tokens));
  const Tensor& noise = batch.tokens.noise;
  return network.outputs(batch.pooled(rows),
                         {.noise = noise ? slice(noise, 0, 0, rows.extent(0)) : Tensor()});
}

Tensor next_token_loss(const Network& network, const PaddedBatch& batch, const Tensor& labels,
                       double balance) {
  const Tensor is_token = batch.presence();
  if (labels.shape() != is_token.shape()) {
    throw InputError("the labels are {}, but the ids are {}", to_string(labels.shape()),
                     to_string(is_token.shape()));
  }
  AuxiliaryOutputs auxiliary;
  const Tensor states = network(batch.tokens, nullptr, balance > 0 ? &auxiliary : nullptr);
  const Tensor own =
      where(equal(labels, kIgnoreLabel), -1, as_ids("labels", labels, network.spec().vocabulary));
  // A token is trained to give the next one's label, if that is in its row too.
  const Tensor next = roll(batch.by_token(own), -1, 0);
  const Tensor row_end = reshape(slice(batch.tokens.mask, 1, 1, 2), {-1});
  const Tensor classes = where(less(iota(next.extent(0)) + 1, row_end), next, -1);
  const Tensor scores = network.log_probs(states, classes, 0, batch.tokens.noise);
  Tensor loss = -sum(scores) / sum(not_equal(classes, -1));
  for (const Tensor& layer_loss : auxiliary.balance_losses)
    loss = loss + layer_loss * (balance / labels.extent(0));
  return loss;
}

Tensor classifier_loss(const HeadSpec& head, const PaddedBatch& batch, const Tensor& logits,
                       const Tensor& labels) {
  if (head.task == Task::token_classification)
    return nn::cross_entropy(logits, where(batch.presence(), labels, kIgnoreLabel));
  if (head.labels.problem == ProblemType::single_label) return nn::cross_entropy(logits, labels);
  const Tensor targets = cast(labels.rank() == 1 ? expand_dims(labels, 1) : labels, DType::f32);
  return head.labels.problem == ProblemType::regression
             ? nn::mse_loss(logits, targets)
             : nn::binary_cross_entropy_with_logits(logits, targets);
}

}  // namespace

Model::Parts::Parts(const ModelSource& source, const std::optional<Adapter>& new_adapter)
    : add_companions([source](const fs::path& folder) {
        save_companions(source, source.tokenizer_folder(), std::nullopt, folder);
      }),
      owned_(std::make_unique<proa::Model>(with_some_head(source), Weights::stored)),
      model_(owned_.get()) {
  if (new_adapter) {
    const auto& [rank, alpha, targets] = *new_adapter;
    if (rank < 1) throw InputError("lora_rank is {}; expected 1 or more", rank);
    if (model_->lora) throw InputError("lora_rank: the model has an adapter already");
    add_adapter(*model_, {.rank = rank, .alpha = alpha.value_or(2 * rank), .targets = targets});
  }
  model_->make_trainable();
  model_->initialize(random::integers({}, 0, INT64_MAX).item<int64_t>());
  for (Parameter& parameter : tunable(*model_)) {
    if (parameter.trainable) states_.emplace_back(parameter.name, parameter.hand_over());
  }
}

Model::Parts::Parts(proa::Model& borrowed, Companions companions, ChatSettings chat)
    : add_companions(std::move(companions)), model_(&borrowed), chat_(std::move(chat)) {}

const proa::Model& Model::Parts::model() {
  if (model_ == nullptr)
    throw InputError("the trainer's model can be used only during the callback that was given it");
  if (owned_ || !loans_.empty()) return *model_;
  for (Parameter& parameter : tunable(*model_)) {
    if (!parameter.state) continue;
    const Tensor copy = constant(parameter.state.type(), parameter.state.data<const std::byte>());
    const State& state = parameter.user_state.emplace(copy, parameter.trainable);
    states_.emplace_back(parameter.name, state);
    loans_.push_back({&parameter, Overlay::stored(state)});
  }
  return *model_;
}

const NamedStates& Model::Parts::states() {
  model();
  return states_;
}

const ChatProcessor& Model::Parts::processor() {
  const proa::Model& own = model();
  if (!processor_) {
    processor_.emplace(own.source.name, 0, own, chat_.chat_template, chat_.tokenizer_folder);
    processor_->set_defaults(processor_->text_request({}), chat_.thinks);
  }
  return *processor_;
}

bool Model::Parts::give_back() {
  model_ = nullptr;
  states_.clear();
  Updates changes;
  for (const auto& [parameter, before] : std::exchange(loans_, {})) {
    const Tensor now = Overlay::stored(*std::exchange(parameter->user_state, std::nullopt));
    if (&now.node() != &before.node()) changes.push_back({parameter->state, now});
  }
  if (!changes.empty()) assign(changes);
  return !changes.empty();
}

Model::Model(const std::string& name, const std::optional<Adapter>& new_adapter)
    : Model(std::make_shared<Parts>(locate_model(name, "", ModelParts::all), new_adapter)) {}

const NamedStates& Model::states() const {
  return parts_->states();
}

std::vector<std::pair<std::string, Tensor>> Model::frozen_weights() const {
  std::vector<std::pair<std::string, Tensor>> weights;
  for (const Parameter& parameter : parts_->model().network.parameters) {
    if (!parameter.user_state && parameter.replacement == nullptr)
      weights.emplace_back(parameter.name, parameter.value());
  }
  return weights;
}

Outputs Model::operator()(const Inputs& inputs, bool is_training) const {
  const Network& network = parts_->model().network;
  const PaddedBatch batch = batch_for(parts_->model(), inputs, is_training);
  const bool has_text = network.spec().takes_tokens();
  Tensors layers;
  const BlockObserver observer([&](const Tokens& own, const Tensor& input, const Tensor& output) {
    const int64_t images = own.interleaved_rows;
    if (has_text && images > 0) return;  // A decoder's layers are shown, and not its encoder's.
    const auto by_row = [&](const Tensor& x) {
      return has_text ? batch.by_row(x) : moveaxis(reshape(x, {-1, images, x.extent(1)}), 1, 0);
    };
    if (layers.empty()) layers.push_back(by_row(input));
    layers.push_back(by_row(output));
  });
  const Tensor states = network(batch.tokens);
  return {head_output(network, batch, states), has_text ? batch.by_row(states) : states, layers};
}

Tensor Model::loss(const Inputs& inputs, const Tensor& labels, bool is_training,
                   double balance) const {
  const Network& network = parts_->model().network;
  const HeadSpec& head = network.spec().head;
  const PaddedBatch batch = batch_for(parts_->model(), inputs, is_training);
  if (predicts_tokens(head.task))
    return next_token_loss(network, batch, labels ? labels : inputs.ids, is_training ? balance : 0);
  if (head.task == Task::embedding)
    throw InputError("a model for embeddings has no loss of its own; write one on its output");
  if (!labels) throw InputError("a classifier's loss needs labels");
  return classifier_loss(head, batch, head_output(network, batch, network(batch.tokens)), labels);
}

Tensor Model::read_media(const std::vector<fs::path>& files) const {
  const ModelSpec& spec = parts_->model().network.spec();
  if (!spec.encoder) throw InputError("this model takes no pixel_values or input_features");
  std::vector<float> all;
  for (const fs::path& file : files) {
    const std::vector<float> own = spec.media.prepare(file.string(), read_file(file), std::nullopt);
    if (std::ssize(own) != element_count(spec.media.shape)) {
      throw InputError("{}: is longer than the {} seconds that the model reads at once",
                       file.string(), spec.media.seconds);
    }
    all.insert(all.end(), own.begin(), own.end());
  }
  Shape shape = spec.media.shape;
  shape.insert(shape.begin(), std::ssize(files));
  return moveaxis(tensor(all, shape), -1, 1);
}

void Model::save(const fs::path& folder) const {
  NewOutput staged("save", folder);
  States all;
  Tensors whole_values;  // On a mesh, this gathers the shards.
  for (const auto& [name, state] : states()) {
    all.push_back(state);
    whole_values.push_back(constant(state.type(), buffer_of(state)));
  }
  with_values(all, whole_values, [&] {
    parts_->model().files(false).write(staged.path());
    return Tensors();
  });
  parts_->add_companions(staged.path());
  staged.commit();
}

}  // namespace proa::pretrained
