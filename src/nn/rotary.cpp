#include "nn/rotary.h"

#include "engine/ops/ops.h"

namespace proa {
namespace {

// Takes each head as a matrix of this many rows, and transposes it.
Tensor regroup(const Tensor& x, int64_t rows) {
  return reshape(transpose(reshape(x, {-1, rows, x.extent(2) / rows})), x.shape());
}

// Takes each head as a matrix of this many rows and columns of runs of channels, and transposes it.
Tensor regroup_runs(const Tensor& x, int64_t rows, int64_t columns) {
  if (rows == 1 || columns == 1) return x;
  const Tensor runs = reshape(x, {-1, rows, columns, x.extent(2) / (rows * columns)});
  return reshape(permute(runs, {0, 2, 1, 3}), x.shape());
}

template <class Turn>
Tensor on_pairs(const Rotary& rotary, const Tensor& x, const Turn& turn) {
  const int64_t rest = x.extent(2) - rotary.channels();
  if (rest == 0) return turn(x);
  const size_t pairs = rotary.trailing ? 1 : 0;
  Shape extents(2, rest);
  extents[pairs] = rotary.channels();
  Tensors parts = split(x, 2, extents);
  parts[pairs] = turn(parts[pairs]);
  return concat(parts, 2);
}

}  // namespace

Rotary::Angles Rotary::at(const Tensor& positions, const Tensor& is_long) const {
  const Shape pairs{std::ssize(frequencies)};
  const Tensor by_pair = positions.rank() == 1
                             ? expand_dims(positions, 1)
                             : transpose(gather(transpose(positions), tensor(axes, pairs)));
  Tensor speeds = tensor(frequencies, pairs);
  if (is_long && !long_frequencies.empty())
    speeds = where(expand_dims(is_long, 1), tensor(long_frequencies, pairs), speeds);
  const Tensor angles = cast(by_pair, DType::f64) * speeds;
  return {cast(cos(angles) * gain, DType::f32), cast(sin(angles) * gain, DType::f32)};
}

Tensor Rotary::apply(const Tensor& x, const Angles& angles) const {
  return on_pairs(*this, x, [&](const Tensor& pairs) {
    return rope(adjacent ? regroup(pairs, channels() / 2) : regroup_runs(pairs, blocks, 2),
                angles.cos, angles.sin);
  });
}

Tensor Rotary::undo(const Tensor& x, const Angles& angles) const {
  return on_pairs(*this, x, [&](const Tensor& pairs) {
    const Tensor halves = rope(pairs, angles.cos, -angles.sin);
    return adjacent ? regroup(halves, 2) : regroup_runs(halves, 2, blocks);
  });
}

}  // namespace proa
