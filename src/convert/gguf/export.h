// Exports a model or an adapter as GGUF, for llama.cpp and Ollama.
#pragma once

#include "convert/fidelity.h"
#include "convert/modelfile.h"
#include "models/gguf/places.h"
#include "models/model.h"
#include "recipe/recipe.h"

namespace proa {

// Writes a model, with any adapter merged, as llama.cpp reads it. `path` is a file that ends in
// .gguf, or else a new or empty folder, which gets model.gguf and a Modelfile for Ollama. The
// report is on these rows.
ExportReport export_gguf(const ModelSource& source, const fs::path& tokenizer_folder,
                         const std::optional<std::string>& chat_template, QuantType type,
                         const fs::path& path, std::span<const Example> rows);

// The same for an embedder, which gets no Modelfile and no report. Returns the file.
fs::path export_gguf_embedder(const ModelSource& source, QuantType type, const fs::path& path);

// Writes the adapter alone, for llama.cpp's --lora, and returns the file. A folder gets
// adapter.gguf.
fs::path export_gguf_adapter(const ModelSource& source, const fs::path& path);

// A model as GGUF describes it.
struct GgufModel {
  const GgufArchitecture& architecture;
  std::vector<GgufPlace> places;
  std::map<std::string, std::vector<float>> rope_tensors;
};

// Adds the model's sizes to the metadata. Throws InputError for what GGUF cannot express.
GgufModel describe_for_gguf(Json& metadata, const Model& model);

// The same for an embedder, with its tokenizer.
GgufModel describe_embedder_for_gguf(Json& metadata, const Model& model,
                                     const fs::path& tokenizer_folder);

// Adds the tokenizer and the chat template. Throws InputError for what GGUF cannot express.
PromptFormat add_tokenizer(Json& metadata, const Model& model, const fs::path& folder,
                           const std::optional<std::string>& chat_template);

// The type that a tensor has in an export of this `quant_type`.
GgufType type_in_mix(QuantType mix, const GgufPlace& place, const ModelSpec& spec);

// llama.cpp's number for such an export.
int64_t file_type_of(QuantType mix);

}  // namespace proa
