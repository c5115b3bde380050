#include "models/gguf/places.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/threads.h"
#include "models/vision/spec.h"

namespace proa {
namespace {

using Indices = std::vector<int64_t>;

// The numbers from `first` on, `count` at a time, that start each `stride` for so many `times`.
Indices runs_of(int64_t first, int64_t count, int64_t times = 1, int64_t stride = 0) {
  Indices all;
  for (int64_t i = 0; i < count * times; ++i) all.push_back(first + i / count * stride + i % count);
  return all;
}

// The rows from `first` on are [outer][a][b][inner]. This makes them [outer][b][a][inner].
void swap_axes(Indices& rows, int64_t first, int64_t a, int64_t b, int64_t inner) {
  const Indices before(rows.begin() + first, rows.end());
  for (int64_t i = 0; i < std::ssize(before); ++i) {
    const int64_t cell = i / inner, within = cell % (a * b);
    rows[first + (cell - within + within % b * a + within / b) * inner + i % inner] = before[i];
  }
}

void transpose_each(const float* from, int64_t count, int64_t rows, int64_t columns, float* to) {
  parallel_ranges(count * rows, 64, [&](int64_t begin, int64_t end) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = begin; row < end; ++row)
        to[(row / rows * columns + column) * rows + row % rows] = from[row * columns + column];
    }
  });
}

// llama.cpp's names, by the name of a module or a parameter within the body or a layer.
std::map<std::string, std::string_view> gguf_names(const ModuleNames& names) {
  const std::string attention = names.attention + ".";
  const std::string mlp = names.mlp.empty() ? "" : names.mlp + ".";
  const std::vector<std::string>& inputs = names.attention_inputs;
  const bool is_joined = inputs.size() == 1;
  const std::string shared = mlp + names.shared_expert + ".";
  const std::string router = mlp + names.router + ".";
  return {{names.embedding, "token_embd"},
          {names.positions, "position_embd"},
          {names.token_types, "token_types"},
          {names.embedding_norm, "token_embd_norm"},
          {names.final_norm, "output_norm"},
          {"lm_head", "output"},
          {names.attention_norm, "attn_norm"},
          {names.attention_post_norm, "post_attention_norm"},
          {names.mlp_norm, "ffn_norm"},
          {names.mlp_post_norm, "post_ffw_norm"},
          {attention + names.attention_output, "attn_output"},
          {attention + inputs[0], is_joined ? "attn_qkv" : "attn_q"},
          {is_joined ? "" : attention + inputs[1], "attn_k"},
          {is_joined ? "" : attention + inputs[2], "attn_v"},
          {attention + names.query_norm, "attn_q_norm"},
          {attention + names.key_norm, "attn_k_norm"},
          {attention + "sinks", "attn_sinks.weight"},
          {attention + "q_a_proj", "attn_q_a"},
          {attention + "q_a_layernorm", "attn_q_a_norm"},
          {attention + "q_b_proj", "attn_q_b"},
          {attention + "kv_a_proj_with_mqa", "attn_kv_a_mqa"},
          {attention + "kv_a_layernorm", "attn_kv_a_norm"},
          {attention + "kv_b_proj", "attn_kv_b"},
          {"linear_attn.in_proj_qkvz", "ssm_in"},
          {"linear_attn.in_proj_ba", "ssm_ba"},
          {"linear_attn.in_proj_qkv", "attn_qkv"},
          {"linear_attn.in_proj_z", "attn_gate"},
          {"linear_attn.in_proj_a", "ssm_alpha"},
          {"linear_attn.in_proj_b", "ssm_beta"},
          {"linear_attn.conv1d", "ssm_conv1d"},
          {"linear_attn.dt_bias", "ssm_dt.bias"},
          {"linear_attn.A_log", "ssm_a"},
          {"linear_attn.norm", "ssm_norm"},
          {"linear_attn.out_proj", "ssm_out"},
          {"conv.conv", "shortconv.conv"},
          {"conv.in_proj", "shortconv.in_proj"},
          {"conv.out_proj", "shortconv.out_proj"},
          {"embed_tokens_per_layer", "per_layer_token_embd"},
          {"per_layer_model_projection", "per_layer_model_proj"},
          {"per_layer_projection_norm", "per_layer_proj_norm"},
          {"per_layer_input_gate", "inp_gate"},
          {"per_layer_projection", "proj"},
          {"post_per_layer_input_norm", "post_norm"},
          {names.layer_scale, "layer_output_scale.weight"},
          {"pre_feedforward_layernorm", "ffn_norm"},
          {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
          {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
          {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
          {"router.proj", "ffn_gate_inp"},
          {"router.scale", "ffn_gate_inp.scale"},
          {"router.per_expert_scale", "ffn_down_exps.scale"},
          {"experts.gate_up_proj", "ffn_gate_up_exps.weight"},
          {"experts.down_proj", "ffn_down_exps.weight"},
          {mlp + names.gate, "ffn_gate"},
          {mlp + names.up, "ffn_up"},
          {mlp + names.down, "ffn_down"},
          {mlp + names.router, "ffn_gate_inp"},
          {router + "e_score_correction_bias", "exp_probs_b.bias"},
          {router + "moe_statics.e_score_correction_bias", "exp_probs_b.bias"},
          {mlp + "experts.gate_up_proj", "ffn_gate_up_exps.weight"},
          {mlp + "experts.gate_up_proj_bias", "ffn_gate_up_exps.bias"},
          {mlp + "experts.down_proj", "ffn_down_exps.weight"},
          {mlp + "experts.down_proj_bias", "ffn_down_exps.bias"},
          {shared + names.gate, "ffn_gate_shexp"},
          {shared + names.up, "ffn_up_shexp"},
          {shared + names.down, "ffn_down_shexp"},
          {mlp + "shared_expert_gate", "ffn_gate_inp_shexp"}};
}

class Placer {
 public:
  Placer(const Network& network, const GgufArchitecture& architecture)
      : spec_(network.spec()), architecture_(architecture), names_(gguf_names(spec_.names)) {
    for (const Linear& layer : network.linears) layers_[layer.weight] = &layer;
    for (const Parameter& parameter : network.parameters) {
      if (!parameter.in_mtp_head && part_of(spec_, parameter.name) == ModelPart::language)
        place(parameter);
    }
  }

  std::vector<GgufPlace> places;

 private:
  void place(const Parameter& parameter) {
    std::string name = parameter.name;
    if (name.starts_with(spec_.names.body)) name.erase(0, spec_.names.body.size());
    prefix_.clear();
    const LayerSpec* layer = nullptr;
    if (name.starts_with(spec_.names.layers + ".")) {
      name.erase(0, spec_.names.layers.size() + 1);
      layer = &spec_.layers.at(std::stoi(name));
      prefix_ = "blk." + name.substr(0, name.find('.') + 1);
      name.erase(0, name.find('.') + 1);
    }
    const bool has_ending = name.ends_with(".weight") || name.ends_with(".bias");
    const size_t dot = has_ending ? name.rfind('.') : name.size();
    const auto found = names_.find(name.substr(0, dot));
    if (found == names_.end()) {
      throw InputError("llama.cpp's {} has no place for tensor {}", architecture_.name,
                       parameter.name);
    }
    const std::string full = std::string(found->second) + name.substr(dot);
    const size_t end = std::min(full.find_last_of('.'), full.size());
    ending_ = full.substr(end);
    GgufPlace whole = whole_of(parameter, full.substr(0, end));
    if (layer == nullptr) return add(whole);
    if (whole.module == "ffn_gate_up_exps" && !architecture_.joins_experts)
      return split_experts(whole, std::get<ExpertsSpec>(layer->feed_forward));
    std::visit([&](const auto& mixer) { arrange(whole, mixer); }, layer->mixer);
  }

  GgufPlace whole_of(const Parameter& parameter, const std::string& module) {
    GgufPlace place{.module = module, .parameter = &parameter, .layer = layers_[&parameter]};
    place.shape = parameter.shape;
    if (parameter.in_by_out) std::swap(place.shape.end()[-1], place.shape.end()[-2]);
    const bool is_stack = place.is_stack = module.ends_with("_exps") && place.shape.size() > 1;
    if (!is_stack && (place.layer == nullptr || module == "ffn_gate_inp_shexp")) {
      if (place.shape.size() > 1) std::erase(place.shape, 1);
    }
    place.experts = is_stack ? place.shape[0] : 1;
    place.outputs = place.shape[is_stack ? 1 : 0];
    place.inputs = element_count(place.shape) / place.experts / place.outputs;
    place.rows = runs_of(0, place.outputs);
    if (spec_.norm == NormKind::rms_from_one && module.ends_with("_norm") && module != "ssm_norm")
      place.values = GgufPlace::Values::plus_one;
    return place;
  }

  void add(GgufPlace place) {
    if (architecture_.renamed.contains(place.module))
      place.module = architecture_.renamed.at(place.module);
    place.name = prefix_ + place.module + ending_;
    places.push_back(std::move(place));
  }

  void add_rows(GgufPlace place, std::string module, Indices rows) {
    place.shape[place.is_stack ? 1 : 0] = std::ssize(rows);
    place.module = std::move(module);
    place.rows = std::move(rows);
    add(std::move(place));
  }

  void split_experts(const GgufPlace& both, const ExpertsSpec& experts) {
    const int64_t width = both.outputs / 2;
    for (const int64_t part : {0, 1}) {
      add_rows(both, part == 0 ? "ffn_gate_exps" : "ffn_up_exps",
               experts.interleaved ? runs_of(part, 1, width, 2) : runs_of(part * width, width));
    }
  }

  template <class Mixer>
  void arrange(GgufPlace& place, const Mixer& /*mixer*/) {
    add(place);
  }

  void arrange(GgufPlace& place, const AttentionSpec& attention) {
    if (architecture_.rotates_neighbours && (place.module == "attn_q" || place.module == "attn_k"))
      swap_axes(place.rows, 0, 2, attention.head_size / 2, 1);
    add(place);
  }

  // llama.cpp turns queries into the latent space, so it has the keys' matrices transposed.
  void arrange(GgufPlace& place, const LatentAttentionSpec& attention) {
    if (place.module != "attn_kv_b") return add(place);
    const int64_t keys = attention.plain_size, values = attention.value_size;
    GgufPlace turned = place;
    turned.module = "attn_k_b";
    turned.rows = runs_of(0, keys, attention.heads, keys + values);
    turned.shape = {attention.heads, attention.rank, keys};
    turned.turns_heads = true;
    add(turned);
    place.module = "attn_v_b";
    place.rows = runs_of(keys, values, attention.heads, keys + values);
    place.shape = {attention.heads, values, attention.rank};
    add(place);
  }

  void arrange(GgufPlace& place, const DeltaNetSpec& net) {
    const std::string& module = place.module;
    const int64_t shared = net.value_heads / net.key_heads;
    if (module == "ssm_a") place.values = GgufPlace::Values::minus_exp;
    // Qwen3-Next has each key head's share of the queries, keys, values and gates together.
    if (module == "ssm_in") {
      const int64_t keys = net.key_size, values = shared * net.value_size;
      const auto part = [&](int64_t first, int64_t count) {
        return runs_of(first, count, net.key_heads, 2 * (keys + values));
      };
      Indices rows = part(0, keys);
      for (const Indices& more : {part(keys, keys), part(2 * keys, values)})
        rows.insert(rows.end(), more.begin(), more.end());
      add_rows(place, "attn_qkv", rows);
      return add_rows(place, "attn_gate", part(2 * keys + values, values));
    }
    if (net.joins_inputs) return add(place);
    // In Qwen3.5's files, the value heads take the key heads in turn.
    const auto in_turn = [&](Indices& indices, int64_t size) {
      swap_axes(indices, std::ssize(indices) - net.value_heads * size, net.key_heads, shared, size);
    };
    if (module == "attn_qkv" || module == "attn_gate" || module == "ssm_conv1d") {
      in_turn(place.rows, net.value_size);
    } else if (module == "ssm_out" && shared > 1) {
      place.columns = runs_of(0, place.inputs);
      in_turn(place.columns, net.value_size);
    } else if (module.starts_with("ssm_") && module != "ssm_norm" && module != "ssm_out") {
      in_turn(place.rows, 1);
    }
    add(place);
  }

  const ModelSpec& spec_;
  const GgufArchitecture& architecture_;
  std::map<std::string, std::string_view> names_;
  std::map<const Parameter*, const Linear*> layers_;
  std::string prefix_, ending_;  // Of the name of the tensor that is being placed.
};

}  // namespace

std::vector<float> GgufPlace::gather(std::vector<float> matrix) const {
  if (copies_rows() && std::ssize(rows) == outputs && std::ranges::is_sorted(rows)) return matrix;
  std::vector<float> own(rows.size() * inputs);
  for (size_t i = 0; i < rows.size(); ++i) {
    const float* row = &matrix[rows[i] * inputs];
    if (columns.empty()) std::copy_n(row, inputs, &own[i * inputs]);
    for (size_t j = 0; j < columns.size(); ++j) own[i * inputs + j] = row[columns[j]];
  }
  if (values != Values::same) {
    for (float& value : own) value = values == Values::plus_one ? value + 1 : -std::exp(value);
  }
  if (!turns_heads) return own;
  matrix.resize(own.size());
  transpose_each(own.data(), shape[0], shape[2], shape[1], matrix.data());
  return matrix;
}

void GgufPlace::scatter(const GgufTensor& tensor, int64_t expert, float* matrix) const {
  const BlockFormat& format = tensor.format();
  const auto count = std::ssize(rows);
  const char* data = tensor.bytes.data() + expert * format.bytes_for(count * inputs);
  if (copies_rows() && inputs % format.elements == 0) {
    return parallel_ranges(count, (1 << 16) / inputs, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        format.decode(data + i * format.bytes_for(inputs), inputs / format.elements,
                      matrix + rows[i] * inputs);
      }
    });
  }
  std::vector<float> own(count * inputs);
  format.decode(data, count * inputs / format.elements, own.data());
  if (turns_heads)
    transpose_each(std::vector(own).data(), shape[0], shape[1], shape[2], own.data());
  if (values != Values::same) {
    for (float& value : own) value = values == Values::plus_one ? value - 1 : std::log(-value);
  }
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < inputs; ++j)
      matrix[rows[i] * inputs + (columns.empty() ? j : columns[j])] = own[i * inputs + j];
  }
}

std::vector<GgufPlace> gguf_places(const Network& network, const GgufArchitecture& architecture) {
  return Placer(network, architecture).places;
}

std::vector<std::span<const GgufPlace>> by_parameter(std::span<const GgufPlace> places) {
  std::vector<std::span<const GgufPlace>> groups;
  while (!places.empty()) {
    size_t count = 1;
    while (count < places.size() && places[count].parameter == places[0].parameter) ++count;
    groups.push_back(places.first(count));
    places = places.subspan(count);
  }
  return groups;
}

void read_gguf_parameter(const GgufFile& file, std::span<const GgufPlace> places, float* values) {
  const GgufPlace& first = places[0];
  const int64_t size = first.outputs * first.inputs;
  std::vector<float> turned(first.parameter->in_by_out ? size : 0);
  for (int64_t expert = 0; expert < first.experts; ++expert, values += size) {
    for (const GgufPlace& place : places)
      place.scatter(file.tensors.at(place.name), expert, turned.empty() ? values : turned.data());
    if (!turned.empty()) transpose_each(turned.data(), 1, first.outputs, first.inputs, values);
  }
  for (const GgufPlace& place : places) {
    const GgufTensor& tensor = file.tensors.at(place.name);
    tensor.file->release(tensor.bytes);
  }
}

}  // namespace proa
