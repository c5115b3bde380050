#include "convert/export.h"

#include "models/companions.h"

namespace proa {

void export_model(const ModelSource& source, const fs::path& tokenizer_folder,
                  const std::optional<std::string>& chat_template, const fs::path& folder) {
  if (fs::exists(folder) && (!fs::is_directory(folder) || !fs::is_empty(folder))) {
    throw InputError("export_path: {} is not an empty folder; remove it or choose another",
                     folder.string());
  }
  // Only an adapter needs the base as it was quantized.
  ModelSource read = source;
  if (source.adapter.empty()) read.coding = Coding::none;
  const Model model(read, Weights::stored);
  std::error_code error;
  fs::create_directories(fs::absolute(folder).parent_path(), error);
  if (error)
    throw InputError("export_path: cannot create {}: {}", folder.string(), error.message());
  StagedFolder staged(folder);
  model.merged_files(false).write(staged.path());
  save_companions(source, tokenizer_folder, chat_template, staged.path());
  staged.commit();
}

}  // namespace proa
