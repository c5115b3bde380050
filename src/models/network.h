// A model's layers, as its spec describes them. Training, scoring and generation all use these.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/encoder.h"
#include "models/heads/head.h"
#include "models/layers/layer_inputs.h"
#include "nn/table.h"

namespace proa {

// The token ids from `begin` up to `end`.
struct TokenRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool empty() const { return begin >= end; }
  bool operator==(const TokenRange&) const = default;
};

class Tower;

// A body, which makes final states from a batch, and a head, which makes outputs from those.
class Network : public Modules {
 public:
  // Declares the parameters, without values, and those of this many MTP (multi-token prediction)
  // heads.
  explicit Network(ModelSpec spec, int64_t mtp_heads = 0);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  // The body: a final state for each token, or for each row if the head pools them. A training
  // pass has `auxiliary`, which receives the auxiliary losses and statistics.
  Tensor operator()(const Tokens& tokens, CacheAccess* cache = nullptr,
                    AuxiliaryOutputs* auxiliary = nullptr) const;

  // The head of a classifier or an embedder, on the states that the body gave for these tokens.
  Tensor outputs(const Tensor& states, const Tokens& tokens) const;

  // The head of a model that predicts tokens: [states, vocabulary]. `noise` is the tokens', for the
  // dropout of an adapter on the head.
  Tensor logits(const Tensor& states, const Tensor& noise = {}) const;

  // The log-probability of each state's target by that head, as linear_log_prob() gives it.
  Tensor log_probs(const Tensor& states, const Tensor& targets, int64_t most_labelled = 0,
                   const Tensor& noise = {}) const;

  // Runs the MTP head of a depth, from 0. It returns states that predict one token further on than
  // `states` do. `tokens` are those that `states` predict.
  Tensor run_mtp_head(size_t depth, const Tensor& states, const Tokens& tokens, CacheAccess* cache,
                      AuxiliaryOutputs* auxiliary = nullptr) const;

  // The steps of the body, for quantization, which takes a model a block at a time.
  Tensor embed_inputs(Forward& pass) const;
  const std::vector<Block>& blocks() const { return blocks_; }
  Tensor final_states(const Tensor& x, const Tensor& noise = {}) const;

  // Makes room for these tokens, if there is none yet. In stored tables, their rows become the mean
  // of the rows before them.
  void add_tokens(TokenRange tokens);

  // Makes a tied head a parameter of its own, with the same value.
  void untie_head();

  // Whether training has dropout in the layers that take tokens.
  bool has_dropout() const;

  // Whether training couples the rows of a micro-batch, through batch norm.
  bool uses_batch_statistics() const;

  // The tables with a row for each token: the embedding and the head, where the model has them. A
  // tied table is there twice.
  std::vector<const Parameter*> token_tables() const;

  // The token embedding and the head over the vocabulary. Only a model that predicts tokens has
  // both.
  const Parameter& embedding() const { return *embedding_; }
  const Parameter& lm_head() const { return *lm_head_; }

  // The vision tower, or null. A caller runs it, and passes its outputs in Tokens::image_states.
  const Tower* tower() const { return tower_.get(); }

  int64_t mtp_heads() const { return std::ssize(mtp_heads_); }
  const ModelSpec& spec() const { return spec_; }

  // The layers of token_tables(): the embedding, and then the head.
  std::deque<Table> tables;

  // An 8-bit copy of the head, which generation reads in its place.
  std::optional<Parameter> quantized_head;

  // Whether training applies the spec's dropout. LoRA's own does not depend on this.
  bool applies_dropout = true;

  // NEFTune's alpha. Training adds noise of up to alpha / sqrt(row length * width) to embeddings.
  double embedding_noise = 0;

 private:
  struct MtpHead {
    Norm token_norm, state_norm;
    const Linear* join;
    Block block;
    Norm final_norm;
  };

  void declare_text_layers();
  void add_mtp_head(const Scope& scope, int index);
  Tensor embed(const Tensor& ids) const;
  Tensor noise_for(const Tokens& tokens) const;
  DropoutRates dropout_rates() const { return applies_dropout ? spec_.dropout : DropoutRates(); }
  Forward start_pass(const Tokens& tokens, CacheAccess* cache, AuxiliaryOutputs* auxiliary) const;

  ModelSpec spec_;
  std::optional<MediaEncoder> encoder_;
  Parameter* embedding_ = nullptr;
  const Parameter* positions_ = nullptr;
  const Parameter* token_types_ = nullptr;
  const Parameter* task_types_ = nullptr;
  const Parameter* attention_bias_ = nullptr;
  std::optional<Norm> embedding_norm_;
  std::optional<LayerInputs> layer_inputs_;
  std::vector<Block> blocks_;
  std::shared_ptr<const HyperConnection> last_reading_;
  std::optional<Norm> final_norm_;
  Parameter* lm_head_ = nullptr;
  Head head_;
  std::vector<MtpHead> mtp_heads_;
  std::shared_ptr<const Tower> tower_;
};

}  // namespace proa
