// Forward passes over the paged KV cache.
#pragma once

#include <array>
#include <map>
#include <span>

#include "engine/compiler/program_cache.h"
#include "generate/device_sampler.h"
#include "generate/image_reader.h"

namespace proa {

// One sequence's input to a pass. Page 0 and state slot 0 belong to no sequence: padding goes
// there.
struct BatchSlot {
  std::vector<int32_t> ids;
  std::vector<int32_t> pages;
  int32_t start = 0;           // The position of the first id.
  int32_t old_state_slot = 0;  // The state slot that recurrent layers read.
  int32_t new_state_slot = 0;  // The state slot that they write.

  // For the MTP head: the row of the previous pass's states that the first id follows.
  int32_t first_state = 0;
  std::span<const PromptImage> images;  // All of the sequence's.
  Draw draw;
  std::span<const float> media;       // The encoder's input, in a sequence's first pass.
  std::vector<int32_t> window_pages;  // If the layout has such.
  int32_t variant = 0;                // An index into RunnerOptions::variants.
};

// One forward pass over a batch of sequences. If their variants differ, they are members of one
// mixture, and sorted.
struct Pass {
  enum class Runs : int32_t { model, draft, mtp_head };

  std::vector<BatchSlot> batch_slots;
  Runs runs = Runs::model;
  int32_t outputs = 1;       // Logits are made for this many of each slot's last tokens.
  bool needs_logits = true;  // If not, a device that samples sends back only the tokens.
  bool is_long = false;      // As in BlockTable.
};

// The result of a pass. It is valid until the next pass.
struct Logits {
  std::span<float> values;
  int64_t outputs, vocabulary;
  int64_t slot_length;              // The rows of states for each batch slot.
  std::span<const int32_t> tokens;  // If the device draws them: one for each output, or -1.

  // The token that the device sampled for one output of a batch slot, if it samples.
  std::optional<int32_t> token(int64_t slot, int64_t output = 0) const {
    return tokens.empty() ? std::nullopt : std::optional(tokens[slot * outputs + output]);
  }

  // The logits of one output of a batch slot.
  std::span<float> of(int64_t slot, int64_t output = 0) const {
    return values.subspan((slot * outputs + output) * vocabulary, vocabulary);
  }
};

// A network that runs several variants in one pass, each token with its own variant's adapter.
struct VariantMixture {
  const Network* network;
  std::vector<int32_t> members;  // Rising, in the order of its adapters.
  Variable shares;               // As in Lora.
};

// The networks that a Runner runs, and where and how it runs them.
struct RunnerOptions {
  std::vector<const Network*> variants;  // One model, as it is or with each adapter.
  std::vector<VariantMixture> mixtures;
  const Network* draft = nullptr;  // A smaller model for speculative decoding.
  bool predicts = false;           // Keeps each pass's final states for the MTP head.
  Device* device = &cpu();
  DType precision = DType::f32;  // As in CompileOptions.
  DType cache_dtype = DType::f32;
  int64_t cache_tokens = 0;        // 0: what half of the free memory holds, up to a limit.
  int64_t most_cache_bytes = 0;    // If not 0, a bound that lowers cache_tokens.
  int64_t least_cache_tokens = 1;  // The cache has these, whatever that bound.
  int64_t state_slots = 1;
  int64_t most_tokens = 256;  // In a pass that reads images, or that the MTP head follows.
  // If not 0, layers with a sliding window get only the pages that this many sequences need, each
  // of which is up to `lead` tokens ahead of its window.
  int64_t sequences = 0;
  int64_t lead = 1;
  Group* world = nullptr;  // If the weights are sharded over several ranks.
  Axis* heads = nullptr;   // The axis that the cache's heads are sharded over.
  // A trainer's copies of the weights, as in CompileOptions.
  std::vector<WorkingCopy> working_copies;
  std::shared_ptr<Int8Weights> int8;
};

// Runs decoders over a paged cache, with a program for each rounded size of pass.
class Runner {
 public:
  explicit Runner(RunnerOptions options);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  // Runs a pass, on all ranks if there are several.
  Logits run(const Pass& pass);

  // A number that is the same for all variants that may share a pass.
  int32_t batch_kind(int32_t variant) const;

  // Makes one page of the cache a copy of another. Each is a page, and then a window page.
  void copy_page(std::array<int32_t, 2> from, std::array<int32_t, 2> to);

  // The memory of the cache, the recurrent states and the logits of so many sequences.
  int64_t bytes_for(int64_t sequences) const;

  // Ranks other than 0 call follow(), which runs rank 0's passes until its runner ends. They time
  // out if it is silent for long, so an idle rank 0 calls keep_alive().
  void follow();
  void keep_alive();

  const RunnerOptions& options() const { return options_; }
  const CacheLayout& layout() const { return cache_.layout; }

  // The widest sliding window of any layer, or 0.
  int64_t window() const { return window_; }

  // Whether a pass may start at an earlier token. With recurrent layers it may not.
  bool can_rewind() const { return can_rewind_; }

 private:
  static constexpr size_t kMostPrograms = 1024;

  // Where a pass's images are. Earlier ones still shift RoPE's positions.
  enum class Images : uint8_t { none, earlier, in_pass };

  struct Size {
    Pass::Runs runs;
    int64_t variant;  // Past the variants, it counts the mixtures.
    int64_t batch_slots, length, pages, outputs;
    Images images = Images::none;
    bool has_media = false;
    bool is_long = false;

    auto operator<=>(const Size&) const = default;
  };

  // The program for one size, with its inputs.
  struct Step {
    Size size;
    Variable inputs;  // All in one, which spares a device many small copies.
    Variable places;  // With images, a TokenPlace for each token.
    Variable media;
    std::optional<DeviceSampler> sampler;
    std::optional<Compiled> run;
  };

  CacheLayout choose_layout();
  const Network& network_for(const Size& size) const;
  Size size_of(const Pass& pass) const;
  const Variable& logits_for(const Size& size);
  Step& step_for(const Size& size);
  Updates trace(const Step& step, Cache& cache);
  void place_images(const Pass& pass, const Size& size, const Variable& places);
  void share_out(const Pass& pass, const Size& size) const;
  Logits compute(const Pass& pass);

  RunnerOptions options_;
  bool can_rewind_ = true;
  int64_t window_ = 0;
  int64_t cache_bytes_ = 0;
  Variable states_;
  ImageReader image_reader_;
  std::map<Shape, Variable> logits_;
  std::map<int64_t, BufferPtr> logit_buffers_;  // By size. Passes of similar sizes share one.
  Cache cache_;
  Cache draft_cache_;
  Variable copied_pages_{{DType::i32, {4}}};
  std::optional<Compiled> page_copier_;
  ProgramCache<Step> steps_{kMostPrograms};
};

}  // namespace proa
