// Making and rearranging tensors.
#include <algorithm>

#include "binding.h"
#include "engine/ops/movement.h"

namespace proa::python {
namespace {

using MaybeType = std::optional<DType>;
using OptionalAxis = std::optional<int64_t>;

// x.reshape(2, 3) and x.reshape((2, 3)) are the same.
Shape spread_list(const nb::args& numbers) {
  Ints ints;
  if (!nb::try_cast(numbers.size() == 1 ? numbers[0] : nb::handle(numbers), ints))
    throw TypeError("got {}; expected integers", nb::repr(numbers).c_str());
  return as_list(ints);
}

Tensor transposed(const Tensor& x, const std::optional<Shape>& axes) {
  const Shape all = identity_axes(x.rank());
  return permute(x, axes.value_or(Shape(all.rbegin(), all.rend())));
}

Tensor squeezed(const Tensor& x, const std::optional<Ints>& axes) {
  Shape units = identity_axes(x.rank());
  std::erase_if(units, [&](int64_t axis) { return x.extent(axis) != 1; });
  return squeeze(x, axes ? as_list(*axes) : units);
}

Tensors split_at(const Tensor& x, const Ints& how, int64_t axis) {
  const int64_t extent = x.extent(axis);
  if (const auto* count = std::get_if<int64_t>(&how)) {
    if (*count < 1 || extent % *count != 0)
      throw InputError("split: {} does not divide into {} equal parts", extent, *count);
    return split(x, axis, Shape(*count, extent / *count));
  }
  Tensors parts;
  Indices indices(normalize_axis("split", axis, x.shape()) + 1);
  std::ranges::fill(indices, Slice());
  Slice& range = std::get<Slice>(indices.back());
  for (const int64_t cut : as_list(how)) {
    range = {range.end, cut};
    parts.push_back(index(x, indices));
  }
  range = {range.end};
  parts.push_back(index(x, indices));
  return parts;
}

Tensors meshgrid(const nb::args& vectors, std::string_view indexing) {
  const bool swaps = chosen<bool>("indexing", indexing, {"ij", "xy"}) && vectors.size() > 1;
  const auto axis_of = [&](size_t i) { return swaps && i < 2 ? 1 - i : i; };
  Tensors grids;
  Shape shape(vectors.size());
  for (const nb::handle vector : vectors) {
    Shape own(shape.size(), 1);
    const Tensor x = to_tensor(vector);
    shape[axis_of(grids.size())] = own[axis_of(grids.size())] = x.type().elements();
    grids.push_back(reshape(x, own));
  }
  for (Tensor& grid : grids) grid = broadcast_to(grid, shape);
  return grids;
}

void bind_creation(nb::module_& ops) {
  const auto dtype = "dtype"_a = nb::none();
  for (const char* name : {"tensor", "asarray"}) {
    ops.def(name, to_tensor, "data"_a, dtype,
            "A tensor with a copy of the data. An array keeps its type; Python's numbers become "
            "bool, int64, float32 or complex64.");
  }
  ops.def(
      "from_dlpack", [](nb::handle x) { return to_tensor(x); }, "x"_a,
      "A tensor with a copy of another library's array on the host.");
  for (const auto& [name, value] : {std::pair("zeros", 0), std::pair("ones", 1)}) {
    ops.def(
        name,
        [value = value](const Ints& shape, MaybeType type) {
          return full({type.value_or(DType::f32), as_list(shape)}, value);
        },
        "shape"_a, dtype, "A tensor filled with that number; by default, of float32.");
    ops.def(
        fmt::format("{}_like", name).c_str(),
        [value = value](const Tensor& x, MaybeType type) {
          return full({type.value_or(x.dtype()), x.shape()}, value);
        },
        "x"_a, dtype, "A tensor like x, filled with that number.");
  }
  ops.def(
      "full",
      [](const Ints& shape, const Scalar& value, MaybeType type) {
        return full({type.value_or(promote(DType::boolean, value.kind)), as_list(shape)}, value);
      },
      "shape"_a, "fill_value"_a, dtype, "A tensor filled with one number.");
  ops.def(
      "full_like",
      [](const Tensor& x, const Scalar& value, MaybeType type) {
        return full({type.value_or(x.dtype()), x.shape()}, value);
      },
      "x"_a, "fill_value"_a, dtype, "A tensor like x, filled with one number.");
  ops.def(
      "arange",
      [](const Scalar& first, const std::optional<Scalar>& end, const Scalar& step,
         MaybeType type) {
        const Kind kind = std::max({first.kind, end.value_or(0).kind, step.kind});
        return arange(end ? first : 0, end.value_or(first), step,
                      type.value_or(promote(DType::i64, kind)));
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = 1, dtype,
      "Evenly spaced numbers, short of `stop`.");
  ops.def(
      "linspace",
      [](double first, double last, int64_t count, MaybeType type, bool has_end) {
        return slice(linspace(first, last, count + (has_end ? 0 : 1), type.value_or(DType::f32)), 0,
                     0, count);
      },
      "start"_a, "stop"_a, "num"_a = 50, nb::kw_only(), dtype, "endpoint"_a = true,
      "So many evenly spaced numbers.");
  ops.def(
      "eye",
      [](int64_t rows, OptionalAxis columns, MaybeType type) {
        return eye(rows, columns.value_or(rows), type.value_or(DType::f32));
      },
      "n_rows"_a, "n_cols"_a = nb::none(), nb::kw_only(), dtype,
      "Ones on the diagonal, and zeros elsewhere.");
  ops.def("tril", tril, "x"_a, "k"_a = 0, "Zeroes what is above diagonal k.");
  ops.def("triu", triu, "x"_a, "k"_a = 0, "Zeroes what is below diagonal k.");
  ops.def("meshgrid", meshgrid, "vectors"_a, "indexing"_a = "xy",
          "The coordinates of each point of a grid.");
}

void bind_rearranging(nb::module_& ops) {
  ops.def(
      "reshape", [](const Tensor& x, const Ints& shape) { return reshape(x, as_list(shape)); },
      "x"_a, "shape"_a, "The same elements in another shape. One extent may be -1.");
  ops.def(
      "expand_dims",
      [](const Tensor& x, const Ints& axes) { return with_unit_axes(x, as_list(axes)); }, "x"_a,
      "axis"_a = 0, "Adds axes of extent 1.");
  ops.def("squeeze", squeezed, "x"_a, "axis"_a = nb::none(), "Removes axes of extent 1.");
  ops.def(
      "broadcast_to",
      [](const Tensor& x, const Ints& shape) { return broadcast_to(x, as_list(shape)); }, "x"_a,
      "shape"_a, "Repeats x to fill a shape.");
  for (const char* name : {"permute_dims", "transpose"})
    ops.def(name, transposed, "x"_a, "axes"_a = nb::none(),
            "Axis i of the result is axes[i] of x. By default they are reversed.");
  ops.def(
      "matrix_transpose", [](const Tensor& x) { return transpose(x); }, "x"_a,
      "Swaps the last two axes.");
  ops.def(
      "swapaxes",
      [](const Tensor& x, int64_t one, int64_t other) {
        Shape axes = identity_axes(x.rank());
        std::swap(axes[normalize_axis("swapaxes", one, x.shape())],
                  axes[normalize_axis("swapaxes", other, x.shape())]);
        return permute(x, axes);
      },
      "x"_a, "axis1"_a, "axis2"_a, "Swaps two axes.");
  ops.def("moveaxis", moveaxis, "x"_a, "source"_a, "destination"_a, "Moves one axis.");
  for (const char* name : {"concat", "concatenate"})
    ops.def(
        name, [](const Tensors& parts, int64_t axis) { return concat(promoted(parts), axis); },
        "arrays"_a, "axis"_a = 0, "Joins tensors along an axis that they have.");
  ops.def(
      "stack", [](const Tensors& parts, int64_t axis) { return stack(promoted(parts), axis); },
      "arrays"_a, "axis"_a = 0, "Joins tensors along a new axis.");
  ops.def("unstack", unstack, "x"_a, "axis"_a = 0, "The inverse of stack.");
  ops.def("split", split_at, "x"_a, "indices_or_sections"_a, "axis"_a = 0,
          "Cuts x into so many equal parts, or at these places.");
  ops.def(
      "flip",
      [](const Tensor& x, const std::optional<Ints>& axes) {
        return flip(x, axes ? as_list(*axes) : identity_axes(x.rank()));
      },
      "x"_a, "axis"_a = nb::none(), "Reverses the order along axes.");
  ops.def(
      "roll",
      [](const Tensor& x, int64_t shift, OptionalAxis axis) {
        return axis ? roll(x, shift, *axis) : reshape(roll(flat(x), shift, 0), x.shape());
      },
      "x"_a, "shift"_a, "axis"_a = nb::none(),
      "Moves elements on, and those at the end to the start.");
  ops.def(
      "tile", [](const Tensor& x, const Ints& times) { return tile(x, as_list(times)); }, "x"_a,
      "repetitions"_a, "Repeats the whole of x.");
  ops.def(
      "repeat",
      [](const Tensor& x, int64_t times, OptionalAxis axis) {
        return repeat(axis ? x : flat(x), times, axis.value_or(0));
      },
      "x"_a, "repeats"_a, "axis"_a = nb::none(), "Repeats each element.");
  ops.def(
      "pad",
      [](Tensor x, const std::variant<int64_t, std::vector<std::pair<int64_t, int64_t>>>& widths,
         const Scalar& value) {
        const auto* same = std::get_if<int64_t>(&widths);
        const auto pairs =
            same != nullptr ? std::vector(x.rank(), std::pair(*same, *same)) : std::get<1>(widths);
        if (pairs.size() != x.rank())
          throw InputError("pad: got {} pairs of widths for {}", pairs.size(),
                           to_string(x.shape()));
        for (int64_t axis = 0; axis < x.rank(); ++axis)
          x = pad(x, axis, pairs[axis].first, pairs[axis].second, value);
        return x;
      },
      "x"_a, "pad_width"_a, nb::kw_only(), "constant_values"_a = 0,
      "Adds margins: one width for all, or (before, after) for each axis.");
  ops.def(
      "take",
      [](const Tensor& x, const Tensor& places, OptionalAxis axis) {
        return take(axis ? x : flat(x), places, axis.value_or(0));
      },
      "x"_a, "indices"_a, "axis"_a = nb::none(), "The slices at these places of an axis.");
  ops.def("take_along_axis", take_along_axis, "x"_a, "indices"_a, "axis"_a = -1,
          "For each index, the element at that place of its own row.");
  ops.def(
      "nonzero",
      [](const Tensor& x) {
        return nb::typed<nb::tuple, Held, nb::ellipsis>(nb::tuple(nb::cast(nonzero(x))));
      },
      "x"_a, "For each axis, the places of the elements that are not zero. It reads x.");
}

}  // namespace

void bind_arrays(TensorClass& tensor, nb::module_& ops) {
  bind_creation(ops);
  bind_rearranging(ops);
  tensor
      .def(
          "reshape",
          [](const Tensor& x, const nb::args& shape) { return reshape(x, spread_list(shape)); },
          "The same elements in another shape.")
      .def(
          "transpose",
          [](const Tensor& x, const nb::args& axes) {
            return transposed(x, axes.empty() ? std::nullopt : std::optional(spread_list(axes)));
          },
          "As proa.permute_dims.")
      .def("squeeze", squeezed, "axis"_a = nb::none(), "Removes axes of extent 1.")
      .def("flatten", flat, "The elements along one axis.")
      .def_prop_ro(
          "T", [](const Tensor& x) { return transposed(x, std::nullopt); },
          "With its axes reversed.")
      .def_prop_ro(
          "mT", [](const Tensor& x) { return transpose(x); }, "With its last two axes swapped.");
}

void bind_random(nb::module_ random) {
  random.def("seed", random::seed, "seed"_a, "Starts the numbers afresh. The seed is 0 at first.");
  random.def(
      "uniform",
      [](const Ints& shape, double low, double high, DType dtype) {
        return random::uniform({dtype, as_list(shape)}, low, high);
      },
      "shape"_a, "low"_a = 0.0, "high"_a = 1.0, "dtype"_a = DType::f32,
      "Reals from `low` up to `high`.");
  random.def(
      "normal",
      [](const Ints& shape, double mean, double deviation, DType dtype) {
        return random::normal({dtype, as_list(shape)}, mean, deviation);
      },
      "shape"_a, "mean"_a = 0.0, "std"_a = 1.0, "dtype"_a = DType::f32,
      "Normally distributed numbers, real or complex.");
  random.def(
      "integers",
      [](const Ints& shape, int64_t low, int64_t high) {
        return random::integers(as_list(shape), low, high);
      },
      "shape"_a, "low"_a, "high"_a, "Integers from `low` up to, but without, `high`.");
  random.def("permutation", random::permutation, "n"_a, "The numbers below n, shuffled.");
  random.def("categorical", random::categorical, "logits"_a, "num_samples"_a = nb::none(),
             "A class from the softmax of the last axis, or so many along a last axis.");
}

}  // namespace proa::python
