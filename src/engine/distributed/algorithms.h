// Parallel algorithms for the ops that a sharding rule alone cannot split. Each is written in
// ordinary ops and collectives, on one rank's pieces.
#pragma once

#include "engine/distributed/placement.h"

namespace proa {

// Computes attention with q, k and v sharded by token, and the whole mask. Keys and values go round
// the ranks, and the results are merged by their log-sum-exps. The operands are those of
// op::attention.
Tensors ring_attention(const Tensors& inputs, const Attributes& attributes, const Axis& axis);

// Does the same for op::attention_grad. The gradients of keys and values go round with them.
Tensors ring_attention_grad(const Tensors& inputs, const Attributes& attributes, const Axis& axis);

// Returns this rank's partial sum of a look-up in a table that is sharded by row.
Tensor gather_own_rows(const Tensor& table, const Tensor& indices, const Axis& axis);

// Returns this rank's shard, of `count` rows, of that table's gradient.
Tensor scatter_own_rows(const Tensor& rows, const Tensor& indices, int64_t count, const Axis& axis);

// Vocabulary-parallel cross-entropy: op::log_prob with the classes sharded. The ranks exchange two
// numbers for each token.
class SplitLogProb {
 public:
  SplitLogProb(Tensor hidden, Tensor weight, const Tensor& targets, double cap, const Axis& axis);

  const Tensor& result() const { return result_; }

  // Returns what op::log_prob_grad does: the result, a partial sum of d hidden, and a shard of d
  // weight.
  Tensors gradients(const Tensor& cotangent, const Attributes& attributes) const;

 private:
  Tensor target_rows() const;

  Tensor hidden_, weight_;
  Tensor targets_;  // A target that another rank has is replaced by some class of this one.
  Tensor is_own_, logit_, share_, result_;
};

// Returns the offsets of a grouped product within this rank's `rows` of the sorted rows.
Tensor own_offsets(const Tensor& offsets, int64_t rows, const Axis& axis);

// Returns this rank's partial sum of op::grouped_matmul, where the groups are sharded and all ranks
// have the same rows.
Tensor product_of_own_groups(Tensors inputs, const Attributes& attributes, const Axis& axis);

// Describes where sorted rows go under expert parallelism.
struct Route {
  Route(const Tensor& own, int64_t count, const Axis& axis);

  int64_t rows, capacity;
  Tensor all_offsets;
  Tensor offsets;  // These are the offsets of this rank's experts, among the rows that arrive.
};

}  // namespace proa
