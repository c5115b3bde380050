// A loaded model: its network, its checkpoint and any LoRA adapter.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "io/hub/hub.h"
#include "models/network.h"
#include "models/source.h"
#include "models/stored.h"
#include "models/stored_model.h"
#include "models/vision/spec.h"

namespace proa {

// An adapter's hyperparameters, and the layers that it adapts.
struct LoraSettings {
  // Regular expressions for the ends of layers' names. The first that matches gives the value.
  using Exceptions = std::vector<std::pair<std::string, double>>;

  int64_t rank = 8;
  double alpha = 16;
  double dropout = 0;
  bool rank_stabilized = false;
  std::vector<std::string> targets;  // Layers' names or their endings. Empty: all but routers.
  Exceptions ranks, alphas;
  std::vector<std::string> whole_modules;  // The endings of PEFT's modules_to_save.
  std::set<ModelPart> left_out;            // No target selects their layers.
  bool dora = false;
  // PiSSA: the factors start as the weight's largest singular components. They are found in this
  // many subspace iterations from the seed, or by a full SVD if it is negative.
  std::optional<int64_t> pissa_iterations;
  uint64_t seed = 0;
};

// Where a model's weights come from.
enum class Weights {
  stored,
  random,
  assumed,  // Of the type that config.json names, and never touched: for planning.
};

// Which parameters are trained, besides the ordinary weights or in place of them.
struct Tuning {
  bool indexers = false;
  bool router_biases = false;
  bool only_mtp_heads = false;
  double lora_b_rate = 1;  // Times the learning rate, for the B factors.
  std::function<bool(const Parameter&)> is_frozen;
};

// A network and the checkpoint behind it. Stored weights keep their own type, quantized or not,
// unless they are trained.
class Model {
 public:
  // Opens a model with this many MTP heads, or as many as its adapter needs. Those that the
  // checkpoint lacks start at random.
  Model(ModelSource where, Weights weights, int64_t mtp_heads = 0);

  // Makes the adapter's parameters trainable if there is one, and otherwise the model's.
  void make_trainable(const Tuning& tuning = {});

  // Fills the parameters that have a state of their own. Until then they take no memory.
  void initialize(uint64_t seed) const;

  // Reads the trained parameters from a folder that files() was written to.
  void restore_trained(const fs::path& folder) const;

  // Returns the files of the adapter if there is one, and otherwise of the model. Parameters are
  // saved in the types that they came with, or as float32 if `exact`.
  ModelFiles files(bool exact) const;

  // The whole model, with any adapter added into its weights. A quantized model is written
  // without quantization if any weight has changed, or if it is to be `decoded`.
  ModelFiles merged_files(bool exact, bool decoded = false) const;

  // A hash of config.json and all stored weights, without the adapter. Merged adapters count.
  std::string fingerprint() const;

  // A tensor's value as a constant. Without stored weights it is only planned for.
  Tensor computed(const Tensor& value) const;

  // The type that config.json names.
  DType declared_dtype(DType fallback) const;

  const ModelSource source;
  const Config config;
  const StoredModel stored;
  Network network;
  std::optional<LoraSettings> lora;
  Parameters lora_parameters;

 private:
  void follow_transposes();
  void bind_stored();
  void assume_stored();
  void quantize_linears();
  void quantize_head();
  void apply_adapters(Weights weights);
};

// Makes a model share the first model's copy of each stored weight that neither has changed. Both
// must have the same base.
void share_weights(const Model& first, Model& model);

// Returns the adapter's parameters if there is an adapter, and otherwise the model's.
const Parameters& tunable_parameters(const Model& model);

}  // namespace proa
