// Adding an adapter into a loaded model's weights.
#include "engine/ops/ops.h"
#include "models/adapter.h"

namespace proa {
namespace {

// The result has the type in which proa export would write it.
void overwrite(Model& model, Parameter& parameter, const Tensor& value) {
  const DType dtype = parameter.quantized ? model.declared_dtype(DType::bf16)
                      : parameter.stored  ? parameter.stored.dtype()
                                          : value.dtype();
  parameter.stored = model.computed(cast(value, dtype));
  parameter.quantized.reset();
  parameter.replacement = nullptr;
  parameter.is_edited = true;
  model.stored.release(parameter.name);
}

}  // namespace

void merge_tables(Model& model) {
  const Parameter* done = nullptr;
  for (Table& table : model.network.tables) {
    if (!table.is_adapted()) continue;
    if (std::exchange(done, table.weight) != table.weight)
      overwrite(model, *table.weight, table.merged());
    table.lora.reset();
    table.rows.reset();
  }
}

void merge_adapter(Model& model) {
  merge_tables(model);
  for (Table& table : model.network.tables)
    table.has_turned_factors = table.kind == Linear::Kind::embedding;
  for (Linear& layer : model.network.linears) {
    if (!layer.lora) continue;
    overwrite(model, *layer.weight, layer.weight->as_float() + layer.update());
    layer.lora.reset();
  }
  for (Parameter& parameter : model.network.parameters) {
    if (parameter.replacement != nullptr) overwrite(model, parameter, parameter.value());
  }
  model.lora.reset();
  model.lora_parameters.clear();
}

}  // namespace proa
