// Whether an adapter and a base belong together.
#include <xxhash.h>

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "models/adapter.h"

namespace proa {
namespace {

constexpr int kFingerprintVersion = 1;

}  // namespace

std::string Model::fingerprint() const {
  // This kind sorts its keys. The file is read again, since `config` may be in other terms.
  nlohmann::json settings = read_json_object(source.folder / "config.json");
  for (const char* key : {"_name_or_path", "transformers_version", "use_cache"})
    settings.erase(key);
  const std::string text = settings.dump() + fingerprint_of(stored.tensors());
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

void write_fingerprint(const std::string& fingerprint, const fs::path& folder) {
  write_json(folder / kFingerprintFile,
             {{"version", kFingerprintVersion}, {"fingerprint", fingerprint}});
}

void check_base(const Model& model) {
  const ModelSource& source = model.source;
  const Config record = Config::read_if_present(source.adapter / kFingerprintFile);
  if (record.json().empty()) return;
  if (record.size("version") != kFingerprintVersion) record.reject("version", "upgrade Proa");
  if (record.text("fingerprint") == model.fingerprint()) return;
  const std::string fault =
      fmt::format("{} is not the base that {} was trained on: its weights or config.json differ",
                  source.name, source.adapter.string());
  if (source.is_base_named) return warn("{}", fault);
  throw InputError(
      "{}. Restore that base, or name one: proa export model_name_or_path=BASE lora_path={} "
      "export_path=merged",
      fault, source.adapter.string());
}

}  // namespace proa
