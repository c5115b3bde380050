#include "models/companions.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "models/custom_code.h"
#include "models/families/registry.h"
#include "models/processor_files.h"
#include "text/deepseek_template.h"
#include "text/tokenizer/extend.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

// transformers can tell the class by config.json, but an adapter's folder has none.
void name_tokenizer_class(const fs::path& from, const fs::path& folder) {
  const Config config = Config::read_if_present(from / "config.json");
  if (find_family(config) == nullptr) return;
  const std::string name = describe(config).names.tokenizer_class;
  const fs::path file = folder / "tokenizer_config.json";
  const bool has_tokenizer = fs::exists(folder / "tokenizer.json") ||
                             fs::exists(folder / "vocab.txt") || fs::exists(folder / "vocab.json");
  Json settings = fs::exists(file) ? read_json_object(file) : Json::object();
  // Only PaddleNLP has a class of this name.
  const bool is_named =
      settings.contains("tokenizer_class") && settings["tokenizer_class"] != "ErnieTokenizer";
  if (name.empty() || !has_tokenizer || is_named) return;
  settings["tokenizer_class"] = name;
  write_json(file, settings);
}

// Few programs read SentencePiece's and Mistral's own files, so their tokenizer.json is saved.
void save_converted_tokenizer(const fs::path& from, const fs::path& folder) {
  const fs::path file = find_tokenizer_file(from);
  if (file.extension() != ".model" && file.filename() != "tekken.json") return;
  try {
    write_tokenizer_json(folder, read_tokenizer_json(from));
  } catch (const InputError& error) {
    // A run on token ids never read the tokenizer, and must not lose its weights to it.
    warn("no tokenizer.json is saved: {}", error.what());
  }
}

}  // namespace

Config generation_config(const ModelSource& source) {
  constexpr std::string_view kFile = "generation_config.json";
  const bool from_adapter = !source.adapter.empty() && fs::exists(source.adapter / kFile);
  return Config::read_if_present((from_adapter ? source.adapter : source.folder) / kFile);
}

RowMapping with_remembered_columns(RowMapping given, const ModelSource& source) {
  for (const fs::path& folder : {source.adapter, source.folder}) {
    if (!given.chosen.empty() || !given.columns.empty()) break;
    given.chosen = RowMapping::remembered_in(folder).chosen;
    given.is_remembered = !given.chosen.empty();
  }
  return given;
}

void save_companions(const ModelSource& source, const fs::path& tokenizer_folder,
                     const std::optional<std::string>& chat_template, const fs::path& folder) {
  const auto copy = [&](const fs::path& from, const char* name) {
    if (!from.empty() && fs::exists(from / name)) copy_companion(from / name, folder / name);
  };
  copy(source.folder, "generation_config.json");
  copy(source.adapter, "generation_config.json");
  copy(source.folder, kColumnsFile);
  copy(source.adapter, kColumnsFile);
  save_processor_files(source, folder);
  // These say how an embedding is pooled. A model that was given another head must not have them.
  if (const auto head =
          fs::exists(source.folder / "modules.json") ? source.find_head() : std::nullopt;
      head && head->task == Task::embedding) {
    fs::create_directories(folder / "1_Pooling");
    for (const char* name : {"modules.json", "1_Pooling/config.json", "sentence_bert_config.json",
                             "config_sentence_transformers.json"}) {
      copy(source.folder, name);
    }
  }
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "vocab.json", "merges.txt", "vocab.txt", "tokenizer.model"}) {
    copy(tokenizer_folder, name);
  }
  save_converted_tokenizer(tokenizer_folder, folder);
  name_tokenizer_class(tokenizer_folder, folder);
  // Readers prefer tool_use.jinja for rows with tools, so a chosen template must stand without it.
  const fs::path others = "additional_chat_templates";
  std::error_code has_none;
  for (const fs::path& file : fs::directory_iterator(tokenizer_folder / others, has_none)) {
    if (file.extension() != ".jinja" || (chat_template && file.stem() == "tool_use")) continue;
    fs::create_directories(folder / others);
    copy(tokenizer_folder, (others / file.filename()).c_str());
  }
  if (!chat_template) {
    copy(tokenizer_folder, "chat_template.jinja");
    copy(tokenizer_folder, "chat_template.json");
    for (const char* script : kDeepSeekScripts) {
      if (fs::exists(tokenizer_folder / script))
        fs::create_directories((folder / script).parent_path());
      copy(tokenizer_folder, script);
    }
    return;
  }
  write_file(folder / "chat_template.jinja", *chat_template);
  // Some readers look only here.
  const fs::path settings_file = folder / "tokenizer_config.json";
  if (!fs::exists(settings_file)) return;
  Json settings = read_json_object(settings_file);
  if (settings.contains("chat_template") && settings["chat_template"] != *chat_template) {
    settings["chat_template"] = *chat_template;
    write_json(settings_file, settings);
  }
}

}  // namespace proa
