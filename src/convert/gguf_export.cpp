#include "convert/gguf_export.h"

#include <cstring>

#include "convert/export.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "models/adapter.h"
#include "models/companions.h"

namespace proa {
namespace {

// llama.cpp's name for a file most of whose tensors have this type.
int64_t file_type(GgufType type) {
  static const std::map<GgufType, int64_t> kNumbers{
      {GgufType::f16, 1}, {GgufType::q4_0, 2}, {GgufType::q8_0, 7}, {GgufType::q4_k, 14}};
  return kNumbers.at(type);
}

// Gives a second copy of a model the values that the file has, each when it is first read.
void round_weights(Model& copy, const Model& model, const GgufTypes& types) {
  std::map<std::string, const Linear*> adapted;
  for (const Linear& layer : model.network.linears) {
    if (layer.lora) adapted[layer.weight->name] = &layer;
  }
  for (Linear& layer : copy.network.linears) layer.lora.reset();
  for (Parameter& parameter : copy.network.parameters) {
    const auto fill = [before = parameter, layer = adapted[parameter.name],
                       type = types.at(parameter.name)](std::byte* to) {
      Tensor x = cast(before.value(), DType::f32);
      if (layer != nullptr) x = x + layer->update();
      if (before.in_by_out) x = transpose(x);
      std::vector<float> values = to_vector<float>(x);
      round_to_blocks(type, values);
      if (before.in_by_out) values = to_vector<float>(transpose(tensor(values, x.shape())));
      std::memcpy(to, values.data(), values.size() * sizeof(float));
    };
    const TensorType type{DType::f32, parameter.shape};
    parameter.stored = constant(type, std::make_shared<Buffer>(type.bytes(), fill));
    parameter.quantized.reset();
    parameter.replacement = nullptr;
  }
}

}  // namespace

ExportReport export_gguf(const ModelSource& source, const fs::path& tokenizer_folder,
                         const std::optional<std::string>& chat_template, GgufType type,
                         const fs::path& path, std::span<const Example> rows) {
  const NewOutput::Kind kind = kind_of_output(path, ".gguf");
  const bool is_file = kind == NewOutput::Kind::file;
  NewOutput staged("export_path", path, kind);
  Model model(as_exported(source), Weights::stored);
  require_finite(model.stored.tensors(), source.name);
  if (!source.adapter.empty())
    require_finite(read_weights_file(adapter_weights_file(source.adapter)),
                   source.adapter.string());
  GgufWriter file;
  const GgufTypes types = add_architecture(file, model, type);
  file.set_count("general.file_type", file_type(type));
  file.set_count("general.quantization_version", 2);
  const PromptFormat prompt_format = add_tokenizer(file, model, tokenizer_folder, chat_template);
  const std::string description =
      is_file ? "" : modelfile(prompt_format, generation_config(model.source));
  const fs::path target = is_file ? path : path / "model.gguf";
  if (is_file) {
    file.write(staged.path());
  } else {
    file.write(staged.path() / target.filename());
    write_file(staged.path() / "Modelfile", description);
  }
  staged.commit();
  Model rounded(model.source, Weights::stored);
  round_weights(rounded, model, types);
  return {target, static_cast<int64_t>(fs::file_size(target)),
          compare_models(model, rounded, rows)};
}

}  // namespace proa
