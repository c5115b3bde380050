#include "models/decoder.h"

#include "ops/ops.h"

namespace proa {
namespace {

Tensor look_up(const Parameter& table, const Tensor& ids) {
  return cast(gather(table.value(), ids), DType::f32);
}

// Ends each key's run of queries `window` tokens after the key.
Tensor within_window(const Tensor& mask, int64_t window) {
  const Tensor begin = slice(mask, 1, 0, 1);
  return concat({begin, minimum(slice(mask, 1, 1, 2), begin + window), slice(mask, 1, 2, 4)}, 1);
}

Tensor remember(CacheAccess& cache, const Variable& store, const Tensor& rows) {
  return cache.updates.emplace_back(Update{store, scatter(store, cache.slots, rows)}).value;
}

}  // namespace

Decoder::Decoder(DecoderSpec spec) : spec_(std::move(spec)) {
  const ModuleNames& names = spec_.names;
  embedding_ =
      add_matrix(names.body + names.embedding + ".weight", {spec_.vocabulary, spec_.width});
  if (spec_.learned_positions > 0) {
    positions_ = add_matrix(names.body + names.positions + ".weight",
                            {spec_.learned_positions, spec_.width});
  }
  for (size_t i = 0; i < spec_.layers.size(); ++i) {
    layers_.push_back(
        add_layer(fmt::format("{}{}.{}.", names.body, names.layers, i), spec_.layers[i]));
  }
  final_norm_ = add_norm(names.body + names.final_norm, spec_.width);
  head_ = spec_.tied_head ? embedding_ : add_matrix(std::string(kHeadName), embedding_->shape);
}

const Parameter* Decoder::add_matrix(std::string name, Shape shape) {
  return &parameters.emplace_back(Parameter{
      std::move(name), std::move(shape), {Initial::Law::normal, spec_.initial_deviation}});
}

const Linear* Decoder::add_linear(const std::string& name, int64_t inputs, int64_t outputs,
                                  bool bias) {
  Linear& layer = linears.emplace_back(Linear{.name = name, .in_by_out = spec_.in_by_out});
  layer.weight = add_matrix(name + ".weight",
                            layer.in_by_out ? Shape{inputs, outputs} : Shape{outputs, inputs});
  if (bias) layer.bias = &parameters.emplace_back(Parameter{name + ".bias", {outputs}});
  return &layer;
}

Norm Decoder::add_norm(const std::string& name, int64_t width) {
  Norm norm{.epsilon = spec_.norm_epsilon};
  norm.scale = &parameters.emplace_back(Parameter{name + ".weight", {width}, {.amount = 1}});
  if (spec_.norm == NormKind::layer)
    norm.bias = &parameters.emplace_back(Parameter{name + ".bias", {width}});
  return norm;
}

Decoder::Layer Decoder::add_layer(const std::string& prefix, const LayerSpec& spec) {
  const ModuleNames& names = spec_.names;
  const auto& [attention, mlp] = spec;
  const int64_t width = spec_.width;
  const int64_t queries = attention.heads * attention.head_size;
  const int64_t keys = attention.groups * attention.head_size;
  const Shape outputs =
      names.attention_inputs.size() == 1 ? Shape{queries + 2 * keys} : Shape{queries, keys, keys};
  Layer layer;
  layer.attention_norm = add_norm(prefix + names.attention_norm, width);
  for (size_t i = 0; i < outputs.size(); ++i) {
    layer.attention_inputs.push_back(
        add_linear(prefix + names.attention_inputs[i], width, outputs[i], attention.input_bias));
  }
  if (attention.qk_norm == QkNorm::per_head) {
    layer.query_norm = add_norm(prefix + names.query_norm, attention.head_size);
    layer.key_norm = add_norm(prefix + names.key_norm, attention.head_size);
  }
  layer.attention_output =
      add_linear(prefix + names.attention_output, queries, width, attention.output_bias);
  layer.mlp_norm = add_norm(prefix + names.mlp_norm, width);
  if (mlp.gated) layer.gate = add_linear(prefix + names.gate, width, mlp.width, mlp.bias);
  layer.up = add_linear(prefix + names.up, width, mlp.width, mlp.bias);
  layer.down = add_linear(prefix + names.down, mlp.width, width, mlp.bias);
  return layer;
}

Tensor Decoder::operator()(const Tokens& tokens, CacheAccess* cache) const {
  Tensor x = look_up(*embedding_, tokens.ids);
  if (positions_ != nullptr) x = x + look_up(*positions_, tokens.positions);
  const Rotary::Angles angles =
      spec_.rotary ? spec_.rotary->at(tokens.positions) : Rotary::Angles();
  for (size_t i = 0; i < layers_.size(); ++i) {
    const OriginScope scope({.block = static_cast<int>(i)});
    x = x + attend(i, layers_[i].attention_norm(x), tokens, angles, cache);
    x = x + feed_forward(i, layers_[i].mlp_norm(x), tokens.noise);
  }
  return final_norm_(x);
}

Tensor Decoder::attend(size_t index, const Tensor& x, const Tokens& tokens,
                       const Rotary::Angles& angles, CacheAccess* cache) const {
  const Layer& layer = layers_[index];
  const AttentionSpec& spec = spec_.layers[index].attention;
  Tensors parts;
  for (const Linear* input : layer.attention_inputs) {
    parts.push_back(reshape((*input)(x, tokens.noise), {x.extent(0), -1, spec.head_size}));
  }
  if (parts.size() == 1) {
    const int64_t keys_end = spec.heads + spec.groups;
    parts = {slice(parts[0], 1, 0, spec.heads), slice(parts[0], 1, spec.heads, keys_end),
             slice(parts[0], 1, keys_end, keys_end + spec.groups)};
  }
  Tensor q = parts[0];
  Tensor k = parts[1];
  Tensor v = parts[2];
  if (spec.qk_norm == QkNorm::per_head) {
    q = layer.query_norm(q);
    k = layer.key_norm(k);
  }
  if (spec_.rotary) {
    q = rope(q, angles.cos, angles.sin);
    k = rope(k, angles.cos, angles.sin);
  }
  if (cache != nullptr) {
    k = remember(*cache, cache->layers[index].keys, k);
    v = remember(*cache, cache->layers[index].values, v);
  }
  const Tensor mask = spec.window > 0 ? within_window(tokens.mask, spec.window) : tokens.mask;
  AttentionPattern pattern = tokens.rows;
  if (spec.window > 0) pattern.reach = std::min(pattern.reach, spec.window);
  const Tensor mixed = attention(q, k, v, mask, spec.scale, pattern);
  return (*layer.attention_output)(reshape(mixed, {x.extent(0), -1}), tokens.noise);
}

Tensor Decoder::feed_forward(size_t index, const Tensor& x, const Tensor& noise) const {
  const Layer& layer = layers_[index];
  const Activation activation = spec_.layers[index].mlp.activation;
  const Tensor up = (*layer.up)(x, noise);
  if (layer.gate == nullptr) return (*layer.down)(activate(activation, up), noise);
  return (*layer.down)(activate(activation, (*layer.gate)(x, noise)) * up, noise);
}

}  // namespace proa
