// Convolution and pooling as a gather of each window's rows, so every derivative and every device
// follows from the engine's ops. It takes memory for a copy of x for each place in the kernel.
#include <algorithm>
#include <limits>

#include "core/error.h"
#include "ops/ops.h"
#include "proa/array.h"
#include "proa/nn.h"

namespace proa::nn {
namespace {

Shape positions_of(std::string_view op, const Tensor& x) {
  if (x.rank() < 3)
    throw InputError("{}: got {}; expected [batch, channels, positions...]", op,
                     to_string(x.shape()));
  return {x.shape().begin() + 2, x.shape().end()};
}

Shape for_each_axis(std::string_view op, std::string_view name, const Shape& given, size_t axes,
                    int64_t least) {
  if ((given.size() != 1 && given.size() != axes) || std::ranges::min(given) < least) {
    throw InputError("{}: the {} is {}; expected 1 or {} numbers of at least {}", op, name,
                     to_string(given), axes, least);
  }
  return given.size() == axes ? given : Shape(axes, given[0]);
}

// How windows lie on a grid of positions.
class Sweep {
 public:
  Sweep(std::string_view op, size_t axes, const Shape& kernel, const Window& window)
      : op_(op),
        kernel_(for_each_axis(op, "kernel", kernel, axes, 1)),
        stride_(for_each_axis(op, "stride", window.stride, axes, 1)),
        padding_(for_each_axis(op, "padding", window.padding, axes, 0)),
        dilation_(for_each_axis(op, "dilation", window.dilation, axes, 1)) {}

  int64_t taps() const { return element_count(kernel_); }

  Shape windows_on(Shape grid) const {
    for (size_t i = 0; i < grid.size(); ++i) {
      if (grid[i] < span(i))
        throw InputError("{}: the kernel {} is larger than the padded input", op_,
                         to_string(kernel_));
      grid[i] = (grid[i] - span(i)) / stride_[i] + 1;
    }
    return grid;
  }

  Shape grid_under(Shape windows) const {
    for (size_t i = 0; i < windows.size(); ++i) {
      windows[i] = (windows[i] - 1) * stride_[i] + span(i);
      if (windows[i] < 1) throw InputError("{}: the padding leaves no result", op_);
    }
    return windows;
  }

  // For each tap and window, its position. One past the last stands for padding.
  Tensor positions(const Shape& grid) const {
    const Shape windows = windows_on(grid);
    const auto along = [&](size_t axis, int64_t extent) {
      Shape shape(2 * grid.size(), 1);
      shape[axis] = extent;
      return reshape(iota(extent), shape);
    };
    Tensor flat = zeros({DType::i32, {}});
    Tensor is_outside = zeros({DType::boolean, {}});
    for (size_t i = 0; i < grid.size(); ++i) {
      const Tensor place = along(i, kernel_[i]) * dilation_[i] +
                           along(grid.size() + i, windows[i]) * stride_[i] - padding_[i];
      is_outside = logical_or(is_outside, not_equal(place, clip(place, 0, grid[i] - 1)));
      flat = flat * grid[i] + place;
    }
    return reshape(where(is_outside, element_count(grid), flat), {-1});
  }

  // [taps, windows, batch, channels]
  Tensor unfold(const Tensor& x, const Scalar& padding) const {
    const Shape grid = positions_of(op_, x);
    const Tensor rows =
        permute(reshape(x, {x.extent(0), x.extent(1), element_count(grid)}), {2, 0, 1});
    return reshape(gather(pad(rows, 0, 0, 1, padding), positions(grid)),
                   {taps(), element_count(windows_on(grid)), x.extent(0), x.extent(1)});
  }

 private:
  int64_t span(size_t i) const { return dilation_[i] * (kernel_[i] - 1) + 1 - 2 * padding_[i]; }

  std::string_view op_;
  Shape kernel_, stride_, padding_, dilation_;
};

// From [positions, batch, channels].
Tensor channels_first(const Tensor& rows, Shape grid) {
  grid.insert(grid.begin(), {rows.extent(1), rows.extent(2)});
  return reshape(permute(rows, {1, 2, 0}), grid);
}

void require_weight(std::string_view op, const Tensor& x, const Tensor& weight, bool fits) {
  if (weight.rank() != x.rank() || !fits) {
    throw InputError(
        "{}: the weight {} does not fit the input {}, which is [batch, channels, positions...]", op,
        to_string(weight.shape()), to_string(x.shape()));
  }
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window,
            int64_t groups) {
  const Shape grid = positions_of("conv", x);
  const int64_t inputs = weight.extent(1);
  require_weight("conv", x, weight,
                 groups > 0 && inputs * groups == x.extent(1) && weight.extent(0) % groups == 0);
  const Sweep sweep("conv", grid.size(), positions_of("conv", weight), window);
  const Shape windows = sweep.windows_on(grid);
  const int64_t rows = element_count(windows) * x.extent(0);
  const int64_t outputs = weight.extent(0) / groups;
  const int64_t taps = sweep.taps();
  const Tensor patches =
      permute(reshape(sweep.unfold(x, 0), {taps, rows, groups, inputs}), {2, 1, 0, 3});
  const Tensor filters = transpose(reshape(weight, {groups, outputs, inputs, taps}));
  const Tensor sums = proa::linear(reshape(patches, {groups, rows, taps * inputs}),
                                   reshape(filters, {groups, outputs, taps * inputs}));
  const Tensor result =
      reshape(permute(sums, {1, 0, 2}), {element_count(windows), x.extent(0), weight.extent(0)});
  return channels_first(bias ? result + bias : result, windows);
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const Window& window) {
  constexpr std::string_view kName = "conv_transpose";
  const Shape windows = positions_of(kName, x);
  require_weight(kName, x, weight, weight.extent(0) == x.extent(1));
  const Sweep sweep(kName, windows.size(), positions_of(kName, weight), window);
  const Shape grid = sweep.grid_under(windows);
  const int64_t count = element_count(windows);
  const int64_t outputs = weight.extent(1);
  const Tensor spread =
      einsum("bcw,cot->twbo", {reshape(x, {x.extent(0), x.extent(1), count}),
                               reshape(weight, {x.extent(1), outputs, sweep.taps()})});
  const Tensor sums = scatter_add(reshape(spread, {sweep.taps() * count, x.extent(0), outputs}),
                                  sweep.positions(grid), element_count(grid) + 1);
  const Tensor result = slice(sums, 0, 0, element_count(grid));
  return channels_first(bias ? result + bias : result, grid);
}

Tensor max_pool(const Tensor& x, const Shape& kernel, const Window& window) {
  const Shape grid = positions_of("max_pool", x);
  const Sweep sweep("max_pool", grid.size(), kernel, window);
  const Tensor reals = cast(x, promote(x.dtype(), Kind::real));
  return channels_first(max(sweep.unfold(reals, -std::numeric_limits<double>::infinity()), {0}),
                        sweep.windows_on(grid));
}

Tensor avg_pool(const Tensor& x, const Shape& kernel, const Window& window) {
  const Shape grid = positions_of("avg_pool", x);
  const Sweep sweep("avg_pool", grid.size(), kernel, window);
  return channels_first(mean(sweep.unfold(x, 0), {0}), sweep.windows_on(grid));
}

}  // namespace proa::nn
