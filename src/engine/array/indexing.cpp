// NumPy-style indexing and indexed updates.
#include "engine/ops/indexing.h"

#include <algorithm>

#include "core/host_memory.h"
#include "engine/ops/gather_columns.h"
#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/stepped_slice.h"
#include "engine/transforms/values.h"
#include "proa/array.h"

namespace proa {
namespace {

int64_t checked_place(int64_t place, int64_t extent) {
  if (place < -extent || place >= extent)
    throw IndexError("the index {} is outside an axis of extent {}", place, extent);
  return place < 0 ? place + extent : place;
}

// Indices that are known already are checked here, where the error has a line.
Tensor checked_early(const Tensor& given, int64_t extent) {
  if (kind_of(given.dtype()) != Kind::integer)
    throw IndexError("got {} as indices; expected integers or booleans", to_string(given.type()));
  if (given.node().op == nullptr) {
    const BufferPtr known = buffer_of(cast(given, DType::i64));
    const auto* first = reinterpret_cast<const int64_t*>(known->data(Access::read));
    for (const int64_t place : std::span(first, given.type().elements())) {
      if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(extent))
        checked_place(place, extent);
    }
  }
  return cast(given, DType::i64);
}

// Makes indices count from the front, with -1 for one that is out of range, which gather refuses
// when it runs.
Tensor checked_places(const Tensor& given, int64_t extent) {
  const Tensor wide = checked_early(given, extent);
  const Tensor places = where(less(wide, 0), wide + extent, wide);
  return where(less(places, extent), maximum(places, -1), -1);
}

Tensor as_rows(const Tensor& places, int64_t rows) {
  if (rows > INT32_MAX)
    throw InputError("cannot index {} places; the limit is {}", rows, INT32_MAX);
  return reshape(cast(places, DType::i32), {places.type().elements()});
}

// The places broadcast together, and their axes come first in the result.
Tensor pick(const Tensor& x, const Shape& axes, const Tensors& places) {
  Shape order = axes;
  Shape rest;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) != 0) continue;
    order.push_back(axis);
    rest.push_back(x.extent(axis));
  }
  Tensor flat;
  int64_t rows = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t extent = x.extent(axes[i]);
    const Tensor own = checked_places(places[i], extent);
    flat = flat ? where(less(minimum(flat, own), 0), -1, flat * extent + own) : own;
    rows *= extent;
  }
  const Tensor table = reshape(permute(x, order), {rows, element_count(rest)});
  Shape shape = flat.shape();
  shape.insert(shape.end(), rest.begin(), rest.end());
  return reshape(gather(table, as_rows(flat, rows)), shape);
}

// Moves the first `count` axes to start at `axis`.
Tensor moved_back(const Tensor& x, int64_t count, int64_t axis) {
  Shape order = identity_axes(x.rank());
  std::rotate(order.begin(), order.begin() + count, order.begin() + count + axis);
  return permute(x, order);
}

Tensor sliced(const Tensor& x, int64_t axis, const Slice& range) {
  if (range.step == 0) throw InputError("a slice's step cannot be zero");
  const int64_t extent = x.extent(axis);
  const bool rises = range.step > 0;
  const int64_t least = rises ? 0 : -1;
  const int64_t most = least + extent;
  const auto bound = [&](const std::optional<int64_t>& given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, least, most) : otherwise;
  };
  const int64_t begin = bound(range.begin, rises ? least : most);
  const int64_t end = bound(range.end, rises ? most : least);
  if (range.step != 1) {
    const bool is_empty = rises ? begin >= end : begin <= end;
    return stepped_slice(x, axis, begin,
                         is_empty ? 0 : (end - begin - (rises ? 1 : -1)) / range.step + 1,
                         range.step);
  }
  return end - begin == extent ? x : slice(x, axis, begin, std::max(begin, end));
}

int64_t axes_taken(const Indices::value_type& entry) {
  if (const auto* array = std::get_if<Tensor>(&entry))
    return array->dtype() == DType::boolean ? array->rank() : 1;
  return std::holds_alternative<int64_t>(entry) || std::holds_alternative<Slice>(entry) ? 1 : 0;
}

// Takes the entries in turn. Tensors wait until the end, because they act together.
class Indexer {
 public:
  Indexer(Tensor x, const Indices& indices) : x_(std::move(x)), skipped_(x_.rank()) {
    int ellipses = 0;
    for (const auto& entry : indices) {
      skipped_ -= axes_taken(entry);
      ellipses += std::holds_alternative<Ellipsis>(entry) ? 1 : 0;
      has_tensors_ = has_tensors_ || std::holds_alternative<Tensor>(entry);
    }
    if (skipped_ < 0)
      throw IndexError("{} indices are too many for {}", x_.rank() - skipped_,
                       to_string(x_.shape()));
    if (ellipses > 1) throw IndexError("an index can have only one ellipsis");
    for (const auto& entry : indices) {
      const size_t before = places_.size();
      std::visit([this](const auto& each) { apply(each); }, entry);
      if (places_.size() > before && has_gap_) are_apart_ = true;
      if (places_.size() == before && before > 0) has_gap_ = true;
    }
  }

  Tensor result() const {
    if (places_.empty()) return x_;
    Tensor picked = pick(x_, axes_, places_);
    if (are_apart_) return picked;
    return moved_back(picked, picked.rank() - x_.rank() + std::ssize(axes_), axes_[0]);
  }

 private:
  void apply(const Ellipsis& /*unused*/) { axis_ += skipped_; }
  void apply(const NewAxis& /*unused*/) { x_ = expand_dims(x_, axis_++); }
  void apply(const Slice& range) { x_ = sliced(x_, axis_++, range); }

  void apply(int64_t given) {
    const int64_t place = checked_place(given, x_.extent(axis_));
    if (has_tensors_) return defer(full({DType::i64, {}}, place));
    x_ = squeeze(slice(x_, axis_, place, place + 1), {axis_});
  }

  void apply(const Tensor& array) {
    if (array.dtype() != DType::boolean) return defer(array);
    if (array.rank() == 0) x_ = expand_dims(x_, axis_);
    const Tensor mask = array.rank() == 0 ? expand_dims(array, 0) : array;
    if (!std::equal(mask.shape().begin(), mask.shape().end(), x_.shape().begin() + axis_)) {
      throw IndexError("a mask of {} does not match {} from axis {} on", to_string(mask.shape()),
                       to_string(x_.shape()), axis_);
    }
    for (const Tensor& places : nonzero(mask)) defer(places);
  }

  void defer(const Tensor& places) {
    axes_.push_back(axis_++);
    places_.push_back(places);
  }

  Tensor x_;
  int64_t skipped_;  // The axes that an ellipsis stands for.
  int64_t axis_ = 0;
  bool has_tensors_ = false, has_gap_ = false, are_apart_ = false;
  Shape axes_;
  Tensors places_;
};

// Values and their places in the flattened x.
std::pair<Tensor, Tensor> flat_update(const Tensor& x, const Indices& indices,
                                      const Operand& values) {
  if (pointwise::common_type("at", zeros({x.dtype(), {}}), values).dtype != x.dtype())
    throw TypeError("at: the values do not fit in {}; cast them", name_of(x.dtype()));
  const int64_t count = x.type().elements();
  const Tensor places = index(reshape(iota(count), x.shape()), indices);
  const Tensor rows = as_rows(places, count);
  return {reshape(pointwise::conform(values, {x.dtype(), places.shape()}), rows.shape()), rows};
}

}  // namespace

Tensor index(const Tensor& x, const Indices& indices) {
  return Indexer(x, indices).result();
}

Tensor set_at(const Tensor& x, const Indices& indices, const Operand& values) {
  const auto [rows, places] = flat_update(x, indices, values);
  const Tensor table = reshape(x, {x.type().elements()});
  if (std::ranges::none_of(indices,
                           [](const auto& entry) { return std::holds_alternative<Tensor>(entry); }))
    return reshape(scatter(table, places, rows), x.shape());
  // Of the values for one place, only the one that is kept may get the derivative.
  const Tensor numbers = iota(places.extent(0));
  const Tensor kept = gather(scatter(zeros({DType::i32, table.shape()}), places, numbers), places);
  const Tensor values_kept = where(equal(kept, numbers), rows, stop_gradient(gather(rows, kept)));
  return reshape(scatter(table, places, values_kept), x.shape());
}

Tensor add_at(const Tensor& x, const Indices& indices, const Operand& values) {
  const auto [rows, places] = flat_update(x, indices, values);
  return x + reshape(scatter_add(rows, places, x.type().elements()), x.shape());
}

Tensor take(const Tensor& x, const Tensor& places, int64_t axis) {
  axis = normalize_axis("take", axis, x.shape());
  return moved_back(pick(x, {axis}, {places}), places.rank(), axis);
}

Tensor take_along_axis(const Tensor& x, const Tensor& places, int64_t axis) {
  axis = normalize_axis("take_along_axis", axis, x.shape());
  if (places.rank() != x.rank()) {
    throw InputError("take_along_axis: the indices {} need as many axes as {}",
                     to_string(places.shape()), to_string(x.shape()));
  }
  const Tensor table = moveaxis(x, axis, -1);
  const Shape others(table.shape().begin(), table.shape().end() - 1);
  const Tensor columns = moveaxis(checked_early(places, x.extent(axis)), axis, -1);
  if (std::equal(others.begin(), others.end(), columns.shape().begin())) {  // Neither is repeated.
    const auto as_matrix = [&](const Tensor& y) {
      return reshape(y, {element_count(others), y.extent(-1)});
    };
    return moveaxis(reshape(gather_columns(as_matrix(table), as_matrix(columns)), columns.shape()),
                    -1, axis);
  }
  Tensors grid;
  for (int64_t each = 0; each < x.rank(); ++each) {
    Shape shape(x.rank(), 1);
    shape[each] = x.extent(each);
    grid.push_back(each == axis ? places : reshape(iota(shape[each], DType::i64), shape));
  }
  return pick(x, identity_axes(x.rank()), grid);
}

Tensors nonzero(const Tensor& x) {
  const BufferPtr buffer =
      buffer_of(cast(x, DType::boolean), [] { return "a mask decides the result's shape"; });
  const std::span is_set(buffer->data(Access::read), buffer->size());
  const int64_t count = std::ssize(is_set) - std::ranges::count(is_set, std::byte{0});
  const Shape strides = dense_strides(x.shape());
  Tensors found;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const BufferPtr list = recycled_buffer(count * size_of(DType::i64));
    auto* places = reinterpret_cast<int64_t*>(list->data());
    const int64_t stride = strides[axis];
    const int64_t extent = x.extent(axis);
    // Each place is written, and kept only if it is set, because a branch would be mispredicted.
    for (int64_t i = 0, taken = 0, place = 0, left = stride; taken < count; ++i) {
      places[taken] = place;
      taken += static_cast<int64_t>(is_set[i] != std::byte{0});
      if (--left > 0) continue;
      left = stride;
      if (++place == extent) place = 0;
    }
    found.push_back(constant({DType::i64, {count}}, list));
  }
  return found;
}

}  // namespace proa
