#include "train/report/model_card.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/strings.h"
#include "core/terminal.h"
#include "io/hub/http.h"
#include "score/remote.h"

namespace proa {
namespace {

std::string last_name(const fs::path& path) {
  return (path.has_filename() ? path : path.parent_path()).filename();
}

// Any other text with a slash is a Hub id, a pattern or a template.
bool is_local_path(std::string_view key, const std::string& text) {
  std::error_code error;
  return text.find('/') != std::string::npos &&
         (text.starts_with('/') || text.starts_with('~') || text.starts_with("./") ||
          text.starts_with("../") || key.ends_with("_dir") || key.ends_with("dataset_path") ||
          key == "export_path" || key == "output_path" || key == "output_prefix" ||
          key == "data_cache" || fs::exists(text, error));
}

// Takes a value or an item of a list, with any quotes, from the start of some YAML.
std::string_view take_scalar(std::string_view& yaml) {
  size_t end = std::max<size_t>(yaml.find_first_of("[], "), 1);
  if (yaml.starts_with('"')) {
    for (end = 1; end < yaml.size() && yaml[end] != '"';) end += yaml[end] == '\\' ? 2 : 1;
    ++end;
  }
  const std::string_view scalar = yaml.substr(0, end);
  yaml.remove_prefix(scalar.size());
  return scalar;
}

std::string without_local_paths(const std::string& recipe) {
  std::string shown;
  for (const std::string& line : split_list(recipe, '\n')) {
    if (line.starts_with('#') && !shown.empty()) shown += '\n';
    const std::string key = line.substr(0, line.find(':'));
    for (std::string_view rest = line; !rest.empty();) {
      const std::string_view scalar = take_scalar(rest);
      const std::string text(scalar.starts_with('"') ? scalar.substr(1, scalar.size() - 2)
                                                     : scalar);
      shown += origin_of(text)            ? '"' + without_secrets(text) + '"'
               : is_local_path(key, text) ? '"' + last_name(text) + '"'
                                          : std::string(scalar);
    }
    shown += '\n';
  }
  return printable(shown);
}

// Character references stay text in Markdown and in HTML.
std::string escaped(std::string_view text) {
  constexpr std::string_view kMarkup = "\n\r\\`*_[]<>&#|~$";
  std::string plain;
  for (const char each : printable(text)) {
    plain += kMarkup.find(each) == std::string_view::npos ? std::string(1, each)
                                                          : fmt::format("&#{};", int{each});
  }
  return plain;
}

}  // namespace

std::string model_card(const CardFacts& facts, std::span<const Json> metrics) {
  Json last = Json::object();
  for (const Json& line : metrics) last.update(line);
  std::string results;
  for (const auto& entry : last.items()) {
    const std::string& name = entry.key();
    if (!entry.value().is_number() || (name != "loss" && !name.starts_with("eval_"))) continue;
    results += fmt::format("| `{}` | {:.4f} |\n", name, entry.value().get<double>());
  }
  // The Hub refuses a base_model that is not one of its ids.
  const bool is_on_hub = !facts.base.empty() && !facts.base.starts_with('/');
  return fmt::format(
      R"(---
{}library_name: {}
pipeline_tag: {}
tags: [proa]
---

# {}

{} {}, trained with Proa {} for {} steps.

| At the last step | |
|---|---|
{}
![Loss by step]({})

## Recipe

````yaml
{}````
)",
      is_on_hub ? fmt::format("base_model: {}\n", facts.base.substr(0, facts.base.find('@'))) : "",
      facts.is_adapter ? "peft" : "transformers", facts.task, escaped(facts.name),
      facts.is_adapter ? "A LoRA adapter for" : "A model that began as",
      facts.base.empty() ? "random weights"
      : is_on_hub        ? fmt::format("`{}`", facts.base)
                         : escaped(last_name(facts.base)),
      PROA_VERSION, last.value("step", int64_t{0}), results, kPlotFile,
      without_local_paths(facts.recipe));
}

}  // namespace proa
