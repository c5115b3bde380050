#include "nn/linear.h"

#include "engine/ops/convolution.h"
#include "engine/ops/fp8.h"
#include "engine/ops/ops.h"
#include "nn/layers.h"

namespace proa {
namespace {

// x [groups, tokens, width] times each group's share of a quantized weight's rows.
Tensor quantized_product(const Tensor& x, Quantized weight, bool transposed) {
  const int64_t groups = x.extent(0);
  for (Tensor* part : {&weight.codes, &weight.scales, &weight.offsets}) {
    if (*part) *part = reshape(*part, {groups, -1, part->extent(-1)});
  }
  const Tensor offsets = iota(groups + 1) * x.extent(1);
  return reshape(grouped_matmul(reshape(x, {-1, x.extent(2)}), weight, offsets, transposed),
                 {groups, x.extent(1), -1});
}

Tensor product_by_heads(const Tensor& x, const Parameter& weight, bool transposed) {
  if (weight.is_quantized()) return quantized_product(x, *weight.quantized, transposed);
  const Tensor heads = reshape(weight.value(), {x.extent(0), -1, weight.shape[1]});
  return transposed ? linear(x, heads) : matmul(x, heads);
}

Tensor product(const Tensor& x, const Parameter& stack, const Tensor& offsets) {
  return stack.is_quantized() ? grouped_matmul(x, *stack.quantized, offsets, true)
                              : grouped_matmul(x, stack.value(), offsets, !stack.in_by_out);
}

Tensor fp8_product(const Tensor& x, const Parameter& weight, const Tensor& offsets) {
  const Shape shape{-1, weight.shape.end()[-2], weight.shape.back()};
  return fp8_matmul(x, reshape(weight.value(), shape), offsets, !weight.in_by_out);
}

Tensor exact_product(const Tensor& x, const Parameter& weight) {
  return weight.in_by_out ? exact_matmul(x, weight.value()) : exact_linear(x, weight.value());
}

// As in PEFT, the first factor has the layer's own kernel, and the second one of a single position.
Tensor convolve(const Linear& layer, const Tensor& x, const Tensor& noise) {
  Tensor y = convolution(x, layer.weight->value(), *layer.convolution);
  if (!layer.lora) return y;
  const auto& [a, b, scale, rate] = *layer.lora;
  const Tensor kept =
      reshape(dropout(reshape(x, {x.extent(0), -1}), rate, noise, layer.name), x.shape());
  const Tensor thin = convolution(kept, a->value(), *layer.convolution) * scale;
  return y + reshape(linear(reshape(thin, {-1, thin.extent(-1)}),
                            reshape(b->value(), {layer.outputs(), -1})),
                     y.shape());
}

Tensor swap_first_axes(const Tensor& x) {
  return permute(x, {1, 0, 2});
}

}  // namespace

Tensor product(const Tensor& x, const Parameter& weight) {
  if (weight.is_quantized()) {
    return reshape(quantized_product(expand_dims(x, 0), *weight.quantized, true),
                   {x.extent(0), -1});
  }
  return weight.in_by_out ? matmul(x, weight.value()) : linear(x, weight.value());
}

Shape Linear::matrix_shape() const {
  Shape shape = weight->shape;
  if (convolution) return {shape[0], element_count(shape) / shape[0]};
  if (weight->in_by_out) std::swap(shape.end()[-1], shape.end()[-2]);
  return shape;
}

int64_t Linear::inputs() const {
  return matrix_shape().back();
}

int64_t Linear::outputs() const {
  return matrix_shape().end()[-2];
}

Tensor Linear::operator()(const Tensor& input, const Tensor& noise) const {
  if (convolution) return convolve(*this, input, noise);
  const auto clamped = [&](const Tensor& value, size_t first) {
    if (!bounds) return value;
    return minimum(maximum(value, (*bounds)[first]->as_float()), (*bounds)[first + 1]->as_float());
  };
  const Tensor x = clamped(input, 0);
  if (on_input) on_input(x);
  // The thin product comes first, so that the two wide ones are neighbours and can be joined.
  Tensor thin;
  if (lora) thin = dropout_linear(x, lora->a->value(), lora->dropout, noise, name) * lora->scale;
  Tensor y = kind == Kind::router ? exact_product(x, *weight)
             : fp8                ? fp8_product(x, *weight, iota(2) * x.extent(0))
                                  : product(x, *weight);
  if (lora) y = y + product(thin, *lora->b);
  return clamped(bias != nullptr ? y + cast(bias->value(), y.dtype()) : y, 2);
}

Tensor Linear::operator()(const Tensor& x, const ExpertRows& rows) const {
  if (on_input) on_input(x);
  Tensor start;  // What the wide product adds to, at no cost.
  if (bias != nullptr) start = cast(gather(bias->value(), rows.experts), x.dtype());
  const auto add = [&](const Tensor& term) { return start ? start + term : term; };
  if (lora) {
    start = add(product(product(x, *lora->a, rows.offsets) * lora->scale, *lora->b, rows.offsets));
  }
  return add(fp8 ? fp8_product(x, *weight, rows.offsets) : product(x, *weight, rows.offsets));
}

Tensor Linear::by_heads(const Tensor& x) const {
  const Tensor heads = swap_first_axes(x);
  Tensor y = product_by_heads(heads, *weight, true);
  if (lora) y = y + product_by_heads(linear(heads, lora->a->value()) * lora->scale, *lora->b, true);
  return swap_first_axes(y);
}

Tensor Linear::from_heads(const Tensor& y) const {
  const Tensor heads = swap_first_axes(y);
  Tensor x = product_by_heads(heads, *weight, false);
  if (lora)
    x = x + matmul(product_by_heads(heads, *lora->b, false) * lora->scale, lora->a->value());
  return swap_first_axes(x);
}

Tensor Linear::update(std::optional<int64_t> expert) const {
  const auto factor = [&](const Parameter* all) {
    if (convolution) return reshape(cast(all->value(), DType::f32), {all->shape[0], -1});
    if (!expert) return cast(all->value(), DType::f32);
    const Tensor own = slice(all->value(), 0, *expert, *expert + 1);
    return cast(reshape(own, {own.extent(1), own.extent(2)}), DType::f32);
  };
  const Tensor sum = matmul(factor(lora->b) * lora->scale, factor(lora->a));
  return weight->in_by_out ? transpose(sum) : convolution ? reshape(sum, weight->shape) : sum;
}

}  // namespace proa
