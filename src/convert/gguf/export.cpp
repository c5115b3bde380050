#include "convert/gguf/export.h"

#include <nlohmann/json.hpp>

#include "convert/export.h"
#include "core/log.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "models/adapter.h"
#include "models/companions.h"

namespace proa {
namespace {

// One expert's matrix. Reading it neither joins nor decodes the others.
Tensor matrix_of_expert(const Model& model, const Parameter& stack, int64_t expert) {
  const auto own = [&](const Tensor& all) {
    return reshape(slice(all, 0, expert, expert + 1), {all.extent(1), -1});
  };
  if (!stack.is_edited && stack.replacement == nullptr) {
    const StoredModel::Entries entries = model.stored.entries_of(stack);
    if (entries.size() > 1) {
      Tensors parts;
      for (size_t part = 0; part < stack.parts.size(); ++part)
        parts.push_back(model.stored.read(*entries[expert * stack.parts.size() + part]));
      return concat(parts, 0);
    }
  }
  if (!stack.is_quantized()) return own(stack.value());
  Quantized piece = *stack.quantized;
  piece.codes = own(piece.codes);
  piece.scales = own(piece.scales);
  if (piece.offsets) piece.offsets = own(piece.offsets);
  return stack.in_by_out ? transpose(dequantize(piece)) : dequantize(piece);
}

std::vector<float> merged_values(const Model& model, const GgufPlace& place, int64_t expert) {
  const Parameter& parameter = *place.parameter;
  const bool is_stack = place.is_stack;
  Tensor x =
      cast(is_stack ? matrix_of_expert(model, parameter, expert) : parameter.value(), DType::f32);
  if (place.layer != nullptr && place.layer->lora)
    x = x + place.layer->update(is_stack ? std::optional(expert) : std::nullopt);
  std::vector<float> matrix = to_vector<float>(parameter.in_by_out ? transpose(x) : x);
  if (expert + 1 == place.experts && !parameter.is_edited)
    release_pages(model.stored.entries_of(parameter));
  return place.gather(std::move(matrix));
}

std::vector<GgufSource> tensors_of(const Model& model, const GgufModel& described, QuantType mix) {
  std::vector<GgufSource> tensors;
  tensors.reserve(described.rope_tensors.size() + described.places.size());
  for (const auto& [name, values] : described.rope_tensors) {
    tensors.push_back({name, {std::ssize(values)}, GgufType::f32, 1, [values = values](int64_t) {
                         return values;
                       }});
  }
  const ModelSpec& spec = model.network.spec();
  for (const GgufPlace& place : described.places) {
    GgufSource tensor{place.name, place.shape, type_in_mix(mix, place, spec), place.experts,
                      [&](int64_t expert) { return merged_values(model, place, expert); }};
    tensors.push_back(tensor);
    if (!described.architecture.needs_head || !spec.tied_head || place.module != "token_embd")
      continue;
    tensor.name = "output.weight";
    tensors.push_back(tensor);
  }
  return tensors;
}

void require_finite_weights(const Model& model) {
  const ModelSource& source = model.source;
  require_finite(model.stored.tensors(), source.name);
  if (!source.adapter.empty())
    require_finite(read_weights_file(adapter_weights_file(source.adapter)),
                   source.adapter.string());
}

void add_file_type(Json& metadata, QuantType type) {
  metadata["general.file_type"] = file_type_of(type);
  metadata["general.quantization_version"] = 2;
}

// Gives a second copy of a model the values that the file has, each when it is first read.
void take_values(Model& copy, const GgufFile& file, std::span<const GgufPlace> places) {
  std::map<std::string, std::span<const GgufPlace>> by_name;
  for (const auto group : by_parameter(places)) by_name[group[0].parameter->name] = group;
  for (Linear& layer : copy.network.linears) layer.lora.reset();
  for (Parameter& parameter : copy.network.parameters) {
    if (!by_name.contains(parameter.name)) continue;
    const auto fill = [&file, own = by_name.at(parameter.name)](std::byte* to) {
      read_gguf_parameter(file, own, reinterpret_cast<float*>(to));
    };
    const TensorType type{DType::f32, parameter.shape};
    parameter.stored = constant(type, std::make_shared<Buffer>(type.bytes(), fill));
    parameter.quantized.reset();
    parameter.replacement = nullptr;
  }
  copy.network.quantized_head.reset();
}

}  // namespace

fs::path export_gguf_embedder(const ModelSource& source, QuantType type, const fs::path& path) {
  const NewOutput::Kind kind = kind_of_output(path, ".gguf");
  const bool is_file = kind == NewOutput::Kind::file;
  NewOutput staged("export_path", path, kind);
  const Model model(as_exported(source), Weights::stored);
  require_finite_weights(model);
  Json metadata;
  const GgufModel described =
      describe_embedder_for_gguf(metadata, model, source.tokenizer_folder());
  add_file_type(metadata, type);
  write_gguf(is_file ? staged.path() : staged.path() / "model.gguf", metadata,
             tensors_of(model, described, type));
  staged.commit();
  return is_file ? path : path / "model.gguf";
}

ExportReport export_gguf(const ModelSource& source, const fs::path& tokenizer_folder,
                         const std::optional<std::string>& chat_template, QuantType type,
                         const fs::path& path, std::span<const Example> rows) {
  const NewOutput::Kind kind = kind_of_output(path, ".gguf");
  const bool is_file = kind == NewOutput::Kind::file;
  NewOutput staged("export_path", path, kind);
  Model model(as_exported(source), Weights::stored);
  require_finite_weights(model);
  Json metadata;
  const GgufModel described = describe_for_gguf(metadata, model);
  add_file_type(metadata, type);
  const PromptFormat prompt_format =
      add_tokenizer(metadata, model, tokenizer_folder, chat_template);
  const fs::path target = is_file ? path : path / "model.gguf";
  if (!is_file)
    write_file(staged.path() / "Modelfile",
               modelfile(prompt_format, generation_config(model.source)));
  write_gguf(is_file ? staged.path() : staged.path() / target.filename(), metadata,
             tensors_of(model, described, type));
  staged.commit();
  if (model.network.spec().vision)
    inform("the file has the language model, without the vision tower");
  const GgufFile written = read_gguf(target);
  Model rounded(model.source, Weights::stored);
  take_values(rounded, written, described.places);
  return {target, static_cast<int64_t>(fs::file_size(target)),
          compare_models(model, rounded, rows)};
}

}  // namespace proa
