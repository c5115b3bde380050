#include "io/hub/gguf_files.h"

#include <algorithm>

#include "io/hub/repository.h"

namespace proa {

fs::path resolve_gguf(const std::string& file_or_id) {
  std::error_code unreadable;
  const std::vector<std::string> words = split_list(file_or_id, '/');
  // A path into a folder that exists is a mistake, and no business of the Hub's.
  if (words.size() < 3 || file_or_id.starts_with('/') || fs::exists(words[0], unreadable) ||
      !std::ranges::all_of(words, is_safe_name))
    return folder_for_gguf(file_or_id);
  const std::string repository = words[0] + "/" + words[1];
  const std::vector<std::string> parts = gguf_parts(file_or_id.substr(repository.size() + 1));
  const HubCache cache(repository);
  std::optional<std::string> commit = cache.commit_of("main");
  const auto is_cached = [&](const std::string& part) {
    return commit && cache.has(*commit, part);
  };
  const auto fetch = [&](HubClient::Retry retry) {
    HubClient client(repository);
    const std::string newest = client.describe("main", parts[0], retry).commit;
    for (const std::string& part : parts) {
      if (newest.empty() || !fetch_file(client, cache, newest, part))
        throw InputError("{}: no such file, and the Hub's {} has no {}", file_or_id, repository,
                         part);
    }
    cache.record_commit("main", newest);
    commit = newest;
  };
  const bool is_whole = std::ranges::all_of(parts, is_cached);
  download_or_use_cache(file_or_id, is_whole ? std::nullopt : std::optional("not cached"), fetch);
  return folder_for_gguf(cache.snapshot(*commit) / parts[0]);
}

}  // namespace proa
