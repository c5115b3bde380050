#include "convert/gguf_export.h"

#include "convert/export.h"
#include "models/companions.h"

namespace proa {
namespace {

// llama.cpp's name for a file most of whose tensors have this type.
int64_t file_type(GgufType type) {
  static const std::map<GgufType, int64_t> kNumbers{
      {GgufType::f16, 1}, {GgufType::q4_0, 2}, {GgufType::q8_0, 7}, {GgufType::q4_k, 14}};
  return kNumbers.at(type);
}

// Ollama takes the template from the GGUF file.
std::string modelfile(const Model& model, const std::vector<std::string>& stops) {
  std::string text = "FROM ./model.gguf\n";
  for (const std::string& stop : stops) text += fmt::format("PARAMETER stop \"{}\"\n", stop);
  const Config settings = generation_config(model.source);
  if (!settings.flag("do_sample", false)) return text + "PARAMETER temperature 0\n";
  for (const char* key : {"temperature", "top_k", "top_p"}) {
    if (settings.has(key)) text += fmt::format("PARAMETER {} {}\n", key, settings.number(key));
  }
  return text;
}

}  // namespace

fs::path export_gguf(const ModelSource& source, const fs::path& tokenizer_folder,
                     const std::optional<std::string>& chat_template, GgufType type,
                     const fs::path& path) {
  const bool is_file = path.extension() == ".gguf";
  if (is_file && fs::exists(path))
    throw InputError("export_path: {} exists; remove it or choose another", path.string());
  require_vacant("export_path", path);
  const Model model(as_exported(source), Weights::stored);
  GgufWriter file;
  add_architecture(file, model, type);
  file.set_count("general.file_type", file_type(type));
  file.set_count("general.quantization_version", 2);
  const std::vector<std::string> stops =
      add_tokenizer(file, model, tokenizer_folder, chat_template);
  if (is_file) {
    file.write(path);
    return path;
  }
  StagedFolder staged(path);
  file.write(staged.path() / "model.gguf");
  write_file(staged.path() / "Modelfile", modelfile(model, stops));
  staged.commit();
  return path / "model.gguf";
}

}  // namespace proa
