// A LoRA adapter as a GGUF file of its own, which llama.cpp adds to a base as it runs.
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "convert/export.h"
#include "convert/gguf/export.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

[[noreturn]] void refuse_adapter(const Model& model, std::string_view what) {
  throw InputError("{}: llama.cpp cannot apply {}; merge the adapter with export_format=gguf",
                   model.source.adapter.string(), what);
}

// llama.cpp loads factors for these, but multiplies by their weights without them.
bool is_never_adapted(const GgufPlace& place, const ModelSpec& spec) {
  if (std::holds_alternative<CompressedAttentionSpec>(spec.layers[0].mixer))
    return place.is_table() || place.module == "attn_output_a";
  if (std::holds_alternative<LatentAttentionSpec>(spec.layers[0].mixer))
    return place.module.starts_with("indexer") ||
           (place.module.starts_with("attn_") && place.module != "attn_output");
  return place.module == "token_embd" || place.module == "per_layer_model_proj";
}

// The file's alpha is 0, which means no scaling, so the second factor has each layer's own scale.
void add_factors(std::vector<GgufSource>& tensors, const GgufPlace& place) {
  const Lora& lora = *place.layer->lora;
  const int64_t rank = lora.b->shape.back();
  GgufPlace first = place, second = place;
  first.outputs = second.inputs = rank;
  first.rows.resize(rank);
  std::iota(first.rows.begin(), first.rows.end(), 0);
  second.columns.clear();
  const auto add = [&](const char* ending, const GgufPlace& part, const Parameter* factor,
                       double scale) {
    Shape shape{std::ssize(part.rows), part.inputs};
    if (part.is_stack) shape.insert(shape.begin(), part.experts);
    const auto read = [=](int64_t expert) {
      const Tensor all = reshape(factor->value(), {part.experts, -1});
      return part.gather(
          to_vector<float>(cast(slice(all, 0, expert, expert + 1), DType::f32) * scale));
    };
    tensors.push_back({part.name + ending, shape, GgufType::f32, part.experts, read});
  };
  if (place.shape.size() == 1) {  // The file has a layer with one output as a vector.
    second.outputs = 1;
    second.rows = {0};
    first.inputs = place.outputs;
  }
  add(".lora_a", first, lora.a, 1);
  add(".lora_b", second, lora.b, lora.scale);
}

}  // namespace

fs::path export_gguf_adapter(const ModelSource& source, const fs::path& path) {
  if (source.adapter.empty())
    throw InputError("export_format=gguf_lora writes an adapter; set lora_path");
  if (!source.merged_adapters.empty()) {
    throw InputError("{} needs {} merged into its base; merge them all with export_format=gguf",
                     source.adapter.string(), source.merged_adapters.back().string());
  }
  const NewOutput::Kind kind = kind_of_output(path, ".gguf");
  NewOutput staged("export_path", path, kind);
  const Model model(source, Weights::stored);
  Json unused;
  const GgufModel described = describe_for_gguf(unused, model);
  std::vector<GgufSource> tensors;
  std::set<const Parameter*> written;
  for (const GgufPlace& place : described.places) {
    if (place.layer == nullptr || !place.layer->lora) continue;
    if (is_never_adapted(place, model.network.spec()))
      refuse_adapter(model, "LoRA on " + place.layer->name);
    add_factors(tensors, place);
    written.insert({place.layer->lora->a, place.layer->lora->b});
  }
  for (const Parameter& parameter : model.lora_parameters) {
    if (!written.contains(&parameter)) refuse_adapter(model, "tensor " + parameter.name);
  }
  if (!source.added_tokens().empty()) refuse_adapter(model, "new tokens");
  const bool is_file = kind == NewOutput::Kind::file;
  fs::path target = is_file ? path : path / "adapter.gguf";
  write_gguf(is_file ? staged.path() : staged.path() / target.filename(),
             {{"general.architecture", described.architecture.name},
              {"general.type", "adapter"},
              {"adapter.type", "lora"},
              {"adapter.lora.alpha", 0.0}},
             tensors);
  staged.commit();
  return target;
}

}  // namespace proa
