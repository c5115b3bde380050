#include "models/source.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "core/strings.h"
#include "io/gguf/folder.h"
#include "io/hub/hub_cache.h"
#include "models/adapter.h"
#include "models/families/registry.h"
#include "models/gguf/weights.h"
#include "models/heads/head_config.h"
#include "models/paddle.h"
#include "models/processor_files.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

bool has_own_weights(const fs::path& folder) {
  return fs::exists(folder / "config.json") && !find_model_weights(folder).empty();
}

std::string name_for_adapters(const std::string& model) {
  if (names_gguf_file(model) && fs::exists(model)) return fs::absolute(model).lexically_normal();
  if (!fs::is_directory(model)) return model.substr(0, model.find('@'));
  return (fs::absolute(model).lexically_normal() / "").parent_path();
}

void set_base(ModelSource& source, const std::string& model, fs::path folder) {
  source.name = name_for_adapters(model);
  if (!fs::is_directory(model) && !is_gguf_folder(folder)) source.revision = folder.filename();
  source.folder = std::move(folder);
}

// Checks the config of a model that must be downloaded, before its weights are.
fs::path fetch_if_usable(const std::string& model, ModelParts parts, std::string_view job) {
  std::error_code unreadable;
  if (parts == ModelParts::all && !fs::is_directory(model, unreadable) &&
      !find_cached_model(model)) {
    const ModelSource source{.name = model, .folder = resolve_model(model, ModelParts::config)};
    if (!fs::exists(source.folder / kAdapterConfigFile)) {
      describe(source.config());
      if (!job.empty()) source.require_generation(job);
    }
  }
  return resolve_model(model, parts);
}

void set_recorded_base(ModelSource& source, ModelParts parts, std::string_view job) {
  const fs::path file = source.adapters().front() / kAdapterConfigFile;
  const Config config = Config::read(file);
  std::string model = config.text("base_model_name_or_path");
  const std::string revision = config.text("revision", "");
  if (!revision.empty() && !fs::is_directory(model) && !fs::path(model).is_absolute())
    model = name_for_adapters(model) + "@" + revision;
  try {
    set_base(source, model, fetch_if_usable(model, parts, job));
  } catch (const InputError& error) {
    throw InputError("{}: base_model_name_or_path: {}", file.string(), error.what());
  }
}

HeadChoice required_head(const ModelSource& source) {
  if (std::optional<HeadChoice> found = source.find_head()) return std::move(*found);
  source.config().reject(
      "architectures",
      "expected a class for one of the tasks in proa models; proa train gives this model a head "
      "for your labels");
}

}  // namespace

ModelSource locate_model(const std::string& model, const std::string& adapter, ModelParts parts,
                         std::string_view job) {
  if (model.empty() && adapter.empty())
    throw InputError("no model is given; set model_name_or_path");
  ModelSource source;
  std::error_code unreadable;
  for (const std::string& name :
       fs::is_directory(adapter, unreadable) ? std::vector{adapter} : split_list(adapter)) {
    if (!source.adapter.empty())
      source.merged_adapters.push_back(name_for_adapters(source.adapter));
    source.adapter = resolve_model(name, parts);
  }
  if (!model.empty()) {
    const fs::path folder = fetch_if_usable(model, parts, job);
    const bool has_adapter = fs::exists(folder / kAdapterConfigFile);
    if (has_adapter && !source.adapter.empty() && !fs::equivalent(folder, source.adapter)) {
      throw InputError(
          "{} is an adapter, and so is lora_path; list both in lora_path, with a comma between",
          model);
    }
    if (has_adapter) source.adapter = folder;
    // As in transformers, an adapter that lies in a whole model's folder is applied to that model.
    if (!has_adapter || (fs::is_directory(model) && has_own_weights(folder)))
      set_base(source, model, folder);
    source.is_base_named = !has_adapter;
  }
  if (source.folder.empty()) set_recorded_base(source, parts, job);
  if (!source.adapter.empty()) {
    const std::vector<fs::path> earlier = recorded_merges(source.adapters().front());
    source.merged_adapters.insert(source.merged_adapters.begin(), earlier.begin(), earlier.end());
    read_base_record(source);
    read_head_record(source);
  }
  return source;
}

void merge_as_it_loads(ModelSource& source) {
  if (source.adapter.empty()) return;
  source.merged_adapters.emplace_back(name_for_adapters(source.adapter));
  source.adapter.clear();
  source.new_tokens = {};
}

bool is_recorded_base(const std::string& model, const fs::path& adapter) {
  const std::string recorded =
      Config::read(adapter / kAdapterConfigFile).text("base_model_name_or_path", "");
  return name_for_adapters(model) == name_for_adapters(recorded);
}

bool is_task_model(const std::string& model) {
  if (model.empty()) return false;
  const fs::path folder = resolve_model(model, ModelParts::config);
  if (!fs::exists(folder / kAdapterConfigFile) &&
      find_family(Config::read_if_present(folder / "config.json")) == nullptr)
    return false;
  const std::optional<HeadChoice> head = locate_model(model, "", ModelParts::config).find_head();
  return !head || head->task != Task::text_generation;
}

Config ModelSource::config() const {
  return without_paddle_dialect(Config::read(folder / "config.json"), folder);
}

TensorMap ModelSource::weights() const {
  if (is_gguf_folder(folder)) return weights_from_gguf(folder);
  return without_paddle_layout(read_model_weights(folder), config(), folder);
}

std::optional<HeadChoice> ModelSource::find_head() const {
  return head ? head : declared_head(config(), folder);
}

Task ModelSource::task() const {
  return required_head(*this).task;
}

void ModelSource::require_generation(std::string_view job) const {
  const std::optional<HeadChoice> found = find_head();
  if (found && found->task == Task::text_generation) return;
  throw InputError("{} is for language models, and {} {}; it is a {} model, for proa {}", job,
                   adapter.empty() ? name : adapter.string(),
                   found ? fmt::format("does {}", name_of(found->task)) : "generates no text",
                   config().text("model_type"), found ? "predict" : "train or proa predict");
}

ModelSpec ModelSource::base_spec() const {
  const Config settings = config();
  ModelSpec body = describe(settings);
  return with_processor(with_head(std::move(body), required_head(*this), settings, folder), *this);
}

ModelSpec ModelSource::spec() const {
  ModelSpec result = base_spec();
  result.vocabulary = std::max(result.vocabulary, added_tokens().end);
  if (!merged_adapters.empty())
    result.vocabulary = std::max(result.vocabulary, merged_vocabulary());
  return result;
}

int64_t ModelSource::merged_vocabulary() const {
  int64_t count = describe(config()).vocabulary;
  for (const fs::path& merged : merged_adapters)
    count = std::max(count, with_adapter(merged).added_tokens().end);
  return count;
}

// An adapter that PEFT wrote has no record of its new tokens, but may have larger tables.
TokenRange ModelSource::added_tokens() const {
  if (!new_tokens.empty() || adapter.empty()) return new_tokens;
  return {merged_vocabulary(), adapted_vocabulary(describe(config()), adapter)};
}

ModelSource ModelSource::without_adapter() const {
  ModelSource base = *this;
  base.new_tokens = added_tokens();
  base.adapter.clear();
  return base;
}

ModelSource ModelSource::with_adapter(const fs::path& other) const {
  ModelSource source{.name = name, .revision = revision, .folder = folder, .adapter = other};
  read_base_record(source);
  return source;
}

std::vector<fs::path> ModelSource::adapters() const {
  std::vector<fs::path> all = merged_adapters;
  if (!adapter.empty()) all.push_back(adapter);
  return all;
}

bool ModelSource::edits_like(const ModelSource& other) const {
  return quant_format == other.quant_format && new_tokens == other.new_tokens &&
         merged_adapters == other.merged_adapters;
}

fs::path ModelSource::tokenizer_folder() const {
  if (extended_tokenizer) return *extended_tokenizer;
  fs::path latest = folder;
  for (const fs::path& each : adapters()) {
    if (has_tokenizer_json(each)) latest = each;
  }
  return latest;
}

}  // namespace proa
