#include "io/hub/hub.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "io/hub/gguf_files.h"
#include "io/hub/repository.h"
#include "io/weights/safetensors.h"

namespace proa {
namespace {

// A repository that can serve `parts` has at least one of these.
std::vector<std::string> leading_files(ModelParts parts) {
  if (parts == ModelParts::tokenizer) {
    return {"config.json", "adapter_config.json", "tokenizer.json"};
  }
  return {"config.json", "adapter_config.json"};
}

// Brings the files that stand in for a tokenizer.json. tokenizer.model is always fetched.
bool fetch_vocabulary(const fs::path& folder,
                      const std::function<bool(const std::string&)>& fetch) {
  if (!fetch("vocab.txt") && !(fetch("vocab.json") && fetch("merges.txt")) &&
      !fs::exists(folder / "tokenizer.model") && !fetch("sentencepiece.bpe.model") &&
      !fetch("tekken.json"))
    return false;
  fetch("added_tokens.json");
  return true;
}

// Brings the first kind of weights that there is, and names a file that is needed but did not come.
std::optional<std::string> fetch_weights(const fs::path& folder,
                                         const std::function<bool(const std::string&)>& fetch) {
  for (const std::string_view name : kWeightsFiles) {
    if (fetch(std::string(name))) return std::nullopt;
    const std::string index = std::string(name).append(kIndexEnding);
    if (!fetch(index)) continue;
    for (const auto& [tensor, shard] : read_shard_index(folder / index)) {
      if (!fetch(shard)) return shard;
    }
    return std::nullopt;
  }
  return std::string(kWeightsFile);
}

// Asks `fetch` to bring each file of `parts` into `folder`, and names one that is needed but did
// not come. Optional files go first, so that a cache with the needed ones has those too.
std::optional<std::string> gather(const fs::path& folder, ModelParts parts,
                                  const std::function<bool(const std::string&)>& fetch) {
  const bool model = fetch("config.json");
  const bool adapter = fetch("adapter_config.json");
  if (!model && !adapter && parts != ModelParts::tokenizer) return "config.json";
  if (parts == ModelParts::config) return std::nullopt;

  for (const char* file :
       {"generation_config.json", "chat_template.jinja", "chat_template.json",
        "special_tokens_map.json", "tokenizer_config.json", "preprocessor_config.json",
        "processor_config.json", "video_preprocessor_config.json", "tokenizer.model",
        "additional_chat_templates/tool_use.jinja"}) {
    fetch(file);
  }
  if (model && read_file(folder / "config.json").find("deepseek_v") != std::string::npos) {
    fetch("encoding/encoding_dsv32.py");  // These are read for their chat format, and never run.
    fetch("encoding/encoding_dsv4.py");
  }
  if (adapter) fetch("base_fingerprint.json");
  fetch("columns.json");
  // An adapter may use its base's tokenizer, and weights can train on ids without one.
  const bool tokenizer = fetch("tokenizer.json") || fetch_vocabulary(folder, fetch);
  if (model && fetch("modules.json")) {  // sentence-transformers
    fetch("sentence_bert_config.json");
    fetch("config_sentence_transformers.json");
    fetch("1_Pooling/config.json");
  }
  if (parts == ModelParts::tokenizer) {
    return tokenizer || adapter ? std::nullopt : std::optional<std::string>("tokenizer.json");
  }

  if (!adapter) return fetch_weights(folder, fetch);
  for (const std::string_view name : kAdapterWeightsFiles) {
    if (fetch(std::string(name))) return std::nullopt;
  }
  return std::string(kAdapterWeightsFile);
}

// A language model whose cache has no template may have one that was never fetched. Only a
// download of the whole repository brings .gitattributes.
bool may_lack_template(const HubCache& cache, const std::string& commit) {
  const fs::path folder = cache.snapshot(commit);
  const auto says = [&](const char* file, const char* word) {
    return fs::exists(folder / file) && read_file(folder / file).find(word) != std::string::npos;
  };
  return (says("config.json", "ForCausalLM") || says("config.json", "\"vision_config\"")) &&
         !says("tokenizer_config.json", "\"chat_template\"") &&
         !fs::exists(folder / "chat_template.jinja") &&
         !fs::exists(folder / "chat_template.json") && !fs::exists(folder / ".gitattributes") &&
         !cache.is_absent(commit, "chat_template.jinja", HubCache::Absence::likely);
}

// Why the cache cannot serve without the Hub, if it cannot.
std::optional<std::string> find_lack(const HubCache& cache, const RepositoryId& id,
                                     ModelParts parts) {
  const auto commit = cache.commit_of(id.revision);
  if (!commit) return "not cached";
  const fs::path folder = cache.snapshot(*commit);
  std::optional<std::string> damage;
  const auto missing = gather(folder, parts, [&](const std::string& file) {
    if (cache.has(*commit, file)) return true;
    if (fs::is_symlink(folder / file)) damage = fmt::format("the cached {} is damaged", file);
    return false;
  });
  if (damage) return damage;
  if (missing) return fmt::format("the cache lacks its {}", *missing);
  if (parts != ModelParts::config && may_lack_template(cache, *commit))
    return "its chat_template.jinja was never asked for";
  return std::nullopt;
}

// Every file is then taken from this commit, even if the branch moves meanwhile.
std::string newest_commit(HubClient& client, const RepositoryId& id, ModelParts parts,
                          HubClient::Retry retry) {
  for (const std::string& file : leading_files(parts)) {
    const RemoteFile remote = client.describe(id.revision, file, retry);
    if (!remote.commit.empty()) return remote.commit;
  }
  throw InputError("{}: no such folder, and the Hub has no model of that name; check the spelling",
                   id.repository);
}

fs::path download(const HubCache& cache, const RepositoryId& id, ModelParts parts,
                  HubClient::Retry retry) {
  HubClient client(id.repository);
  const std::string commit = newest_commit(client, id, parts, retry);
  fs::path folder = cache.snapshot(commit);
  const auto missing = gather(folder, parts, [&](const std::string& file) {
    return fetch_file(client, cache, commit, file);
  });
  if (missing) {
    throw InputError("{}: the Hub's copy has no {}; choose a model that is published with one",
                     id.repository, *missing);
  }
  // Only now, so that an interrupted update leaves the older snapshot in use.
  cache.record_commit(id.revision, commit);
  return folder;
}

}  // namespace

std::optional<fs::path> find_cached_model(const std::string& id) {
  const auto parsed = parse_repository_id(id);
  if (!parsed) return std::nullopt;
  const HubCache cache(parsed->repository);
  const auto commit = cache.commit_of(parsed->revision);
  if (!commit) return std::nullopt;
  fs::path folder = cache.snapshot(*commit);
  const auto is_there = [&](const std::string& file) { return fs::exists(folder / file); };
  return gather(folder, ModelParts::all, is_there) ? std::nullopt : std::optional(folder);
}

fs::path resolve_model(const std::string& folder_or_id, ModelParts parts) {
  std::error_code unreadable;
  if (fs::is_directory(folder_or_id, unreadable)) return folder_or_id;
  if (names_gguf_file(folder_or_id)) return resolve_gguf(folder_or_id);
  if (fs::exists(folder_or_id, unreadable)) {
    throw InputError("{}: this is a file; name the folder that holds config.json", folder_or_id);
  }
  const auto id = parse_repository_id(folder_or_id);
  if (!id) {
    throw InputError("\"{}\" is neither a folder nor a Hugging Face id such as OWNER/NAME",
                     folder_or_id);
  }

  const HubCache cache(id->repository);
  fs::path folder;
  const auto fetch = [&](HubClient::Retry retry) { folder = download(cache, *id, parts, retry); };
  if (download_or_use_cache(folder_or_id, find_lack(cache, *id, parts), fetch)) return folder;
  return cache.snapshot(cache.commit_of(id->revision).value_or(""));
}

}  // namespace proa
