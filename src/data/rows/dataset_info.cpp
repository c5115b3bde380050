#include "data/rows/dataset_info.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/tables/compression.h"

namespace proa {
namespace {

struct Name {
  std::string_view key;  // In the entry's `columns` or `tags`.
  std::string_view ours;
  std::string_view fallback;  // Without one, it is read only if the entry names it.
};

constexpr auto kDocument = std::to_array<Name>({{"prompt", "text", "instruction"}});
constexpr auto kAlpaca = std::to_array<Name>({{"prompt", "instruction", "instruction"},
                                              {"query", "input", "input"},
                                              {"history", "history"}});
constexpr auto kReply = std::to_array<Name>({{"response", "output", "output"}});
constexpr auto kShareGpt = std::to_array<Name>({{"messages", "conversations", "conversations"}});
constexpr auto kPair =
    std::to_array<Name>({{"chosen", "chosen", "chosen"}, {"rejected", "rejected", "rejected"}});
constexpr auto kContext = std::to_array<Name>({{"system", "system"},
                                               {"tools", "tools"},
                                               {"images", "images"},
                                               {"videos", "videos"},
                                               {"audios", "audios"},
                                               {"kto_tag", "kto_tag"}});
constexpr auto kFields =
    std::to_array<Name>({{"role_tag", "role", "from"}, {"content_tag", "content", "value"}});
constexpr auto kRoles = std::to_array<Name>({{"user_tag", "user"},
                                             {"assistant_tag", "assistant"},
                                             {"observation_tag", "tool"},
                                             {"function_tag", "tool_call"},
                                             {"system_tag", "system"}});

void add_names(std::span<const Name> names, const RowValue& given,
               std::map<std::string, std::string>& map) {
  for (const auto& [key, ours, fallback] : names) {
    const bool is_given = given.is_set() && !given[key].is_missing();
    const std::string theirs = !is_given             ? std::string(fallback)
                               : given[key].is_set() ? given[key].text()
                                                     : "";
    if (!theirs.empty()) map.emplace(ours, theirs);
  }
}

bool is_text(const fs::path& path) {
  std::error_code not_a_folder;
  return unpacked_extension(path) == ".txt" ||
         std::ranges::any_of(fs::directory_iterator(path, not_a_folder), [](const fs::path& file) {
           return unpacked_extension(file) == ".txt";
         });
}

bool is_ranking(const RowValue& entry) {
  return entry["ranking"].is_set() && entry["ranking"].flag();
}

void require_usable(const RowValue& entry, const RowOptions& options) {
  for (const char* key : {"ms_hub_url", "om_hub_url", "script_url", "cloud_file_name", "folder"}) {
    if (!entry[key].is_set() ||
        (entry["hf_hub_url"].is_set() && std::string_view(key).ends_with("hub_url")))
      continue;
    throw InputError("it has {}, which is not read; give an hf_hub_url, or a file_name", key);
  }
  if (!entry["hf_hub_url"].is_set()) {
    if (entry["subset"].is_set()) throw InputError("it has a subset, but no hf_hub_url");
    if (entry["split"].is_set() && entry["split"].text() != "train") entry["split"].reject("train");
  }
  if (entry["columns"].is_set() && entry["columns"]["kto_tag"].is_set() &&
      options.kind != RowKind::unpaired)
    throw InputError("it has a kto_tag; set stage to KTO");
  const bool has_pairs = is_ranking(entry);
  if (has_pairs != holds_pairs(options.kind) && options.kind != RowKind::unpaired) {
    throw InputError(
        "ranking is {}, but {}", has_pairs,
        has_pairs ? "only stage DPO, RM or KTO takes pairs" : "stage DPO or RM needs pairs");
  }
}

// A file, or a dataset on the Hub as ID:CONFIG:SPLIT.
std::string location_of(const RowValue& entry, const fs::path& folder) {
  if (!entry["hf_hub_url"].is_set()) return folder / entry["file_name"].text();
  return fmt::format("{}:{}:{}", entry["hf_hub_url"].text(),
                     entry["subset"].is_set() ? entry["subset"].text() : "",
                     entry["split"].is_set() ? entry["split"].text() : "train");
}

DataSource described_source(const RowValue& entry, const fs::path& folder,
                            const RowOptions& options) {
  require_usable(entry, options);
  DataSource source{location_of(entry, folder)};
  source.media_dir = folder;
  if (const RowValue samples = entry["num_samples"]; samples.is_set()) {
    if (!samples.json().is_number_integer() || samples.json() < 1 || samples.json() > 100'000'000)
      samples.reject("an integer from 1 to 100000000");
    source.samples = samples.json();
  }
  const RowValue formatting = entry["formatting"];
  const bool is_alpaca = !formatting.is_set() || formatting.text() == "alpaca";
  if (!is_alpaca && (options.kind == RowKind::documents ||
                     (formatting.text() != "sharegpt" && formatting.text() != "openai")))
    formatting.reject(options.kind == RowKind::documents ? "alpaca, for stage PT"
                                                         : "alpaca, sharegpt or openai");

  RowMapping& mapping = source.mapping;
  const auto add_columns = [&](std::span<const Name> names) {
    add_names(names, entry["columns"], mapping.columns);
  };
  if (options.kind == RowKind::documents) {
    source.type = is_text(source.path) ? "lines" : "text";
    add_columns(kDocument);
    return source;
  }
  source.type = is_alpaca ? "alpaca" : "sharegpt";
  is_alpaca ? add_columns(kAlpaca) : add_columns(kShareGpt);
  add_columns(kContext);
  if (is_ranking(entry)) add_columns(kPair);
  if (is_alpaca && !is_ranking(entry)) add_columns(kReply);
  if (!is_alpaca) {
    add_names(kFields, entry["tags"], mapping.fields);
    add_names(kRoles, entry["tags"], mapping.roles);
  }
  return source;
}

}  // namespace

DataSource find_dataset(const fs::path& folder, const std::string& name,
                        const RowOptions& options) {
  const fs::path file = folder / "dataset_info.json";
  if (std::error_code error; !fs::exists(file, error)) {
    throw InputError("dataset {} is not defined, as {} is missing; set dataset_dir", name,
                     file.string());
  }
  const Json entries = read_json_object(file);
  if (!entries.contains(name)) {
    throw InputError("{}: has no dataset \"{}\"; it has {:.200}", file.string(), name,
                     fmt::to_string(fmt::join(RowValue::of(entries).keys(), ", ")));
  }
  try {
    return described_source(RowValue::of(entries[name]), folder, options);
  } catch (const InputError& error) {
    throw InputError("{}: dataset {}: {}", file.string(), name, error.what());
  }
}

}  // namespace proa
