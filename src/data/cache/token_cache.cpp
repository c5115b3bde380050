#include "data/cache/token_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <tuple>

#include "core/error.h"
#include "core/log.h"
#include "core/quiet.h"
#include "data/cache/content_key.h"
#include "data/images.h"
#include "data/rows/labelled_rows.h"
#include "io/tables/compression.h"

// An entry is DATA-ENCODER.tokens, or DATA.tokens if its rows hold no text. So a tokenizer is
// loaded only for a file that is known to need one.
namespace proa {

// A checksum of the source code that makes tokens. The build generates it.
extern const char* const kReaderChecksum;

namespace {

constexpr std::string_view kSuffix = ".tokens";
constexpr int64_t kLeastCharge = 1 << 20;  // So that the number of entries is bounded too.

// A class folder is one source, and its rows' places hold its files' names.
void add_contents(ContentKey& key, const DataSource& source, const RowOptions& options) {
  if (options.kind == RowKind::labelled) key.add(source.path);
  if (!fs::is_directory(source.path)) return key.add_file(source.path);
  const Quiet quiet;
  for (const fs::path& file : files_in(source.path, options.labelled.medium)) {
    key.add(file.native());
    key.add_file(file);
  }
}

std::string data_key(const DataSource& source, const RowOptions& options) {
  ContentKey key;
  key.add(kReaderChecksum);
  add_contents(key, source, options);
  key.add(unpacked_extension(source.path));
  key.add(source.type);
  key.add(source.max_rows);
  const auto& [columns, fields, roles, chosen, is_remembered, ignored, encoding] = source.mapping;
  key.add(encoding);
  key.add(static_cast<int64_t>(is_remembered));
  for (const std::string& names : ignored) key.add(names);
  for (const auto* names : {&columns, &fields, &roles, &chosen}) {
    key.add(std::ssize(*names));
    for (const auto& [ours, theirs] : *names) {
      key.add(ours);
      key.add(theirs);
    }
  }
  // The binding names every field, so that a new one cannot be forgotten.
  const auto& [length, truncation, vocabulary, kind, share_prompts, prompt, train_on_prompt,
               mask_history, removes_thoughts, images, labelled] = options;
  key.add(kind == RowKind::documents
              ? fmt::format("{}", vocabulary)
              : fmt::format("{} {} {} {} {} {} {} {} {}", length, static_cast<int>(truncation),
                            vocabulary, static_cast<int>(kind), share_prompts, prompt,
                            train_on_prompt, mask_history, removes_thoughts));
  if (images) key.add(images->key());
  const auto& [medium, needs_class_token, splits_labels, transcripts] = labelled;
  key.add(fmt::format("{} {} {} {} {} {}", static_cast<int>(medium), needs_class_token,
                      splits_labels, transcripts.end_token, transcripts.max_seconds,
                      transcripts.key));
  if (images || medium != Medium::text) {
    for (const fs::path& folder : source.image_folders()) key.add(folder.native());
  }
  return key.text();
}

std::string entry_name(const std::string& data, const ChatEncoder* encoder) {
  return fmt::format("{}{}{}", data, encoder == nullptr ? "" : "-" + encoder->key(), kSuffix);
}

// The folder may hold the user's own files too.
std::vector<fs::path> files_of_ours(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); at != end(at); at.increment(error)) {
    const std::string name = at->path().filename();
    if (name.find_first_not_of("0123456789abcdef") == ContentKey::kDigits &&
        (name.ends_with(kSuffix) || name.ends_with(kPartialSuffix)))
      found.push_back(at->path());
  }
  return found;
}

// The key holds the data file's bytes, but not those of the files that it names.
bool has_same_files(const TokenStore& store) {
  for (int64_t example = 0; example < store.size(); ++example) {
    if (!std::ranges::all_of(store.files_of(example), is_unchanged)) return false;
  }
  return true;
}

std::unique_ptr<TokenStore> find_entry(const fs::path& folder, const std::string& data,
                                       const EncoderSource& encoder) {
  const bool has_text = std::ranges::any_of(files_of_ours(folder), [&](const fs::path& file) {
    return file.filename().string().starts_with(data + "-");
  });
  const fs::path entry = folder / entry_name(data, has_text ? &encoder() : nullptr);
  std::error_code error;
  if (!fs::exists(entry, error)) return nullptr;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), error);
  try {
    auto store = open_prepared(SharedBytes::map(entry));
    if (has_same_files(*store)) return store;
  } catch (const InputError& damage) {
    warn("the cached tokens in {} are made again: {}", entry.string(), damage.what());
  }
  fs::remove(entry, error);
  return nullptr;
}

// Removes what was used least recently, but nothing that this process uses. A run that has a
// removed entry open can go on reading it.
void shrink(const CacheOptions& cache, fs::file_time_type in_use_since) {
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> entries;
  int64_t total = 0;
  std::error_code error;
  for (const fs::path& file : files_of_ours(cache.folder)) {
    const int64_t size = std::max<int64_t>(kLeastCharge, fs::file_size(file, error));
    entries.emplace_back(fs::last_write_time(file, error), size, file);
    total += size;
  }
  std::ranges::sort(entries);
  for (const auto& [used, size, file] : entries) {
    if (total > cache.max_bytes && used < in_use_since && fs::remove(file, error)) total -= size;
  }
}

// Spares the others the work while one process prepares a file. Nothing else depends on it.
class PreparationLock {
 public:
  PreparationLock(fs::path path, const std::string& file)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0 || flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
      return;
    inform("waiting for another process to tokenize {}", file);
    flock(descriptor_, LOCK_EX);
  }
  ~PreparationLock() {
    if (descriptor_ < 0) return;
    unlink(path_.c_str());
    close(descriptor_);
  }
  PreparationLock(const PreparationLock&) = delete;
  PreparationLock& operator=(const PreparationLock&) = delete;

 private:
  fs::path path_;
  int descriptor_;
};

auto version_of(const fs::path& file) {
  std::error_code error;
  return std::pair(fs::last_write_time(file, error), fs::file_size(file, error));
}

}  // namespace

std::unique_ptr<TokenStore> cached_examples(const DataSource& source, const RowOptions& options,
                                            const EncoderSource& encoder,
                                            const CacheOptions& cache) {
  // Files' clocks are coarser than ours.
  static const auto kStart = fs::file_time_type::clock::now() - std::chrono::seconds(2);
  std::error_code error;
  if (cache.folder.empty() || !(fs::is_regular_file(source.path, error) ||
                                fs::is_directory(source.path, error))) {  // A pipe is read once.
    ScratchFile output({});
    PreparedWriter writer(output, {}, layout_for(options));
    return prepare_file(source, options, encoder, writer);
  }
  const auto version = version_of(source.path);
  const std::string data = data_key(source, options);
  if (auto found = find_entry(cache.folder, data, encoder)) return found;
  fs::create_directories(cache.folder, error);
  const PreparationLock lock(cache.folder / (data + ".lock"), source.path);
  if (auto found = find_entry(cache.folder, data, encoder)) return found;

  ScratchFile output(cache.folder, data);
  PreparedWriter writer(output, cache.folder, layout_for(options));
  const ChatEncoder* used = nullptr;
  auto store = prepare_file(
      source, options, [&]() -> const ChatEncoder& { return *(used = &encoder()); }, writer);
  const std::string failure = version_of(source.path) == version
                                  ? output.keep_as(cache.folder / entry_name(data, used))
                                  : "the file changed while it was read";
  if (!failure.empty()) {
    warn("the tokens of {} are not kept in data_cache, {}: {}", source.path, cache.folder.string(),
         failure);
  }
  shrink(cache, kStart);
  return store;
}

}  // namespace proa
