// LoRA adapters, in the form that PEFT reads and writes.
#pragma once

#include "models/model.h"

namespace proa {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
// The base's fingerprint. It has a file of its own, because PEFT warns of keys that it does not
// know.
inline constexpr std::string_view kFingerprintFile = "base_fingerprint.json";
// An adapter's labels. It is not config.json, which would make transformers look for a whole model.
inline constexpr std::string_view kHeadFile = "head_config.json";
inline constexpr std::string_view kAdapterRoot = "base_model.model.";  // Starts each tensor's name.
inline constexpr std::string_view kFirstFactor = "lora_A.weight";
inline constexpr std::string_view kSecondFactor = "lora_B.weight";
inline constexpr std::string_view kFirstTableFactor = "lora_embedding_A";
inline constexpr std::string_view kSecondTableFactor = "lora_embedding_B";
inline constexpr std::string_view kMagnitude = "lora_magnitude_vector";
inline constexpr std::string_view kTokenRows = "token_adapter.trainable_tokens_delta";
inline constexpr const char* kRowsKey = "trainable_token_indices";
// PEFT's names for a frozen table that it has wrapped.
inline constexpr std::string_view kTableUnderFactors = "base_layer.weight";
inline constexpr std::string_view kTableUnderRows = "token_adapter.base_layer.weight";

// Adds an adapter that changes nothing yet. A target that matches no layer is an error.
void add_adapter(Model& model, LoraSettings settings);

// Whether a layer's name is the target or ends in it, after a dot.
bool is_named(std::string_view name, std::string_view target);

// What PEFT's tensor names for a linear layer start with.
std::string adapter_prefix(std::string_view module);

// What PEFT calls a layer's module, which is its name in a loaded model of transformers 5.
std::string peft_name(const Linear& layer, const ModelSpec& spec);

// Whether PEFT selects a layer by target_modules, and not by target_parameters.
bool is_module(const Linear& layer);

// How the names of a layer's two factors end.
std::array<std::string_view, 2> factor_names(const Linear& layer);

// The linear layers in the model's order, and then the token tables.
std::vector<Linear*> layers_of(Network& network);

// Gives one of a layer's new parameters its stored value.
using ReadFactor = std::function<void(const Linear& layer, Parameter& parameter)>;

// Gives LoRA factors to these layers, which must be in the model's order. Without `read`, they
// start so that they change nothing.
void attach_adapter(Model& model, LoraSettings settings, const std::vector<Linear*>& layers,
                    const ReadFactor& read = {});

// Has the adapter hold these rows of a table too, as PEFT's trainable_token_indices does.
void train_rows(Model& model, Table& table, const std::vector<int32_t>& ids);

// These add the adapter into the weights: what it does to the token tables, or all of it. The model
// is then left without an adapter.
void merge_tables(Model& model);
void merge_adapter(Model& model);

// Whether all that a model's adapter does, if it has one, can be part of a mixture.
bool can_mix(const Model& model, bool splits_experts);

// Gives a model the adapters of all these, which have the same base. Returns Lora::shares, which
// says in each pass whose tokens are whose.
Variable mix_adapters(Model& model, const std::vector<const Model*>& members);

// Lengthens one axis with zeros.
Tensor padded_to(const Tensor& x, int64_t axis, int64_t extent);

// Gives the adapter a copy of each parameter in the modules whose names end in one of these, as
// PEFT's modules_to_save does. Returns their full names. A tied head goes with its embedding.
std::vector<std::string> copy_modules(Model& model, const std::vector<std::string>& endings);

// The module that holds a parameter.
std::string module_of(std::string_view parameter);

// Throws the InputError for a target that matches no layer.
[[noreturn]] void reject_target(const Network& network, std::string_view key,
                                std::string_view target);

// Loads a PEFT adapter. Every tensor must be used exactly once, and an option that would change the
// maths is refused.
void load_adapter(Model& model, const fs::path& folder);

// Reads the factors' values from a folder that holds the adapter's files.
void restore_adapter(const Model& model, const fs::path& folder);

// Returns the adapter's files, ready to be written.
ModelFiles adapter_files(const Model& model);

// Fills in what the source's adapter records about its base.
void read_base_record(ModelSource& source);

// The adapters that were merged into the base before this one was trained.
std::vector<fs::path> recorded_merges(const fs::path& folder);

// Sets the source's head to that of its adapter, if the adapter is a classifier's.
void read_head_record(ModelSource& source);

// What kHeadFile holds for a classifier; null for any other model.
Json head_record(const Model& model);

// The task_type of adapter_config.json. It is null where PEFT needs no class of its own.
Json peft_task_type(Task task);

// Whether `model` is the name that the adapter has for its base.
bool is_recorded_base(const std::string& model, const fs::path& adapter);

// Records a base's fingerprint in an adapter's folder.
void write_fingerprint(const std::string& fingerprint, const fs::path& folder);

// Refuses a base with another fingerprint than the adapter's, unless the user named it.
void check_base(const Model& model);

// The rows that the adapter needs in the embedding and the head; 0 if it changes neither.
int64_t adapted_vocabulary(const ModelSpec& spec, const fs::path& folder);

// Whether the adapter changes a vision tower, or what joins it to the language model.
bool adapts_tower(const ModelSpec& spec, const fs::path& folder);

// How many of a model's MTP heads an adapter needs.
int64_t adapted_mtp_heads(const ModelSpec& spec, const fs::path& folder);

}  // namespace proa
