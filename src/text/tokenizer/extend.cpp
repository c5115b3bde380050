#include "text/tokenizer/extend.h"

#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

std::shared_ptr<const fs::path> temporary_folder() {
  std::string name = fs::temp_directory_path() / "proa-tokenizer-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw Error("{}: cannot create the folder: {}", name, std::strerror(errno));
  return {new fs::path(name), [](const fs::path* folder) {
            std::error_code ignored;
            fs::remove_all(*folder, ignored);
            delete folder;
          }};
}

// Unlike fs::copy, this follows no link out of the studio's workspace.
void copy_by_reading(const fs::path& from, const fs::path& to) {
  if (!fs::is_directory(from)) return write_file(to, read_file(from));
  fs::create_directory(to);
  for (const fs::path& file : fs::directory_iterator(from))
    copy_by_reading(file, to / file.filename());
}

}  // namespace

std::shared_ptr<const fs::path> extend_tokenizer(const fs::path& folder,
                                                 std::span<const std::string> tokens) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  std::shared_ptr<const fs::path> copy = temporary_folder();
  // The slow tokenizers' files stay behind, since they would lack the tokens.
  for (const char* name : {"config.json", "special_tokens_map.json", "chat_template.jinja",
                           "chat_template.json", "additional_chat_templates"}) {
    if (fs::exists(folder / name)) copy_by_reading(folder / name, *copy / name);
  }
  const fs::path settings_file = folder / "tokenizer_config.json";
  Json settings = fs::exists(settings_file) ? read_json_object(settings_file) : Json::object();
  // Not ordered, because finding a key among the whole vocabulary would then take linear time.
  nlohmann::json file = nlohmann::json::parse(read_tokenizer_json(folder));
  nlohmann::json& added = file["added_tokens"];
  // Tokens that only the settings declare come first, or the library would give their ids away.
  for (const AddedToken& token : tokenizer.added_tokens().subspan(added.size())) {
    added.push_back({{"id", token.id},
                     {"content", token.content},
                     {"single_word", token.single_word},
                     {"lstrip", token.lstrip},
                     {"rstrip", token.rstrip},
                     {"normalized", token.normalized},
                     {"special", token.special}});
  }
  int32_t next = tokenizer.size();
  for (const std::string& token : tokens) {
    if (std::any_of(added.begin(), added.end(),
                    [&](const auto& each) { return each["content"] == token; }))
      continue;
    const std::optional<int32_t> known = tokenizer.token_to_id(token);
    const int32_t id = known ? *known : next++;
    added.push_back({{"id", id},
                     {"content", token},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"normalized", false},
                     {"special", true}});
  }
  write_json(*copy / "tokenizer_config.json", settings);
  write_tokenizer_json(*copy, file.dump());
  return copy;
}

void write_tokenizer_json(const fs::path& folder, const std::string& text) {
  write_file(folder / "tokenizer.json", text);
  const fs::path settings_file = folder / "tokenizer_config.json";
  if (!fs::exists(settings_file)) return;
  Json settings = read_json_object(settings_file);
  if (!settings.contains("added_tokens_decoder")) return;
  nlohmann::json file = nlohmann::json::parse(text);
  for (nlohmann::json& token : file["added_tokens"]) {
    const std::string id = token["id"].dump();
    token.erase("id");
    settings["added_tokens_decoder"].emplace(id, Json(token));
  }
  write_json(settings_file, settings);
}

}  // namespace proa
