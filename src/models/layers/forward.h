// What a forward pass gives its layers: the tokens, the cache and attention. It also declares the
// builder of each kind of sublayer.
#pragma once

#include <functional>
#include <list>
#include <map>

#include "engine/ops/attention.h"
#include "engine/ops/sparse_attention.h"
#include "models/layers/cache.h"
#include "models/layers/scope.h"

namespace proa {

// A network's input, as one flat run of tokens: any number of packed rows or, with a cache, one
// batch slot after another.
struct Tokens {
  Tensor ids;        // int32 [tokens]
  Tensor positions;  // int32 [tokens], each from the start of its row.
  // int32 [tokens, 4]: for each key, two ranges of the queries that see it (a Visibility). In a
  // causal model the first starts at the key. Empty with a cache.
  Tensor mask;
  // int64 [tokens]: a random key for each token, from which its dropout masks are derived. Empty
  // unless training.
  Tensor noise;
  AttentionPattern pattern;   // Its reach is that of the longest row; 0 with a cache.
  int64_t expert_chunks = 1;  // Expert layers take the tokens in this many chunks.
  // A key's second run may be a second reply to its prompt, at the first reply's positions.
  bool has_forks = false;
  // bool [tokens]: whether the token's row is long, for LongRoPE. If empty, the mask tells.
  Tensor is_long;

  // With images.
  Tensor places;         // int32 [tokens, axes], which RoPE takes in place of the positions.
  Tensors image_states;  // The vision tower's outputs, each [cells, width].
  Tensor image_rows;     // int32 [tokens]: a token's row in those, or -1 for text.
  // If an image's tokens attend to its later ones: a Visibility for each key, of the queries before
  // it. With a cache too, since a pass then has the rest of any image that it has a token of.
  Tensor image_mask;
  bool image_mask_needs_window = false;  // It applies only in layers with a window.

  Tensor types;  // int32 [tokens]: 1 in the second text of a pair. If empty, all are 0.

  // For a model with an encoder.
  Tensor media;           // float32 [rows, ...]: each row's image or sound, as MediaSpec has it.
  Tensor media_noise;     // int64 [rows], for dropout; empty unless training.
  Tensor media_presence;  // float32 [rows]: 0 for padding. Empty if there is none.
  Tensor cross_mask;      // A Visibility for each of the encoder's states.

  // Two other layouts, for rows of one length in which every token attends to all the others.
  int64_t interleaved_rows = 0;  // If set, token t of row r is at t * interleaved_rows + r.
  Tensor is_padding;  // bool [rows, length]. Attention then uses only plain ops, as exports need.

  // Takes what the head reads from a tensor with a row for each token. If empty, it reads all.
  std::function<Tensor(const Tensor&)> pool;

  const Gates* gates = nullptr;  // For pruning.

  // For estimates, which want one block's cost without the time to trace the others.
  std::optional<size_t> only_block;

  int64_t count() const { return ids.extent(0); }

  // Returns 1 for each token that is not padding, and otherwise 0. It needs a pass without a cache.
  Tensor presence() const;

  // Returns the number of inputs in each token's row. It needs a causal pass without a cache.
  Tensor row_lengths() const;
};

// What a training pass produces besides its states: auxiliary losses and statistics.
struct AuxiliaryOutputs {
  // The tokens that one router sent to each expert.
  struct Load {
    const Parameter* bias;  // The router's, if it has one for balancing.
    int64_t bias_row;
    Tensor tokens;  // [experts]
  };

  bool wants_indexer_loss = false;
  Tensors indexer_losses;  // For each layer, summed over tokens.
  Tensors balance_losses;  // For each layer, summed over rows.
  std::vector<Load> loads;
  Updates running_statistics;  // Batch norm's.
};

// What attention reads.
struct KeysAndValues {
  StoredRows keys, values;
  Tensor new_keys, new_values;  // Those of this pass's tokens.
};

// How attention scores the keys.
struct AttentionScores {
  double scale;
  int64_t window = 0;  // If not 0, a query sees at most this many.
  double soft_cap = 0;
};

// The state that the layers of one pass share. Its methods let a layer be written once, with or
// without a cache.
class Forward {
 public:
  Forward(const Tokens& run, CacheAccess* access, AuxiliaryOutputs* found,
          const DropoutRates& rates = {})
      : tokens(run), cache(access), auxiliary(found), dropout(run.noise ? rates : DropoutRates()) {}

  // Returns RoPE's angles at the tokens' positions. They are computed once for each Rotary.
  const Rotary::Angles& angles(const Rotary& rotary);

  // Returns the gates of these units, [tokens, count], or nothing if all stay.
  Tensor gates_of(const Units* units) const;

  // Multiplies x [tokens, ...], in which the units lie side by side, by any gates that they have.
  Tensor gated(const Units* units, const Tensor& x) const;

  // The most tokens that a row can have by the end of this pass.
  int64_t longest_row() const;

  // The number of batch slots, and the tokens in each. Without a cache there is one slot.
  int64_t batch_slots() const {
    return cache != nullptr ? cache->batch_slots().pages.extent(0) : 1;
  }
  int64_t slot_length() const { return tokens.count() / batch_slots(); }

  // Returns what attend() reads: these keys and values or, with a cache, its pools once they have
  // been added. Without values, the keys serve as both.
  KeysAndValues keep(const std::string& name, const Tensor& k, const Tensor& v,
                     int64_t window = 0) const;

  // Attention to the keys of the row so far.
  Attended attend(const std::string& name, const Tensor& q, const KeysAndValues& kept,
                  const AttentionScores& scores) const;

  // Returns where each token's row starts in the result of with_all_earlier().
  Tensor row_starts() const;

  // Attention to the encoder's states. With a cache, only a sequence's first pass has those, and so
  // keys and values; later passes read them from the cache.
  Tensor attend_to_encoder(const std::string& name, const Tensor& q, const Tensor& k,
                           const Tensor& v, double scale) const;

  // op::sparse_attention, which has no dropout.
  SparseAttention attend_sparsely(const Tensor& q, const Tensor& entries, const Tensor& chosen,
                                  double scale) const;

  // Returns these rows and all earlier ones, by batch slot. There is a row for every `rate` tokens.
  // With a cache, a slot's first new row is the one that its first token counts towards.
  Tensor with_all_earlier(const std::string& name, const Tensor& rows, int64_t rate = 1) const;

  // Returns where each token's batch slot starts in that result. It needs a cache.
  Tensor slot_starts(int64_t rate = 1) const;

  // Returns the rows with, before each batch slot's, those of its last `count` tokens before the
  // pass. Rows from before the start of a sequence hold anything finite.
  Tensor with_last(int64_t count, const std::string& name, const Tensor& rows) const;

  // Returns, for each of these tokens, where in that result its `count` preceding rows start.
  Tensor start_of_last(int64_t count, const Tensor& places) const;

  const Tokens& tokens;
  CacheAccess* const cache;
  AuxiliaryOutputs* const auxiliary;
  const DropoutRates dropout;

  // What layers leave for later ones, by name.
  std::map<std::string, Tensors> passed_on;

  // The network sets the rest before the first block.
  bool is_causal = true;
  Tensor attention_bias;  // [heads, queries, keys], over a padded row or else all the tokens.
  Tensor encoder_states;  // [rows * encoder_length, width]
  Tensor encoder_noise;   // A dropout key for each of those.
  int64_t encoder_length = 0;
  // Set in the last block if the head reads only some tokens. Attention then gives only their rows.
  bool pools = false;

 private:
  Attended attend_causally(const std::string& name, const Tensor& q, const KeysAndValues& kept,
                           const AttentionScores& scores) const;

  std::list<std::pair<Rotary, Rotary::Angles>> angles_;
};

// An attention or a feed-forward network. It maps [tokens, width] to the same shape.
using Sublayer = std::function<Tensor(const Tensor& x, Forward& pass)>;

// These declare a sublayer's parameters within a layer's scope, and return its function. Each is in
// a file of its own.
Sublayer build(const AttentionSpec& spec, const Scope& layer);
Sublayer build(const LatentAttentionSpec& spec, const Scope& layer);
Sublayer build(const CompressedAttentionSpec& spec, const Scope& layer);
Sublayer build(const DeltaNetSpec& spec, const Scope& layer);
Sublayer build(const ShortConvSpec& spec, const Scope& layer);
Sublayer build(const MlpSpec& spec, const Scope& layer);
Sublayer build(const ExpertsSpec& spec, const Scope& layer);

// The term that a layer adds to its input, which is several streams.
Sublayer build(const NgramSpec& spec, const Scope& layer);

// Attention whose keys and values come from the encoder's states.
Sublayer build_cross_attention(const AttentionSpec& spec, const Scope& layer);

// An MLP whose projections lie directly in `scope`. It adds itself to `channels`, if given.
Sublayer build_mlp(const MlpSpec& spec, const Scope& scope, Units* channels = nullptr);

// x / divisor, rounded down, for int32 x that is not negative.
Tensor quotient(const Tensor& x, int64_t divisor);

}  // namespace proa
