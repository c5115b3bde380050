// Which model a user's names stand for, before any of its weights is read.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/hub/hub.h"
#include "io/weights/safetensors.h"
#include "models/network.h"

namespace proa {

// Where a model's files are, and what is done to it as it loads.
struct ModelSource {
  std::string name;      // How an adapter refers to it: a Hub id or an absolute path.
  std::string revision;  // The commit, for a Hub id.
  fs::path folder;
  fs::path adapter;            // Empty without one.
  bool is_base_named = false;  // The user named the base, so it need not be the adapter's own.

  // An adapter records the next four, because it fits only the base that they give.
  std::vector<fs::path> merged_adapters;  // They are added into the weights in turn, before it.
  QuantFormat quant_format = QuantFormat::none;  // Of the linear layers.
  TokenRange new_tokens;
  std::optional<HeadChoice> head;  // If unset, the head is the one that config.json declares.

  bool fp8 = false;
  bool merges_tables = false;  // The adapter's changes to the token tables are added into those.
  std::shared_ptr<const fs::path> extended_tokenizer;  // If set, replaces the model's tokenizer.
  int64_t most_image_pixels = 0;   // If set, it lowers the limit of the model's preprocessing.
  int64_t least_image_pixels = 0;  // If set, it raises the lower limit.
  // A model that is also for text alone has its tower only with this, or for an adapter on it.
  bool shows_images = false;

  // The base's config.json and its tensors, both as transformers would have saved them.
  Config config() const;
  TensorMap weights() const;

  // The chosen or the declared head. Nothing for an encoder that was only pretrained.
  std::optional<HeadChoice> find_head() const;

  // That head's task. Throws InputError if there is none.
  Task task() const;

  // Throws InputError unless the model generates text. `job` is what needs that, such as "GGUF".
  void require_generation(std::string_view job) const;

  // The model that config.json describes, with the head and the preprocessing.
  ModelSpec base_spec() const;

  // The same with room for the new tokens.
  ModelSpec spec() const;

  // The adapter's folder if that has a tokenizer, which is then the one it was trained with.
  fs::path tokenizer_folder() const;

  // The base alone, with the same vocabulary.
  ModelSource without_adapter() const;

  // The base with only this adapter, as that records it.
  ModelSource with_adapter(const fs::path& other) const;

  // The merged adapters, and then any other.
  std::vector<fs::path> adapters() const;

  // Whether both make the same changes to the base's weights as they load.
  bool edits_like(const ModelSource& other) const;

  // The number of tokens that the base has once adapters have been merged.
  int64_t merged_vocabulary() const;

  // The tokens that the model has beyond those of its base and of merged adapters.
  TokenRange added_tokens() const;
};

// Finds, or downloads, a model and an optional adapter, or several with commas, of which all but
// the last are merged. `model` may itself be an adapter, or be
// empty; the base is then the one that the first adapter names. No weights are downloaded for a
// config that Proa refuses, nor, if a `job` is named, for a model that fails
// require_generation(job).
ModelSource locate_model(const std::string& model, const std::string& adapter, ModelParts parts,
                         std::string_view job = {});

// Has the source's adapter merged like those before it, which leaves room for another.
void merge_as_it_loads(ModelSource& source);

// Whether a folder or Hub id holds a model, or an adapter for one, that does not generate text. It
// fetches as little as it can.
bool is_task_model(const std::string& model);

}  // namespace proa
