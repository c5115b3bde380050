#include "io/gguf/folder.h"

#include <nlohmann/json.hpp>

#include "core/checksum.h"
#include "core/error.h"
#include "core/paths.h"
#include "io/gguf/architectures.h"
#include "io/gguf/vocabulary.h"

namespace proa {
namespace {

// A change to what the folders hold needs a new number, so that cached ones are not used.
constexpr int kFolderVersion = 1;

// Each layer is quantized in its own way. Plans go by this scheme, which is near most of them.
Json quantization_for(const GgufFile& file) {
  int64_t narrow = 0, wide = 0;
  for (const auto& [name, tensor] : file.tensors) {
    if (tensor.type == GgufType::mxfp4 && architecture_of(file).name == "gpt-oss")
      return {{"quant_method", "mxfp4"}};
    if (tensor.format().run > 0)
      (tensor.format().is_narrow() ? narrow : wide) += element_count(tensor.shape);
  }
  if (narrow + wide == 0) return {};
  Json scheme{{"quant_method", "compressed-tensors"}, {"format", "pack-quantized"}};
  scheme["config_groups"]["all"]["weights"] = {
      {"num_bits", narrow > wide ? 4 : 8}, {"strategy", "group"}, {"group_size", 32}};
  return scheme;
}

}  // namespace

bool names_gguf_file(const fs::path& name) {
  std::error_code unreadable;
  return lower_case(name.extension().native()) == ".gguf" && !fs::is_directory(name, unreadable);
}

bool is_gguf_folder(const fs::path& folder) {
  std::error_code unreadable;
  return fs::is_symlink(folder / kGgufLink, unreadable);
}

std::map<std::string, std::string> files_from_gguf(const GgufFile& file) {
  Json config = config_from_gguf(file);
  std::map<std::string, std::string> files = tokenizer_files_from_gguf(file);
  const GgufType type = file.tensors.at("token_embd.weight").type;
  config["dtype"] = type == GgufType::f16    ? "float16"
                    : type == GgufType::bf16 ? "bfloat16"
                                             : "float32";
  for (const std::string role : {"bos", "eos"}) {
    const std::string key = "tokenizer.ggml." + role + "_token_id";
    config[role + "_token_id"] = file.metadata.json().value(key, Json());
  }
  config["pad_token_id"] = nullptr;
  if (const Json scheme = quantization_for(file); !scheme.is_null())
    config["quantization_config"] = scheme;
  files["config.json"] = to_json_line(config);
  return files;
}

fs::path folder_for_gguf(const fs::path& file) {
  std::error_code unreadable;
  if (!fs::exists(file, unreadable)) throw InputError("{}: there is no such file", file.string());
  const std::optional<fs::path> cache = cache_home();
  if (!cache) throw InputError("{}: reading GGUF needs a cache; set XDG_CACHE_HOME", file.string());
  // Links are not followed, since the other parts of a split file lie beside the name.
  const fs::path whole = fs::absolute(file);
  const std::string key = fmt::format("{} {} {}", kFolderVersion, whole.string(), stamp_of(file));
  fs::path folder = *cache / "proa/gguf" / checksum_of_text(key);
  if (is_gguf_folder(folder) && fs::exists(folder / "config.json")) return folder;
  const std::map<std::string, std::string> files = files_from_gguf(read_gguf(file));
  fs::create_directories(folder);
  for (const auto& [name, text] : files) write_file(folder / name, text);
  // The link comes last, and marks the folder as whole. Another rank may have made it meanwhile.
  fs::create_symlink(whole, folder / kGgufLink, unreadable);
  if (!is_gguf_folder(folder))
    throw Error("{}: cannot make a link there: {}", folder.string(), unreadable.message());
  return folder;
}

}  // namespace proa
