// Whether an adapter and a base belong together.
#include <xxhash.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "models/adapter.h"

namespace proa {
namespace {

constexpr int kFingerprintVersion = 1;

// The fingerprint of the checkpoint, and then of it with each merged adapter in turn.
std::vector<std::string> fingerprints_of(const Model& model) {
  // This kind sorts its keys. The file is read again, since `config` may be in other terms.
  nlohmann::json settings = read_json_object(model.source.folder / "config.json");
  for (const char* key : {"_name_or_path", "transformers_version", "use_cache"})
    settings.erase(key);
  std::string text = settings.dump() + fingerprint_of(model.stored.tensors());
  const auto hash = [&] { return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size())); };
  std::vector all{hash()};
  for (const fs::path& adapter : model.source.merged_adapters) {
    text += fingerprint_of(read_weights_file(adapter_weights_file(adapter)));
    all.push_back(hash());
  }
  return all;
}

}  // namespace

std::string Model::fingerprint() const {
  return fingerprints_of(*this).back();
}

void write_fingerprint(const std::string& fingerprint, const fs::path& folder) {
  write_json(folder / kFingerprintFile,
             {{"version", kFingerprintVersion}, {"fingerprint", fingerprint}});
}

// An adapter may follow others that it was trained without.
void check_base(const Model& model) {
  const ModelSource& source = model.source;
  std::vector<std::string> known;
  for (const fs::path& adapter : source.adapters()) {
    const Config record = Config::read_if_present(adapter / kFingerprintFile);
    if (record.json().empty()) continue;
    if (record.size("version") != kFingerprintVersion) record.reject("version", "upgrade Proa");
    if (known.empty()) known = fingerprints_of(model);
    if (std::ranges::count(known, record.text("fingerprint")) > 0) continue;
    const std::string fault = fmt::format(
        "{}{} is not the base that {} was trained on: its weights or config.json differ",
        source.name, source.merged_adapters.empty() ? "" : " with the merged adapters",
        adapter.string());
    if (!source.is_base_named) {
      throw InputError(
          "{}. Restore that base, or name one: proa export model_name_or_path=BASE lora_path={} "
          "export_path=merged",
          fault, adapter.string());
    }
    warn("{}", fault);
  }
}

}  // namespace proa
