#include "apps/studio/workspace.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/serve/http_error.h"
#include "core/confinement.h"
#include "core/host.h"
#include "core/paths.h"
#include "core/unicode.h"
#include "data/rows/labelled_rows.h"
#include "io/hub/hub_cache.h"
#include "recipe/settings.h"

namespace proa {
namespace {

constexpr int64_t kLeastCharge = 4096;  // For a file, so that their number is limited too.
constexpr size_t kMostListed = 200;

HttpError outside(std::string_view path) {
  return {403, "outside_workspace",
          fmt::format("\"{:.200}\" is hidden, or outside the workspace", path)};
}

// Where ".." leads depends on links, and on folders that are yet to be made.
bool stays_inside(const std::string& text) {
  const fs::path path = fs::path(".") / text;
  return text.find('\0') == std::string::npos && !text.starts_with('~') &&
         std::ranges::count(path, "..") == 0 && is_within(path, ".");
}

// A value such as ".5" or ".*proj" names nothing.
bool names_hidden(const std::string& text) {
  fs::path start;
  std::error_code error;
  for (const fs::path& part : fs::path(text).lexically_proximate(fs::current_path())) {
    start /= part;
    if (part != "." && part.native().starts_with('.') && fs::exists(start, error)) return true;
  }
  return false;
}

std::string prefix_of(const fs::path& folder) {
  return fs::weakly_canonical(fs::absolute(folder)) / "";
}

HttpError too_large(int64_t limit) {
  return {413, "request_too_large",
          fmt::format("an upload is limited to {}; see --max-upload-bytes", format_bytes(limit))};
}

// Safe in a recipe, in a shell and on any file system.
std::string plain_name(const std::string& name) {
  std::string plain = fmt::format("{:.50}", repair_utf8(name));
  std::ranges::replace_if(
      plain, [](unsigned char c) { return c < 128 && std::isalnum(c) == 0 && c != '_'; }, '-');
  plain.erase(0, plain.find_first_not_of('-'));
  return plain.empty() ? "untitled" : plain;
}

}  // namespace

StudioWorkspace::StudioWorkspace(const StudioOptions& options)
    : model_(fs::exists(options.model) ? fs::canonical(options.model).string() : options.model),
      upload_bytes_(options.upload_bytes) {
  std::error_code error;
  fs::create_directories(options.workspace, error);
  if (!error) fs::current_path(options.workspace, error);
  if (error)
    throw InputError("{}: cannot work in this folder: {}", options.workspace, error.message());
  allow_reading(prefix_of("."));
  allow_reading("/dev/null");  // An empty recipe.
  allow_reading(prefix_of(hub_cache_folder()) + "models--");
  if (const auto caches = cache_home()) {
    for (const char* name : {"blobs", "checks", "data", "fingerprints", "gguf", "kernels"})
      allow_reading(prefix_of(*caches / "proa" / name));
  }
  // A tokenizer that gets new tokens is written there and read again.
  allow_reading(prefix_of(fs::temp_directory_path(error)) + "proa-tokenizer-");
  for (const char* name : {"PROA_DATA_CACHE", "PROA_GGUF_CACHE"}) {
    if (const auto folder = environment(name)) allow_reading(prefix_of(*folder));
  }
  allow_model(model_);
}

// A model's files may be links, as in a snapshot of the Hub.
void StudioWorkspace::allow_model(const std::string& model) {
  std::error_code error;
  fs::path folder = model;
  for (const bool is_base : {false, true}) {
    const fs::path adapter = folder / "adapter_config.json";
    if (folder.empty() || is_within(folder, ".") ||
        (!fs::exists(folder / "config.json", error) && !fs::exists(adapter, error)))
      return;
    allow_reading(prefix_of(folder));
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      if (entry.is_symlink() && entry.is_regular_file()) allow_reading(fs::canonical(entry));
    }
    if (!is_base) folder = Config::read_if_present(adapter).text("base_model_name_or_path", "");
  }
}

fs::path StudioWorkspace::inside(const std::string& path) const {
  if (!stays_inside(path)) throw outside(path);
  const fs::path relative = fs::weakly_canonical(fs::current_path() / path / "x")
                                .parent_path()
                                .lexically_relative(fs::current_path());
  if (std::ranges::any_of(relative,
                          [](const fs::path& part) { return part.native().starts_with('.'); }))
    throw outside(path);
  return relative;
}

void StudioWorkspace::confine(const std::string& value) const {
  if (value == model_) return;
  const Setting setting = read_settings(CommandLine{"/dev/null", "key=" + value}).front();
  std::vector<std::string> paths = split_list(setting.text);
  for (const std::string& word : split_list(setting.text, ' ')) paths.push_back(word);
  paths.insert(paths.end(), {value, setting.text});
  if (!std::ranges::all_of(paths, stays_inside) || std::ranges::any_of(paths, names_hidden))
    throw outside(value);
}

Keys StudioWorkspace::recipe_of(const Config& request) const {
  const Config recipe = request.object("recipe");
  if (recipe.json().empty()) request.reject("recipe", "expected an object of keys and values");
  Keys keys;
  for (const auto& entry : recipe.json().items()) {
    const std::string& key = entry.key();
    const Json& value = entry.value();
    if (key.empty() ||
        key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
      throw InputError("\"{:.80}\" is no key of a recipe", key);
    if (value.is_structured()) recipe.reject(key, "expected a string, a number or a flag");
    confine(
        keys.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump()).second);
  }
  return keys;
}

fs::path StudioWorkspace::free_path(const fs::path& parent, const std::string& name,
                                    std::string_view extension) {
  for (int number = 1;; ++number) {
    fs::path path = parent / fmt::format("{}{}{}", plain_name(name),
                                         number > 1 ? fmt::format("-{}", number) : "", extension);
    if (!fs::exists(fs::symlink_status(path))) return path;
  }
}

fs::path StudioWorkspace::new_folder(const fs::path& parent, const std::string& name) {
  const std::lock_guard lock(mutex_);
  fs::path folder = inside(free_path(parent, name));
  fs::create_directories(folder);
  return folder;
}

fs::path StudioWorkspace::begin_upload(const std::string& name) {
  fs::path folder = new_folder(kUploadsFolder, name);
  const std::lock_guard lock(mutex_);
  bytes_left_[folder] = upload_bytes_;
  return folder;
}

StudioWorkspace::Upload::Upload(StudioWorkspace& workspace, const std::string& path)
    : workspace_(workspace), path_(workspace.inside(path)), folder_(path_.parent_path()) {
  const std::lock_guard lock(workspace.mutex_);
  while (!folder_.empty() && !workspace.bytes_left_.contains(folder_))
    folder_ = folder_.parent_path();
  if (folder_.empty())
    throw HttpError(403, "not_an_upload", "a file goes in a folder from POST /api/uploads");
  if (fs::exists(fs::symlink_status(path_)))
    throw HttpError(409, "exists", path_.string() + " is there already");
  if (workspace.bytes_left_[folder_] <= 0) throw too_large(workspace.upload_bytes_);
  fs::create_directories(path_.parent_path());
  file_ = std::make_unique<AtomicFile>(path_);
}

// Files may arrive together, so each piece is charged as it comes.
bool StudioWorkspace::Upload::charge(int64_t bytes) {
  const std::lock_guard lock(workspace_.mutex_);
  return (workspace_.bytes_left_[folder_] -= bytes) >= 0;
}

void StudioWorkspace::Upload::write(std::string_view bytes) {
  if (!charge(std::ssize(bytes))) throw too_large(workspace_.upload_bytes_);
  file_->write(bytes);
}

void StudioWorkspace::Upload::commit() {
  charge(std::max<int64_t>(kLeastCharge - file_->size(), 0));
  if (fs::exists(fs::symlink_status(path_)))
    throw HttpError(409, "exists", path_.string() + " is there already");
  file_->commit();
}

Json StudioWorkspace::describe() const {
  std::vector<fs::path> data;
  std::error_code error;
  for (const char* folder : {kUploadsFolder, "."}) {
    for (fs::directory_iterator at(folder, error); at != end(at) && data.size() < kMostListed;
         at.increment(error)) {
      const fs::path path = at->path().lexically_normal();
      if (path.has_parent_path() || (is_named_as_text(path) && !path.native().starts_with('.')))
        data.push_back(path);
    }
  }
  std::ranges::sort(data);
  return {{"path", fs::current_path()},
          {"version", PROA_VERSION},
          {"max_upload_bytes", upload_bytes_},
          {"data", data}};
}

}  // namespace proa
