// A language model loaded for generation, as generate, chat, serve and extract use it.
#pragma once

#include <deque>

#include "api/deployment_options.h"
#include "engine/distributed/comm/mpi.h"
#include "engine/distributed/process_group.h"
#include "generate/chat/processor.h"
#include "generate/engine.h"
#include "recipe/recipe.h"

namespace proa {

// Finds, or downloads, the model that the options name.
ModelSource source_of(const DeploymentOptions& options);

// Returns a recipe with the ranks and the layout that the options ask for, or that a launcher has
// started.
Recipe layout_of(const DeploymentOptions& options);

// A model and its adapters, loaded on this rank and ready for requests.
class Deployment {
 public:
  // Loads the model. On any rank but 0, this serves rank 0's passes, and returns only when that has
  // ended.
  explicit Deployment(const DeploymentOptions& options);

  bool leads() const { return group_.leads(); }

  // The chat processor of the model, and then that of each adapter.
  const std::deque<ChatProcessor>& processors() const { return processors_; }
  int64_t context() const { return scheduler_->context(); }
  InferenceEngine& engine() { return *engine_; }

 private:
  void add_model(const std::string& name, ModelSource source, const DeploymentOptions& options);
  std::vector<VariantMixture> add_mixtures();
  void place_models();
  void load_draft(const std::string& name);

  Recipe layout_;
  std::unique_ptr<MpiSession> mpi_;
  ProcessGroup group_;
  CompileOptions compiling_;  // The device and the precision.
  std::deque<Model> models_;  // That of each processor, and then the mixtures of their adapters.
  std::deque<ChatProcessor> processors_;
  std::unique_ptr<Model> draft_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unique_ptr<InferenceEngine> engine_;
};

// Waits for a reply, and passes each token to `on_token` as it comes.
Finish read_reply(RequestHandle& handle, const std::function<void(const Token&)>& on_token);

}  // namespace proa
