#include "engine/ops/causal_convolution.h"

#include "engine/graph/sharding.h"
#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/movement.h"
#include "engine/ops/reduce.h"

namespace proa {
namespace {

Types causal_convolution_type(const Types& inputs, const Attributes& attributes) {
  constexpr std::string_view kName = "causal_convolution";
  const TensorType& positions = inputs.at(2);
  require_real(kName, "x", inputs[0], 3, 3);
  require_real(kName, "the taps", inputs[1], 2, 2);
  const auto& [dtype, shape] = inputs[0];
  const int64_t earlier = attributes[attr::count];
  if (earlier < 0 || earlier >= inputs[1].shape[0])
    throw InputError("{}: {} taps cannot read {} earlier tokens", kName, inputs[1].shape[0],
                     earlier);
  const bool is_transposed = attributes[attr::inverse];
  const int64_t length = is_transposed ? shape[1] : shape[1] - earlier;
  require(kName, "the taps", inputs[1], {dtype, {inputs[1].shape[0], shape[2]}});
  require(kName, "the positions", positions, {DType::i32, {shape[0], length}});
  return {{dtype, {shape[0], is_transposed ? earlier + length : length, shape[2]}}};
}

Tensor with_zero_tokens(const Tensor& x, int64_t before, int64_t after) {
  const auto none = [&](int64_t count) {
    return zeros({x.dtype(), {x.extent(0), count, x.extent(2)}});
  };
  Tensors parts{x};
  if (before > 0) parts.insert(parts.begin(), none(before));
  if (after > 0) parts.push_back(none(after));
  return parts.size() == 1 ? x : concat(parts, 1);
}

// Zeroes the tokens of y for which `lag` tokens back lies in another row.
Tensor within_rows(const Tensor& y, const Tensor& positions, int64_t lag) {
  return lag == 0 ? y : where(less(expand_dims(positions, 2), lag), 0, y);
}

// What each tap meets, in the shape of the result.
Tensors tapped(const Tensor& x, const Tensor& positions, int64_t size) {
  const int64_t length = positions.extent(1);
  const Tensor padded = with_zero_tokens(x, size - 1 + length - x.extent(1), 0);
  Tensors all;
  for (int64_t tap = 0; tap < size; ++tap)
    all.push_back(within_rows(slice(padded, 1, tap, tap + length), positions, size - 1 - tap));
  return all;
}

Tensors causal_convolution_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  const int64_t size = inputs[1].extent(0);
  Tensors terms;
  if (attributes[attr::inverse]) {
    const int64_t first = size - 1 - attributes[attr::count];
    for (int64_t tap = 0; tap < size; ++tap) {
      const int64_t lag = size - 1 - tap;
      const Tensor padded = with_zero_tokens(within_rows(x, inputs[2], lag), tap, lag);
      terms.push_back(slice(padded, 1, first, padded.extent(1)));
    }
  } else {
    terms = tapped(x, inputs[2], size);
  }
  Tensor total;
  for (int64_t tap = 0; tap < size; ++tap) {
    const Tensor term = terms[tap] * slice(inputs[1], 0, tap, tap + 1);
    total = total ? total + term : term;
  }
  return {total};
}

Tensors causal_convolution_vjp(const Backward& b) {
  const bool is_transposed = b.attributes[attr::inverse];
  const Tensor& cotangent = b.cotangents[0];
  Tensors result = emit(op::causal_convolution, {cotangent, b.inputs[1], b.inputs[2]},
                        Attributes(b.attributes).set(attr::inverse, !is_transposed));
  if (!b.needed[1]) return result;
  const Tensor& y = is_transposed ? b.inputs[0] : cotangent;
  Tensors sums =
      tapped(is_transposed ? cotangent : b.inputs[0], b.inputs[2], b.inputs[1].extent(0));
  for (Tensor& each : sums) each = expand_dims(sum(each * y, {0, 1}), 0);
  result.push_back(concat(sums, 0));
  return result;
}

// It splits by runs or by channels.
Splits causal_convolution_splits(const Node& /*node*/) {
  return {{{0, kUnsharded, 0}, {0}}, {{2, 1, kUnsharded}, {2}}};
}

}  // namespace

const Op op::causal_convolution{.name = "causal_convolution",
                                .infer = causal_convolution_type,
                                .vjp = causal_convolution_vjp,
                                .decompose = causal_convolution_decomposition,
                                .is_composite = true,
                                .shard = causal_convolution_splits,
                                .is_storable = true};

Tensor causal_convolution(const Tensor& x, const Tensor& taps, const Tensor& positions) {
  return emit(op::causal_convolution, {x, cast(taps, x.dtype()), positions},
              {attr::count(x.extent(1) - positions.extent(1))})[0];
}

}  // namespace proa
