// The array API's functions that rest on order: the top elements, searches and unique values.
#include <bit>

#include "engine/ops/pointwise.h"
#include "proa/array.h"

namespace proa {
namespace {

// The order of sort(), in which NaN is last.
Tensor sorts_before(const Tensor& a, const Tensor& b) {
  return logical_or(less(a, b), logical_and(isnan(b), logical_not(isnan(a))));
}

}  // namespace

TopK topk(const Tensor& x, int64_t count, int64_t axis, bool largest) {
  if (count < 0 || count > x.extent(axis))
    throw InputError("topk: cannot take {} of {} elements", count, x.extent(axis));
  const Tensor places = slice(argsort(x, axis, largest), axis, 0, count);
  return {take_along_axis(x, places, axis), places};
}

// A binary search for all values at once, which finds a bit of their places in each round.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool after_equals) {
  pointwise::require_ordered("searchsorted", sorted.dtype());
  const Tensor wanted = sorted.rank() == 1 ? reshape(values, {values.type().elements()}) : values;
  if (sorted.rank() == 0 || wanted.rank() != sorted.rank() ||
      !std::equal(sorted.shape().begin(), sorted.shape().end() - 1, wanted.shape().begin())) {
    throw InputError("searchsorted: cannot search {} for {}", to_string(sorted.shape()),
                     to_string(values.shape()));
  }
  const int64_t length = sorted.extent(-1);
  Tensor places = zeros({DType::i64, wanted.shape()});
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(length)); step > 0; step /= 2) {
    const Tensor further = minimum(places + step, length);
    const Tensor passed = take_along_axis(sorted, further - 1, -1);
    places = after_equals ? where(sorts_before(wanted, passed), places, further)
                          : where(sorts_before(passed, wanted), further, places);
  }
  return reshape(places, values.shape());
}

Unique unique(const Tensor& x) {
  const int64_t count = x.type().elements();
  const Tensor all = reshape(x, {count});
  const Tensor order = argsort(all, 0);
  if (count == 0) return {all, order, reshape(order, x.shape()), order};
  const Tensor sorted = take(all, order, 0);
  const Tensor is_first =
      pad(sorts_before(slice(sorted, 0, 0, count - 1), slice(sorted, 0, 1, count)), 0, 1, 0, true);
  const Tensor starts = nonzero(is_first)[0];
  const Tensor groups = cumulative_sum(cast(is_first, DType::i64), 0) - 1;
  return {take(sorted, starts, 0), take(order, starts, 0),
          reshape(set_at(groups, {order}, groups), x.shape()),
          diff(pad(starts, 0, 0, 1, count), 0)};
}

}  // namespace proa
