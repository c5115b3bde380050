#include "report/model_card.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace proa {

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
  return fmt::format(R"(---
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
                     is_on_hub ? fmt::format("base_model: {}\n", facts.base) : "",
                     facts.is_adapter ? "peft" : "transformers", facts.task, facts.name,
                     facts.is_adapter ? "A LoRA adapter for" : "A model that began as",
                     facts.base.empty() ? "random weights" : fmt::format("`{}`", facts.base),
                     PROA_VERSION, last.value("step", int64_t{0}), results, kPlotFile,
                     facts.recipe);
}

}  // namespace proa
