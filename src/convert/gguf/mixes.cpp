// Which type each tensor has in an export. The mixes give their bits to the same tensors as
// llama.cpp's of the same names do.
#include <algorithm>

#include "convert/gguf/export.h"

namespace proa {
namespace {

using enum GgufType;

struct Mix {
  int64_t file_type;
  GgufType usual;
  GgufType head;
  GgufType embedding;  // Unless it is the head too.
  bool is_medium = false;
};

const Mix& mix_of(QuantType type) {
  static const std::map<QuantType, Mix> kMixes{{QuantType::none, {1, f16, f16, f16}},
                                               {QuantType::f16, {1, f16, f16, f16}},
                                               {QuantType::q8_0, {7, q8_0, q8_0, q8_0}},
                                               {QuantType::q4_0, {2, q4_0, q8_0, q8_0}},
                                               {QuantType::q4_k, {14, q4_k, q8_0, q8_0}},
                                               {QuantType::q4_k_m, {15, q4_k, q6_k, q4_k, true}},
                                               {QuantType::q5_k_m, {17, q5_k, q6_k, q5_k, true}},
                                               {QuantType::q6_k, {18, q6_k, q6_k, q6_k}}};
  return kMixes.at(type);
}

// The first and last eighths of the layers, and every third between them.
bool is_sensitive(int64_t layer, int64_t layers) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

GgufType wanted_type(const Mix& mix, const GgufPlace& place, const ModelSpec& spec) {
  const std::string& module = place.module;
  if (module == "token_embd") return spec.tied_head ? mix.head : mix.embedding;
  if (module == "output") return mix.head;
  if (module == "per_layer_token_embd") return mix.embedding;
  if (module == "per_layer_model_proj") return f16;
  if (!mix.is_medium || !place.name.starts_with("blk.")) return mix.usual;
  // With few experts, keys and values are so small a part of the file that more bits cost nothing.
  const auto* experts = std::get_if<ExpertsSpec>(&spec.layers.back().feed_forward);
  if (experts != nullptr && experts->router.experts == 8) {
    if (module == "attn_k" || module == "attn_v") return q8_0;
    if (module == "attn_output") return q5_k;
  }
  const bool may_get_more =
      module == "attn_v" || module == "attn_qkv" || module.starts_with("ffn_down");
  return may_get_more && is_sensitive(std::stoi(place.name.substr(4)), std::ssize(spec.layers))
             ? q6_k
             : mix.usual;
}

}  // namespace

GgufType type_in_mix(QuantType mix, const GgufPlace& place, const ModelSpec& spec) {
  const bool is_table = place.is_table();
  if (!is_table && (place.layer == nullptr || place.layer->kind == Linear::Kind::router ||
                    place.shape.size() == 1))
    return f32;
  GgufType type = wanted_type(mix_of(mix), place, spec);
  const Parameter& weight = *place.parameter;
  if (type != f16 && weight.is_quantized() && weight.quantized->quant_format == QuantFormat::fp4 &&
      !is_table && !place.layer->lora)
    type = mxfp4;
  const auto fits = [&] { return place.shape.back() % block_format(type)->elements == 0; };
  if (fits()) return type;
  // Blocks of 32 have coarser scales, so the mixes give them another bit.
  type = mix == QuantType::q4_k ? q4_0 : type == q4_k ? q5_0 : type == q5_k ? q5_1 : q8_0;
  return fits() ? type : f16;
}

int64_t file_type_of(QuantType mix) {
  return mix_of(mix).file_type;
}

}  // namespace proa
