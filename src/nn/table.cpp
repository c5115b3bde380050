#include "nn/table.h"

#include "engine/ops/ops.h"
#include "nn/layers.h"

namespace proa {
namespace {

// [tokens, rank]
Tensor factor_by_token(const Table& table) {
  return table.has_turned_factors ? transpose(table.lora->first()) : table.lora->second();
}

// [rank, width]
Tensor factor_by_channel(const Table& table) {
  return table.has_turned_factors ? transpose(table.lora->second()) : table.lora->first();
}

Tensor thin_states(const Table& head, const Tensor& states, const Tensor& noise) {
  return dropout_linear(states, factor_by_channel(head), head.lora->dropout, noise, head.name) *
         head.lora->scale;
}

// Each token's place among the trained rows, or -1.
Tensor places_of_tokens(const Table& table) {
  std::vector<int32_t> places(table.weight->shape[0], -1);
  for (int32_t place = 0; const int32_t id : table.rows->ids) places[id] = place++;
  return tensor(places, {std::ssize(places)});
}

Tensor with_trained_rows(const Table& table, const Tensor& matrix) {
  if (!table.rows) return matrix;
  const auto& [values, ids] = *table.rows;
  return scatter(matrix, tensor(ids, {std::ssize(ids)}), values->as_float());
}

}  // namespace

Tensor rows_of(const Parameter& table, const Tensor& ids) {
  if (!table.is_quantized()) return cast(gather(table.value(), ids), DType::f32);
  Quantized rows = *table.quantized;
  for (Tensor* part : {&rows.codes, &rows.scales, &rows.offsets}) {
    if (*part) *part = gather(*part, ids);
  }
  return cast(dequantize(rows), DType::f32);
}

Tensor without_gradient_of(std::optional<int64_t> id, const Tensor& ids, const Tensor& rows) {
  return id ? where(expand_dims(equal(ids, *id), 1), stop_gradient(rows), rows) : rows;
}

Tensor Table::look_up(const Tensor& ids, std::optional<int64_t> padding_id) const {
  Tensor x = rows_of(*weight, ids);
  if (rows) {
    const Tensor places = gather(places_of_tokens(*this), ids);
    x = where(expand_dims(less(places, 0), 1), x, rows_of(*rows->values, maximum(places, 0)));
  }
  x = without_gradient_of(padding_id, ids, x);
  if (!lora) return x;
  const Tensor thin = cast(gather(factor_by_token(*this), ids), DType::f32);
  return x +
         matmul(without_gradient_of(padding_id, ids, thin) * lora->scale, factor_by_channel(*this));
}

Tensor Table::adapted_logits(const Tensor& logits, const Tensor& states,
                             const Tensor& noise) const {
  Tensor all = logits;
  if (rows) {
    const Tensor places = places_of_tokens(*this);
    const Tensor own = gather(linear(rows->values->as_float(), states), maximum(places, 0));
    all = where(less(places, 0), all, transpose(own));
  }
  return lora ? all + linear(thin_states(*this, states, noise), factor_by_token(*this)) : all;
}

Table::Operands Table::as_product(const Tensor& states, const Tensor& noise) const {
  if (!is_adapted()) return {states, weight->value()};
  const Tensor matrix = with_trained_rows(*this, weight->as_float());
  if (!lora) return {states, matrix};
  return {concat({states, thin_states(*this, states, noise)}, 1),
          concat({matrix, factor_by_token(*this)}, 1)};
}

Tensor Table::merged() const {
  Tensor matrix = with_trained_rows(*this, weight->as_float());
  if (!lora) return matrix;
  return matrix + matmul(factor_by_token(*this) * lora->scale, factor_by_channel(*this));
}

}  // namespace proa
