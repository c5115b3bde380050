#include "convert/export.h"

#include "models/companions.h"

namespace proa {

void require_vacant(std::string_view key, const fs::path& path) {
  if (fs::exists(path) && (!fs::is_directory(path) || !fs::is_empty(path))) {
    throw InputError("{}: {} is not an empty folder; remove it or choose another", key,
                     path.string());
  }
  std::error_code error;
  fs::create_directories(fs::absolute(path).parent_path(), error);
  if (error) throw InputError("{}: cannot create {}: {}", key, path.string(), error.message());
}

bool claim_export_path(const fs::path& path, const fs::path& extension) {
  const bool is_file = path.extension() == extension;
  if (is_file && fs::exists(path))
    throw InputError("export_path: {} exists; remove it or choose another", path.string());
  require_vacant("export_path", path);
  return is_file;
}

ModelSource as_exported(ModelSource source) {
  if (source.adapter.empty()) source.coding = Coding::none;
  return source;
}

void export_model(const ModelSource& source, const fs::path& tokenizer_folder,
                  const std::optional<std::string>& chat_template, const fs::path& folder) {
  require_vacant("export_path", folder);
  const Model model(as_exported(source), Weights::stored);
  StagedFolder staged(folder);
  model.merged_files(false).write(staged.path());
  save_companions(source, tokenizer_folder, chat_template, staged.path());
  staged.commit();
}

}  // namespace proa
