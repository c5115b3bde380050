#pragma once

#include "models/model.h"

// LoRA adapters, in the form that PEFT reads and writes.
namespace proa {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

// Adds an adapter that changes nothing yet. A target that matches no layer is an error.
void add_adapter(Model& model, LoraSettings settings);

// Every tensor is used exactly once, and an option that would change the maths is refused.
void load_adapter(Model& model, const fs::path& folder);

void save_adapter(const Model& model, const fs::path& folder);

}  // namespace proa
