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
  const Lora& lora = *layer.lora;
  const Tensor kept =
      reshape(dropout(reshape(x, {x.extent(0), -1}), lora.dropout, noise, layer.name), x.shape());
  const Tensor thin = convolution(kept, lora.a->value(), *layer.convolution) * lora.scale;
  return y + reshape(linear(reshape(thin, {-1, thin.extent(-1)}),
                            reshape(lora.b->value(), {layer.outputs(), -1})),
                     y.shape());
}

Tensor swap_first_axes(const Tensor& x) {
  return permute(x, {1, 0, 2});
}

// The product with the weight that the adapter starts from.
Tensor base_product(const Linear& layer, const Tensor& x) {
  const Parameter& weight = *layer.weight;
  Tensor y = layer.kind == Linear::Kind::router ? exact_product(x, weight)
             : layer.fp8                        ? fp8_product(x, weight, iota(2) * x.extent(0))
                                                : product(x, weight);
  if (!layer.lora || layer.lora->initial_a == nullptr) return y;
  const Lora& lora = *layer.lora;
  return y + product(product(x, *lora.initial_a) * -lora.scale, *lora.initial_b);
}

// The update of each row by its group's factors.
Tensor grouped_update(const Lora& lora, const Tensor& x, const Tensor& offsets) {
  return product(product(x, *lora.a, offsets) * lora.scale, *lora.b, offsets);
}

Tensor adapter_of_each_row(const Lora& lora, int64_t rows) {
  return group_of_each_row(lora.offsets(rows), rows);
}

// Multiplies y [rows, ...] by DoRA's gains, if the layer has any.
Tensor amplified(const Linear& layer, const Tensor& y) {
  if (!layer.lora || !layer.lora->stored_gains) return y;
  const Lora& lora = *layer.lora;
  if (!lora.shares)
    return y * reshape(layer.gains(), Shape(y.shape().begin() + 1, y.shape().end()));
  return y * reshape(gather(lora.stored_gains, adapter_of_each_row(lora, y.extent(0))), y.shape());
}

Tensor adapted_product(const Linear& layer, const Tensor& x, const Tensor& noise) {
  const Lora& lora = *layer.lora;
  if (lora.shares) {
    const Tensor update = grouped_update(lora, x, lora.offsets(x.extent(0)));
    return amplified(layer, update + base_product(layer, x));
  }
  // The thin product comes first, so that the two wide ones are neighbours and can be joined.
  const Tensor thin =
      dropout_linear(x, lora.a->value(), lora.dropout, noise, layer.name) * lora.scale;
  const Tensor y = base_product(layer, x);
  const Tensor update = product(thin, *lora.b);
  if (lora.magnitude == nullptr || lora.dropout == 0 || !noise) return amplified(layer, y + update);
  // As in PEFT, all that DoRA adds to the base's result is made from the dropped input.
  const Tensor kept = base_product(layer, dropout(x, lora.dropout, noise, layer.name));
  return y - kept + amplified(layer, kept + update);
}

// The update by heads, or its transpose, of x [tokens, heads, width] with several adapters. Each
// token takes a copy of its factors, since one product cannot be grouped by both head and adapter.
Tensor mixed_update_by_heads(const Lora& lora, const Tensor& x, bool transposed) {
  const int64_t tokens = x.extent(0);
  const int64_t count = tokens * x.extent(1);
  const int64_t rank = lora.b->shape.back();
  const Tensor adapters = adapter_of_each_row(lora, tokens);
  const auto own = [&](const Parameter* factor, const Shape& shape) {
    const Tensor all = reshape(factor->value(), {factor->shape[0], -1});
    return reshape(cast(gather(all, adapters), DType::f32), shape);
  };
  const Tensor a = own(lora.a, {tokens, rank, -1});
  const Tensor b = own(lora.b, {count, -1, rank});
  const Shape by_heads{tokens, x.extent(1), -1};
  if (transposed) return matmul(reshape(matmul(reshape(x, {count, 1, -1}), b), by_heads), a);
  return reshape(linear(reshape(linear(x, a), {count, 1, rank}), b), by_heads);
}

// A product by heads with one update's factors, or with their transposes.
Tensor update_by_heads(const Tensor& heads, const Parameter& a, const Parameter& b, double scale,
                       bool transposed) {
  return transposed ? matmul(product_by_heads(heads, b, false) * scale, a.value())
                    : product_by_heads(linear(heads, a.value()) * scale, b, true);
}

// x [tokens, heads, width] times each head's share of the adapted weight, or of its transpose.
Tensor adapted_by_heads(const Linear& layer, const Tensor& x, bool transposed) {
  const Tensor heads = swap_first_axes(x);
  Tensor y = product_by_heads(heads, *layer.weight, !transposed);
  if (!layer.lora) return swap_first_axes(y);
  const Lora& lora = *layer.lora;
  if (lora.shares) return swap_first_axes(y) + mixed_update_by_heads(lora, x, transposed);
  if (lora.initial_a != nullptr)
    y = y + update_by_heads(heads, *lora.initial_a, *lora.initial_b, -lora.scale, transposed);
  return swap_first_axes(y + update_by_heads(heads, *lora.a, *lora.b, lora.scale, transposed));
}

// With several adapters, an expert's rows fall into a group for each. Rows that belong to no expert
// stay last.
Tensor offsets_by_adapter(const Lora& lora, const ExpertRows& rows) {
  const int64_t adapters = lora.shares.extent(0) - 1;
  const int64_t groups = lora.a->shape[0];
  const Tensor own = gather(adapter_of_each_row(lora, rows.token_count), rows.tokens);
  return slice(group_rows(rows.experts * adapters + own, groups + adapters).offsets, 0, 0,
               groups + 1);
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
  const Tensor y = lora ? adapted_product(*this, x, noise) : base_product(*this, x);
  return clamped(bias != nullptr ? y + cast(bias->value(), y.dtype()) : y, 2);
}

Tensor Linear::operator()(const Tensor& x, const ExpertRows& rows) const {
  if (on_input) on_input(x);
  Tensor start;  // What the wide product adds to, at no cost.
  if (bias != nullptr) start = cast(gather(bias->value(), rows.experts), x.dtype());
  const auto add = [&](const Tensor& term) { return start ? start + term : term; };
  if (lora) {
    // Each of a token's experts has a mask of its own.
    const Tensor noise = rows.noise && lora->dropout > 0
                             ? gather(rows.noise, rows.tokens) + cast(rows.experts, DType::i64)
                             : Tensor();
    start = add(grouped_update(*lora, dropout(x, lora->dropout, noise, name),
                               lora->shares ? offsets_by_adapter(*lora, rows) : rows.offsets));
  }
  return add(fp8 ? fp8_product(x, *weight, rows.offsets) : product(x, *weight, rows.offsets));
}

Tensor Linear::by_heads(const Tensor& x) const {
  return amplified(*this, adapted_by_heads(*this, x, false));
}

Tensor Linear::from_heads(const Tensor& y) const {
  return adapted_by_heads(*this, amplified(*this, y), true);
}

// A row's squared length is |w|^2 + 2 b (a w) + b (a a^T) b, which needs no copy of the weight. As
// in the paper, it has no gradient.
Tensor Linear::gains() const {
  if (lora->stored_gains && !lora->a->state && !lora->a->user_state) return lora->stored_gains;
  const Tensor a = stop_gradient(lora->first());
  const Tensor b = stop_gradient(lora->second()) * lora->scale;
  const Tensor terms = transpose(product(a, *weight)) * 2 + exact_matmul(b, exact_linear(a, a));
  const Tensor squares = maximum(lora->squared_norms + sum(b * terms, {1}), 1e-30);
  return lora->magnitude->as_float() / stop_gradient(sqrt(squares));
}

Tensor Linear::update(std::optional<int64_t> expert) const {
  const auto factor = [&](const Tensor& all) {
    if (convolution) return reshape(all, {all.extent(0), -1});
    if (!expert) return all;
    return reshape(slice(all, 0, *expert, *expert + 1), {all.extent(1), all.extent(2)});
  };
  Tensor sum = matmul(factor(lora->second()) * lora->scale, factor(lora->first()));
  if (weight->in_by_out) sum = transpose(sum);
  if (lora->magnitude == nullptr) return convolution ? reshape(sum, weight->shape) : sum;
  const Tensor gain = expand_dims(gains(), weight->in_by_out ? 0 : 1);
  return weight->as_float() * (gain - 1) + sum * gain;
}

}  // namespace proa
