#include "convert/export.h"

#include "models/companions.h"

namespace proa {

ModelSource as_exported(ModelSource source) {
  if (source.adapter.empty()) source.quant_format = QuantFormat::none;
  source.merges_tables = true;
  return source;
}

void export_model(const ModelSource& source, const fs::path& tokenizer_folder,
                  const std::optional<std::string>& chat_template, const fs::path& folder,
                  int64_t shard_bytes) {
  NewOutput staged("export_path", folder);
  const Model model(as_exported(source), Weights::stored);
  const ModelFiles files = model.merged_files(false);
  write_model_weights(staged.path(),
                      std::vector<TensorSource>(files.tensors.begin(), files.tensors.end()),
                      shard_bytes);
  require_finite(read_model_weights(staged.path()), source.name);
  files.write_config(staged.path());
  save_companions(source, tokenizer_folder, chat_template, staged.path());
  staged.commit();
}

}  // namespace proa
