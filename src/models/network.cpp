#include "models/network.h"

#include <algorithm>
#include <set>

#include "engine/ops/ops.h"
#include "engine/ops/soft_cap.h"
#include "models/layers/bidirectional.h"
#include "models/vision/tower.h"

namespace proa {
namespace {

Tensor first_row(const Parameter& table) {
  return cast(slice(table.value(), 0, 0, 1), DType::f32);
}

Tensor with_mean_rows(const Tensor& table, TokenRange rows) {
  const Tensor known = slice(table, 0, 0, rows.begin);
  const Tensor row = cast(mean(cast(known, DType::f32), {0}), table.dtype());
  Tensors parts{known, broadcast_to(row, {rows.end - rows.begin, table.extent(1)})};
  if (rows.end < table.extent(0)) parts.push_back(slice(table, 0, rows.end, table.extent(0)));
  return concat(parts, 0);
}

// Returns a row for each token: one of the tower's outputs for an image token, and `otherwise` for
// text.
Tensor from_images(const Tokens& tokens, size_t output, const Operand& otherwise) {
  return where(expand_dims(less(tokens.image_rows, 0), 1), otherwise,
               gather(tokens.image_states[output], maximum(tokens.image_rows, 0)));
}

}  // namespace

Network::Network(ModelSpec spec, int64_t mtp_heads) : spec_(std::move(spec)) {
  if (spec_.encoder) encoder_.emplace(*spec_.encoder, *this);
  if (spec_.takes_tokens()) declare_text_layers();
  const Scope root(*this, spec_, "");
  if (!predicts_tokens(spec_.head.task)) {
    head_ = build_head(root.as_head());
  } else if (spec_.tied_head) {
    lm_head_ = embedding_;
    lm_head_->aliases.emplace_back(kHeadName);
  } else {
    lm_head_ = root.matrix(kHeadName, embedding_->shape);
  }
  const auto add_table = [&](Parameter* weight, const std::string& name, Linear::Kind kind) {
    if (weight == nullptr) return;
    const std::string module = name.substr(0, name.rfind('.'));
    tables.push_back({{module, weight, nullptr, kind}, {}, kind == Linear::Kind::embedding});
  };
  add_table(embedding_, spec_.names.body + spec_.names.embedding + ".weight",
            Linear::Kind::embedding);
  add_table(lm_head_, spec_.names.lm_head, Linear::Kind::head);
  const Scope layers = Scope(*this, spec_, spec_.names.body) / spec_.names.layers;
  for (auto i = static_cast<int>(blocks_.size()); i < blocks_.size() + mtp_heads; ++i)
    add_mtp_head((layers / std::to_string(i)).as_mtp_head(), i);
  if (spec_.vision) tower_ = std::make_shared<const Tower>(*spec_.vision, *this);
}

void Network::declare_text_layers() {
  const ModuleNames& names = spec_.names;
  const Scope body(*this, spec_, names.body);
  const Scope input = body.in_block(0);
  const auto table = [&](const std::string& module, int64_t rows, int64_t width) {
    return rows > 0 ? (input / module).matrix("weight", {rows, width}) : nullptr;
  };
  embedding_ = table(names.embedding, spec_.vocabulary, spec_.width);
  positions_ = table(names.positions, spec_.learned_positions, spec_.width);
  token_types_ = table(names.token_types, spec_.token_types, spec_.width);
  task_types_ = table(names.task_types, spec_.task_types, spec_.width);
  if (!names.embedding_norm.empty())
    embedding_norm_ = input.norm(names.embedding_norm, spec_.width);
  if (const auto& bias = spec_.attention_bias)
    attention_bias_ = table(bias->module, bias->buckets, spec_.layers[0].attention().heads);
  if (spec_.layer_inputs) layer_inputs_.emplace(input);
  for (int i = 0; i < spec_.layers.size(); ++i)
    blocks_.emplace_back(spec_.layers[i], body / names.layers / std::to_string(i), i);
  if (spec_.streams) last_reading_ = HyperConnection::declare(body / names.last_connection, false);
  if (!names.final_norm.empty()) final_norm_ = body.norm(names.final_norm, spec_.width);
}

void Network::add_mtp_head(const Scope& scope, int index) {
  const int64_t width = spec_.width;
  mtp_heads_.push_back({scope.norm("enorm", width), scope.norm("hnorm", width),
                        scope.linear("eh_proj", 2 * width, width),
                        Block(*spec_.mtp_head, scope, index),
                        scope.norm("shared_head.norm", width)});
  embedding_->aliases.push_back(scope.name("embed_tokens.weight"));
  lm_head_->aliases.push_back(scope.name("shared_head.head.weight"));
}

void Network::add_tokens(TokenRange tokens) {
  if (tokens.empty()) return;
  const auto hashed = std::ranges::find_if(
      parameters, [](const Parameter& each) { return each.initial.law == Initial::Law::cycle; });
  if (hashed != parameters.end() && tokens.end > spec_.vocabulary) {
    throw InputError("{} has experts for only {} tokens, but {} are needed; add fewer",
                     hashed->name, spec_.vocabulary, tokens.end);
  }
  if (const auto& inputs = spec_.layer_inputs; inputs && tokens.end > inputs->vocabulary) {
    throw InputError(
        "the per-layer embeddings have only {} tokens, but {} are needed; use the tokenizer's "
        "unused tokens instead of new ones",
        inputs->vocabulary, tokens.end);
  }
  tokens.begin = std::min(tokens.begin, spec_.vocabulary);
  spec_.vocabulary = std::max(spec_.vocabulary, tokens.end);
  for (Parameter* table : std::set{embedding_, lm_head_}) {
    if (table == nullptr) continue;
    table->shape[0] = spec_.vocabulary;
    if (!table->is_stored()) continue;
    table->stored = with_mean_rows(table->value(), tokens);
    table->quantized.reset();
    table->is_edited = true;
  }
}

void Network::untie_head() {
  const auto is_of_head = [](const std::string& alias) { return alias.ends_with("head.weight"); };
  lm_head_ = &parameters.emplace_back(*embedding_);
  lm_head_->name = kHeadName;
  lm_head_->is_edited = true;
  lm_head_->block.reset();
  // Ranks place the two apart, so each needs a leaf of its own. The bytes stay shared.
  if (const Tensor& shared = embedding_->stored; shared && shared.node().op == nullptr)
    lm_head_->stored = constant(shared.type(), shared.node().values[0]);
  if (lm_head_->state) lm_head_->state = Variable(lm_head_->state.type());
  tables.back().weight = lm_head_;
  std::erase_if(lm_head_->aliases,
                [&](const std::string& alias) { return alias == kHeadName || !is_of_head(alias); });
  std::erase_if(embedding_->aliases, is_of_head);
  spec_.tied_head = false;
}

// NEFTune's noise, which is scaled by the row's length. Its last token is not an input.
Tensor Network::noise_for(const Tokens& tokens) const {
  const Tensor length = expand_dims(tokens.row_lengths() + 1, 1);
  return uniform_noise(tokens.noise, spec_.width, "neftune") *
         (embedding_noise / sqrt(cast(length, DType::f32) * spec_.width));
}

Tensor Network::embed(const Tensor& ids) const {
  return tables.front().look_up(ids, spec_.frozen_id()) * spec_.embedding_scale;
}

Tensor Network::embed_inputs(Forward& pass) const {
  const Tokens& tokens = pass.tokens;
  Tensor x = embed(tokens.ids);
  if (embedding_noise > 0 && tokens.noise) x = x + noise_for(tokens);
  if (!tokens.image_states.empty()) x = from_images(tokens, 0, x);
  if (token_types_ != nullptr)
    x = x + (tokens.types && spec_.token_types > 1 ? rows_of(*token_types_, tokens.types)
                                                   : first_row(*token_types_));
  if (positions_ != nullptr) x = x + rows_of(*positions_, tokens.positions);
  if (task_types_ != nullptr) x = x + first_row(*task_types_);
  if (embedding_norm_) x = (*embedding_norm_)(x);
  x = dropout(x, dropout_rates().embedding, tokens.noise, "embedding");
  if (layer_inputs_) layer_inputs_->pass_on(x, pass);
  if (!spec_.streams) return x;
  return broadcast_to(expand_dims(x, 1), {tokens.count(), spec_.streams->count, spec_.width});
}

Tensor Network::final_states(const Tensor& x, const Tensor& noise) const {
  const Tensor joined = last_reading_ ? last_reading_->read(x, noise).input : x;
  return final_norm_ ? (*final_norm_)(joined)*spec_.logit_scale : joined;
}

Forward Network::start_pass(const Tokens& tokens, CacheAccess* cache,
                            AuxiliaryOutputs* auxiliary) const {
  Forward pass(tokens, cache, auxiliary, dropout_rates());
  pass.is_causal = spec_.is_causal;
  if (attention_bias_ != nullptr) {
    const int64_t length = tokens.is_padding ? tokens.is_padding.extent(1) : tokens.count();
    pass.attention_bias = relative_bias(*spec_.attention_bias, *attention_bias_, length);
  }
  pass.encoder_length = media_tokens(spec_);
  if (!tokens.media) return pass;
  pass.encoder_states =
      reshape((*encoder_)(tokens, auxiliary, applies_dropout, false), {-1, spec_.width});
  if (tokens.media_noise)
    pass.encoder_noise = reshape(noise_by_token(tokens.media_noise, pass.encoder_length), {-1});
  return pass;
}

Tensor Network::operator()(const Tokens& tokens, CacheAccess* cache,
                           AuxiliaryOutputs* auxiliary) const {
  if (!spec_.takes_tokens())
    return reshape((*encoder_)(tokens, auxiliary, applies_dropout, true), {-1, spec_.width});
  Forward pass = start_pass(tokens, cache, auxiliary);
  const bool selects =
      tokens.pool && spec_.head.pooling != Pooling::mean && tokens.gates == nullptr;
  Tensor x = embed_inputs(pass);
  for (size_t index = 0; index < blocks_.size(); ++index) {
    // The last block always runs, because the head takes its pipeline stage from it.
    const bool is_last = index + 1 == blocks_.size();
    const Tensor input = x;
    if (is_last || tokens.only_block.value_or(index) == index)
      x = is_last && selects ? blocks_[index].pooled(x, pass) : blocks_[index](x, pass);
    if (tokens.gates != nullptr)
      x = where(less(0, slice(tokens.gates->blocks, 0, index, index + 1)), x, input);
    if (index + 1 < tokens.image_states.size()) x = x + from_images(tokens, index + 1, 0);
  }
  if (selects) return final_states(x, tokens.noise ? tokens.pool(tokens.noise) : Tensor());
  const Tensor states = final_states(x, tokens.noise);
  return tokens.pool ? tokens.pool(states) : states;
}

Tensor Network::logits(const Tensor& states, const Tensor& noise) const {
  const bool is_trained =
      lm_head_->state || lm_head_->user_state || lm_head_->replacement != nullptr;
  const Parameter& head = quantized_head && !is_trained ? *quantized_head : *lm_head_;
  return soft_cap(tables.back().adapted_logits(product(states, head), states, noise),
                  spec_.logit_cap);
}

Tensor Network::log_probs(const Tensor& states, const Tensor& targets, int64_t most_labelled,
                          const Tensor& noise) const {
  const auto [inputs, matrix] = tables.back().as_product(states, noise);
  return linear_log_prob(inputs, matrix, targets, most_labelled, spec_.logit_cap);
}

Tensor Network::outputs(const Tensor& states, const Tokens& tokens) const {
  Tensor noise = spec_.takes_tokens() ? tokens.noise : tokens.media_noise;
  if (noise && tokens.pool) noise = tokens.pool(noise);
  return head_(states, applies_dropout ? noise : Tensor());
}

bool Network::has_dropout() const {
  return dropout_rates().any();
}

bool Network::uses_batch_statistics() const {
  return std::ranges::any_of(parameters, [](const Parameter& parameter) {
    return parameter.role == Role::statistic && parameter.state;
  });
}

std::vector<const Parameter*> Network::token_tables() const {
  std::vector<const Parameter*> weights(tables.size());
  std::ranges::transform(tables, weights.begin(), &Table::weight);
  return weights;
}

Tensor Network::run_mtp_head(size_t depth, const Tensor& states, const Tokens& tokens,
                             CacheAccess* cache, AuxiliaryOutputs* auxiliary) const {
  const MtpHead& layer = mtp_heads_.at(depth);
  Forward pass(tokens, cache, auxiliary, dropout_rates());
  const Tensor both = concat({layer.token_norm(embed(tokens.ids)), layer.state_norm(states)}, 1);
  return layer.final_norm(layer.block((*layer.join)(both, tokens.noise), pass));
}

}  // namespace proa
