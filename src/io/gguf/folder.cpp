#include "io/gguf/folder.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/checksum.h"
#include "core/error.h"
#include "core/host.h"
#include "core/paths.h"
#include "io/gguf/architectures.h"
#include "io/gguf/vocabulary.h"

namespace proa {
namespace {

constexpr size_t kKeptFolders = 4;

// An advisory lock on a folder. A file system without locks grants every one.
class FolderLock {
 public:
  FolderLock(const fs::path& folder, int kind)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
        is_refused_(flock(descriptor_, kind) != 0 && errno == EWOULDBLOCK) {}
  ~FolderLock() { close(descriptor_); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  bool is_refused() const { return is_refused_; }

 private:
  int descriptor_;
  bool is_refused_;
};

fs::path gguf_cache(const fs::path& file) {
  if (const auto folder = environment("PROA_GGUF_CACHE")) return fs::absolute(*folder);
  const std::optional<fs::path> cache = cache_home();
  if (!cache) throw InputError("{}: reading GGUF needs a cache; set XDG_CACHE_HOME", file.string());
  return *cache / "proa/gguf";
}

// The name stands for all that a folder is made from: each part of the file, and the program or
// Python module that has this code.
std::string cached_name(const fs::path& file) {
  Dl_info code{};
  const bool is_found = dladdr(reinterpret_cast<void*>(&cached_name), &code) != 0;
  std::string key = stamp_of("/proc/self/exe") + (is_found ? stamp_of(code.dli_fname) : "");
  for (const std::string& part : gguf_parts(file)) key += "\n" + part + "\n" + stamp_of(part);
  return checksum_of_text(key);
}

// Removes the folders beside this one, but for the last used and those that a process holds.
void prune_beside(const fs::path& newest) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(newest.parent_path(), ignored)) {
    if (entry.path() != newest && !entry.is_symlink(ignored) && is_gguf_folder(entry.path()) &&
        entry.path().native().size() == newest.native().size())
      folders.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(folders, std::greater());
  for (size_t i = kKeptFolders - 1; i < folders.size(); ++i) {
    const fs::path& folder = folders[i].second;
    if (FolderLock(folder, LOCK_EX | LOCK_NB).is_refused()) continue;
    // Without its link, a folder that is only half removed does not count as whole.
    if (fs::remove(folder / kGgufLink, ignored)) fs::remove_all(folder, ignored);
  }
}

// A run reads the folder again when it saves, so the lock lasts as long as the process.
void hold_folder(const fs::path& folder) {
  static std::mutex mutex;
  static std::map<fs::path, FolderLock> held;
  const std::scoped_lock lock(mutex);
  held.try_emplace(folder, folder, LOCK_SH);
  std::error_code read_only;
  fs::last_write_time(folder, fs::file_time_type::clock::now(), read_only);
}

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
    if (config.contains(role + "_token_id")) continue;  // N-gram embeddings have their own.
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
  // Links are not followed, since the other parts of a split file lie beside the name.
  const fs::path whole = fs::absolute(file);
  const fs::path cache = gguf_cache(file);
  fs::create_directories(cache);
  const FolderLock turn(cache, LOCK_EX);  // No other process makes or removes a folder meanwhile.
  fs::path folder = cache / cached_name(whole);
  if (!is_gguf_folder(folder) || !fs::exists(folder / "config.json")) {
    const std::map<std::string, std::string> files = files_from_gguf(read_gguf(file));
    fs::create_directories(folder);
    for (const auto& [name, text] : files) write_file(folder / name, text);
    // The link comes last, and marks the folder as whole. Another host may have made it meanwhile.
    fs::create_symlink(whole, folder / kGgufLink, unreadable);
    if (!is_gguf_folder(folder))
      throw Error("{}: cannot make a link there: {}", folder.string(), unreadable.message());
    prune_beside(folder);
  }
  hold_folder(folder);
  return folder;
}

}  // namespace proa
