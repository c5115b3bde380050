// The memory planner, which chooses a run's micro-batch size and what it recomputes.
#pragma once

#include "models/model.h"
#include "train/batch_runner.h"
#include "train/compile_options.h"
#include "train/plan/workload.h"

namespace proa {

// The peak of the device's memory, in bytes, by kind.
struct MemoryUse {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t generation = 0;  // The KV cache and the logits.
  int64_t other = 0;       // On the CPU: the data, the programs and the process itself.

  int64_t total() const {
    return weights + gradients + optimizer + activations + generation + other;
  }
};

// A strategy, with the memory and the communication that it needs on one rank.
struct Plan {
  Strategy strategy;
  MemoryUse memory;
  int64_t budget = 0;
  int64_t arena_bytes = 0;  // The activations, less a pipeline's stashes.
  double flops_per_token = 0;
  int64_t micro_batches = 1;  // The most that a data rank runs in a step.
  Traffic traffic;            // What such a step sends.

  // OpenCL bounds each allocation too.
  int64_t largest_tensor = 0;
  int64_t largest_allocation = INT64_MAX;

  // A micro-batch is per_device_train_batch_size rows, for batch norm.
  bool has_fixed_rows = false;

  bool fits() const {
    return memory.total() <= budget && std::max(arena_bytes, largest_tensor) <= largest_allocation;
  }
};

// Chooses the micro-batch size and what to recompute. Of the plans that fit max_memory, it returns
// the smallest that is within a few percent of the fastest. If none fits, it returns the smallest.
// A non-zero `micro_batch_tokens` fixes the size. No parameter's value is touched. The memory is
// this rank's, and all ranks get one strategy.
Plan choose_plan(const Recipe& recipe, const CompileOptions& options, const Model& model,
                 const Optimizer& optimizer, const Workload& workload, int64_t micro_batch_tokens,
                 ProcessGroup& group = ProcessGroup::alone());

// Returns one rank's plan for a given strategy.
Plan plan_of(const Strategy& strategy, const Recipe& recipe, const CompileOptions& options,
             const Model& model, const Optimizer& optimizer, const Workload& workload,
             ProcessGroup& group);

// Returns the kernel launches and the bytes moved in the first optimizer step, on this rank.
Work work_of_a_step(const Strategy& strategy, const Recipe& recipe, CompileOptions options,
                    const Model& model, const Optimizer& optimizer, const Workload& workload,
                    ProcessGroup& group);

// Combines two ranks' strategies, taking for each choice the one that needs less memory.
Strategy most_frugal(const Strategy& a, const Strategy& b);

// Returns the recomputation that the recipe allows, fastest first. The planner recomputes more
// layers if none of these fits.
std::vector<Recompute> allowed_recomputation(const Recipe& recipe, int layers);

// Returns the layers in the largest pipeline stage.
int layers_of_a_stage(const Recipe& recipe, int64_t layers);

// Returns the bytes that each of a job's ranks may use.
int64_t memory_budget(const Recipe& recipe, Device& device, int64_t ranks);

// Returns the bytes that a rank needs besides its tensors, if those share the host's memory.
int64_t process_bytes(const Device& device, const Workload& workload, int64_t ranks);

// Returns the bytes per second between two ranks: the recipe's figure, or a typical one.
double link_speed(const Recipe& recipe, const Device& device);

// Returns the micro-batch size for evaluation without training. Throws InputError if a row cannot
// fit.
int64_t choose_scoring_tokens(const Recipe& recipe, const CompileOptions& options,
                              const Model& model, const Workload& workload);

// Describes a strategy: "micro-batches of up to 512 tokens, recomputing norms and activations".
std::string to_string(const Strategy& strategy, const ModelSpec& spec);

// Returns the message for a plan that does not fit: what it needs, and which keys would help.
std::string explain_misfit(const Plan& plan, const Recipe& recipe, const Workload& workload);

}  // namespace proa
