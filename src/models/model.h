#pragma once

#include <memory>

#include "formats/hub.h"
#include "formats/safetensors.h"
#include "models/decoder.h"

namespace proa {

// Where a model's files are.
struct ModelSource {
  std::string name;  // How an adapter refers to it: a Hub id or an absolute path.
  fs::path folder;
  fs::path adapter;  // Empty without one.

  // The adapter's folder if that has a tokenizer, which is then the one it was trained with.
  fs::path tokenizer_folder() const;
};

// Finds, or downloads, a model and an optional adapter. `model` may itself be an adapter, or be
// empty; the base is then the one that the adapter names.
ModelSource locate_model(const std::string& model, const std::string& adapter, ModelParts parts);

struct LoraSettings {
  int64_t rank = 8;
  double alpha = 16;
  double dropout = 0;
  bool rank_stabilized = false;
  std::vector<std::string> targets;  // Module names or their endings. Empty: every linear layer.
};

enum class Weights {
  stored,
  random,
  assumed,  // Of the type that config.json names, and never touched: for planning.
};

// A decoder and the checkpoint behind it. Stored weights stay in their mapped files, in their own
// type, unless they are trained.
class Model {
 public:
  Model(ModelSource where, Weights weights);

  // Makes the adapter's parameters trainable if there is one, and otherwise all of them.
  void make_trainable();

  // Fills the parameters that have a state of their own. Until then they take no memory.
  void initialize(uint64_t seed) const;

  // Reads the trainable parameters from a folder that save() wrote.
  void restore_trained(const fs::path& folder) const;

  // Writes the adapter if there is one, and otherwise the model. Parameters take the types that
  // they came with, unless `exact`.
  void save(const fs::path& folder, bool exact) const;

  // Writes the whole model, with any adapter added into its weights.
  void save_merged(const fs::path& folder, bool exact) const;

  const ModelSource source;
  const Config config;
  const TensorMap stored;  // By the names in the files.
  Decoder decoder;
  std::optional<LoraSettings> lora;
  Parameters lora_parameters;

 private:
  void bind_stored();
  std::string stored_name(const Parameter& parameter) const;
  void save_config(const fs::path& folder, bool as_float) const;
};

// The parameters that training would change.
const Parameters& tunable_parameters(const Model& model);

}  // namespace proa
