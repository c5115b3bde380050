// Sparse attention in which a query chooses whole runs of tokens, as Qwen4's does.
#pragma once

#include "models/layers/indexer.h"

namespace proa {

// Scores each finished run of a row by the mean of its tokens' keys.
class RunIndexer {
 public:
  RunIndexer(const AttentionSpec& spec, const Scope& scope);

  // Returns the tokens that each query sees: those of its best runs, and of the run that it is in.
  // They are as sparse_attention takes them. There is no result if it sees all of its row.
  std::optional<Tensor> operator()(const Tensor& x, Forward& pass) const;

 private:
  IndexerSpec spec_;
  int64_t rate_;
  Rotary rotary_;
  std::string name_;
  const Linear* projection_;
  Norm query_norm_, key_norm_;
};

// Grouped-query attention of q [tokens, heads, size] to the chosen tokens.
Tensor attend_to_chosen(const Tensor& q, const KeysAndValues& kept, const Tensor& chosen,
                        double scale, const Forward& pass);

}  // namespace proa
