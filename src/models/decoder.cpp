#include "models/decoder.h"

#include "ops/ops.h"

namespace proa {
namespace {

Tensor look_up(const Parameter& table, const Tensor& ids) {
  return cast(gather(table.value(), ids), DType::f32);
}

}  // namespace

Decoder::Decoder(DecoderSpec spec, int64_t predictors) : spec_(std::move(spec)) {
  const ModuleNames& names = spec_.names;
  const Scope body(*this, spec_, names.body);
  const auto layer = [&](int index) { return body / names.layers / std::to_string(index); };
  const auto layers = static_cast<int>(spec_.layers.size());
  embedding_ = (body / names.embedding).matrix("weight", {spec_.vocabulary, spec_.width});
  if (spec_.learned_positions > 0) {
    positions_ = (body / names.positions).matrix("weight", {spec_.learned_positions, spec_.width});
  }
  for (int i = 0; i < layers; ++i) blocks_.emplace_back(spec_.layers[i], layer(i), i);
  if (spec_.streams) last_reading_.emplace(body / "hc_head", false);
  final_norm_ = body.norm(names.final_norm, spec_.width);
  if (spec_.tied_head) {
    head_ = embedding_;
    head_->aliases.emplace_back(kHeadName);
  } else {
    head_ = Scope(*this, spec_, "").matrix(kHeadName, embedding_->shape);
  }
  for (int i = layers; i < layers + predictors; ++i) add_predictor(layer(i).as_predictor(), i);
}

void Decoder::add_predictor(const Scope& scope, int index) {
  const int64_t width = spec_.width;
  predictors_.push_back({scope.norm("enorm", width), scope.norm("hnorm", width),
                         scope.linear("eh_proj", 2 * width, width),
                         Block(*spec_.predictor, scope, index),
                         scope.norm("shared_head.norm", width)});
  embedding_->aliases.push_back(scope.name("embed_tokens.weight"));
  head_->aliases.push_back(scope.name("shared_head.head.weight"));
}

Tensor Decoder::embed(const Tensor& ids) const {
  Tensor x = look_up(*embedding_, ids);
  if (spec_.padding_id) {
    x = where(expand_dims(equal(ids, *spec_.padding_id), 1), stop_gradient(x), x);
  }
  return x * spec_.embedding_scale;
}

Tensor Decoder::operator()(const Tokens& tokens, CacheAccess* cache, Findings* findings) const {
  Forward pass(tokens, cache, findings);
  Tensor x = embed(tokens.ids);
  if (positions_ != nullptr) x = x + look_up(*positions_, tokens.positions);
  if (spec_.streams) {
    x = broadcast_to(expand_dims(x, 1), {tokens.count(), spec_.streams->count, spec_.width});
  }
  for (const Block& block : blocks_) x = block(x, pass);
  if (last_reading_) x = last_reading_->read(x).input;
  return final_norm_(x) * spec_.logit_scale;
}

Tensor Decoder::predict_further(size_t depth, const Tensor& states, const Tokens& tokens,
                                Findings* findings) const {
  const Predictor& layer = predictors_.at(depth);
  Forward pass(tokens, nullptr, findings);
  const Tensor both = concat({layer.token_norm(embed(tokens.ids)), layer.state_norm(states)}, 1);
  return layer.final_norm(layer.block((*layer.join)(both, tokens.noise), pass));
}

}  // namespace proa
