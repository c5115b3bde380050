#include "engine/distributed/algorithms.h"

#include <algorithm>

#include "engine/distributed/collectives.h"
#include "engine/ops/ops.h"
#include "engine/ops/soft_cap.h"

namespace proa {
namespace {

Tensor clamp(const Tensor& x, int64_t low, int64_t high) {
  return minimum(maximum(x, low), high);
}

Tensor pass_on(const Tensor& x, const Axis& axis) {
  return shift(x, axis, (axis.index + 1) % axis.size, (axis.index + axis.size - 1) % axis.size);
}

// The mask of the keys that have come `turn` ranks, for this rank's queries.
Tensor mask_at(int turn, const Tensor& mask, const Axis& axis) {
  const int64_t count = mask.extent(0) / axis.size;
  const int64_t first = (axis.index + axis.size - turn) % axis.size * count;
  return clamp(slice(mask, 0, first, first + count) - axis.index * count, 0, count);
}

// A reach holds only where queries and keys are numbered alike.
Attributes attributes_at(int turn, Attributes attributes, int64_t count) {
  const int64_t reach = attributes.value_or(attr::reach, 0);
  return attributes.set(attr::reach, turn == 0 ? std::min(reach, count) : 0);
}

struct OwnRows {
  OwnRows(const Tensor& indices, int64_t count, const Axis& axis) {
    const Tensor moved = indices - axis.index * count;
    places = clamp(moved, 0, count - 1);
    is_own = equal(moved, places);
  }

  Tensor only(const Tensor& rows) const {
    Shape shape(rows.rank(), 1);
    shape[0] = rows.extent(0);
    return where(reshape(is_own, shape), rows, 0);
  }

  Tensor places, is_own;
};

Tensor row(const Tensor& x, int64_t axis, int64_t index) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return reshape(slice(x, axis, index, index + 1), shape);
}

}  // namespace

Tensors ring_attention(const Tensors& inputs, const Attributes& attributes, const Axis& axis) {
  Tensors own = inputs;
  Tensors total;
  for (int turn = 0; turn < axis.size; ++turn) {
    for (const int i : {1, 2}) own[i] = turn > 0 ? pass_on(own[i], axis) : own[i];
    own[3] = mask_at(turn, inputs[3], axis);
    const Tensors next =
        emit(op::attention, own, attributes_at(turn, attributes, own[0].extent(0)));
    if (turn == 0) {
      total = next;
      continue;
    }
    const Tensor gap = next[1] - total[1];
    const Tensor share = expand_dims(transpose(sigmoid(gap)), 2);
    total = {total[0] + (next[0] - total[0]) * share,
             maximum(total[1], next[1]) + log(1 + exp(-maximum(gap, -gap)))};
  }
  return total;
}

Tensors ring_attention_grad(const Tensors& inputs, const Attributes& attributes, const Axis& axis) {
  Tensors own = inputs;
  Tensors total;
  for (int turn = 0; turn < axis.size; ++turn) {
    for (const int i : {1, 2}) own[i] = turn > 0 ? pass_on(own[i], axis) : own[i];
    own[3] = mask_at(turn, inputs[3], axis);
    Tensors next =
        emit(op::attention_grad, own,
             attributes_at(turn, attributes, own[0].extent(0)).set(attr::some_keys, true));
    for (int i = 0; i < 3; ++i) {
      if (turn > 0) next[i] = next[i] + total[i];
      if (i > 0) next[i] = pass_on(next[i], axis);
    }
    total = std::move(next);
  }
  return total;
}

Tensor gather_own_rows(const Tensor& table, const Tensor& indices, const Axis& axis) {
  const OwnRows own(indices, table.extent(0), axis);
  return own.only(gather(table, own.places));
}

Tensor scatter_own_rows(const Tensor& rows, const Tensor& indices, int64_t count,
                        const Axis& axis) {
  const OwnRows own(indices, count, axis);
  return scatter_add(own.only(rows), own.places, count);
}

// The kernel gives a logit less this rank's log-sum-exp, and the logit is one dot product.
SplitLogProb::SplitLogProb(Tensor hidden, Tensor weight, const Tensor& targets, double cap,
                           const Axis& axis)
    : hidden_(std::move(hidden)), weight_(std::move(weight)) {
  const OwnRows own(targets, weight_.extent(0), axis);
  const Tensor has_none = less(targets, 0);
  targets_ = where(has_none, targets, own.places);
  is_own_ = cast(own.is_own, hidden_.dtype());
  logit_ = soft_cap(sum(hidden_ * target_rows(), {1}), cap);
  const Tensor log_sum =
      logit_ - emit(op::log_prob, {hidden_, weight_, targets_}, with_soft_cap({}, cap))[0];
  const Tensor all =
      all_gather(concat({expand_dims(log_sum, 0), expand_dims(logit_ * is_own_, 0)}, 0), axis);
  const Tensor top = max(row(all, 1, 0), {0});
  const Tensor whole = top + log(sum(exp(row(all, 1, 0) - top), {0}));
  share_ = exp(log_sum - whole);
  result_ = where(has_none, 0, sum(row(all, 1, 1), {0}) - whole);
}

Tensor SplitLogProb::target_rows() const {
  return cast(gather(weight_, maximum(targets_, 0)), hidden_.dtype());
}

// Scaled by this rank's share of the probability, the kernel's gradient is right but for the row of
// the target.
Tensors SplitLogProb::gradients(const Tensor& cotangent, const Attributes& attributes) const {
  Tensors results =
      emit(op::log_prob_grad, {hidden_, weight_, targets_, cotangent * share_}, attributes);
  const Tensor d_logit = where(less(targets_, 0), 0, cotangent * (is_own_ - share_));
  const Tensor rest = expand_dims(through_soft_cap(d_logit, logit_, soft_cap_of(attributes)), 1);
  results[0] = result_;
  results[1] = results[1] + rest * target_rows();
  if (results.size() > 2)
    results[2] = results[2] + scatter_add(rest * hidden_, maximum(targets_, 0), weight_.extent(0));
  return results;
}

Tensor own_offsets(const Tensor& offsets, int64_t rows, const Axis& axis) {
  return clamp(offsets - axis.index * rows, 0, rows);
}

Tensor product_of_own_groups(Tensors inputs, const Attributes& attributes, const Axis& axis) {
  const int64_t rows = inputs[0].extent(0);
  const int64_t each = inputs[1].extent(0);
  const Tensor offsets = slice(inputs[2], 0, axis.index * each, (axis.index + 1) * each + 1);
  const Tensor first = slice(offsets, 0, 0, 1);
  inputs[0] = gather(inputs[0], minimum(iota(rows) + first, rows - 1));
  inputs[2] = offsets - first;
  const Tensor place = iota(rows) - first;
  const Tensor is_own =
      logical_and(less(-1, place), less(place, slice(inputs[2], 0, each, each + 1)));
  const Tensor results = emit(op::grouped_matmul, inputs, attributes)[0];
  return where(expand_dims(is_own, 1), gather(results, maximum(place, 0)), 0);
}

Route::Route(const Tensor& own, int64_t count, const Axis& axis)
    : rows(count),
      capacity(count * std::min<int64_t>(axis.capacity, axis.size)),
      all_offsets(all_gather(own, axis)) {
  const int64_t each = (own.extent(0) - 1) / axis.size;
  const Tensor totals =
      sum(slice(all_offsets, 1, axis.index * each, (axis.index + 1) * each + 1), {0});
  offsets = cast(minimum(totals - slice(totals, 0, 0, 1), capacity), DType::i32);
}

}  // namespace proa
