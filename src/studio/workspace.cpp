#include "studio/workspace.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/paths.h"
#include "data/labelled_rows.h"
#include "recipe/settings.h"
#include "serve/listener.h"
#include "text/unicode.h"

namespace proa {
namespace {

constexpr int64_t kLeastCharge = 4096;  // For a file, so that their number is limited too.
constexpr size_t kMostListed = 200;

Refusal outside(std::string_view path) {
  return {403, "outside_workspace",
          fmt::format("\"{:.200}\" is hidden, or outside the workspace", path)};
}

// Where ".." leads depends on links, and on folders that are yet to be made.
bool stays_inside(const std::string& text) {
  const fs::path path = fs::path(".") / text;
  return text.find('\0') == std::string::npos && !text.starts_with('~') &&
         std::ranges::count(path, "..") == 0 && is_within(path, ".");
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
  if (!std::ranges::all_of(paths, stays_inside)) throw outside(value);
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
  rooms_[folder] = upload_bytes_;
  return folder;
}

void StudioWorkspace::upload(const std::string& path,
                             const std::function<void(int64_t, const Sink&)>& receive) {
  const fs::path file = inside(path);
  std::unique_lock lock(mutex_);
  fs::path folder = file.parent_path();
  while (!folder.empty() && !rooms_.contains(folder)) folder = folder.parent_path();
  if (folder.empty())
    throw Refusal(403, "not_an_upload", "a file goes in a folder from POST /api/uploads");
  if (fs::exists(fs::symlink_status(file)))
    throw Refusal(409, "exists", file.string() + " is there already");
  int64_t& room = rooms_[folder];
  const int64_t before = room;
  lock.unlock();

  // Files may arrive together, so each piece is charged as it comes.
  const auto charge = [&](int64_t bytes) {
    const std::lock_guard turn(mutex_);
    return (room -= bytes) >= 0;
  };
  const Refusal full(413, "request_too_large",
                     fmt::format("an upload is limited to {}; see --max-upload-bytes",
                                 format_bytes(upload_bytes_)));
  if (before <= 0) throw Refusal(full);
  fs::create_directories(file.parent_path());
  AtomicFile output(file);
  bool fits = true;
  receive(upload_bytes_, [&](std::string_view bytes) {
    fits = fits && charge(std::ssize(bytes));
    if (fits) output.write(bytes);
  });
  if (!fits) throw Refusal(full);
  charge(std::max<int64_t>(kLeastCharge - output.size(), 0));
  output.commit();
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
