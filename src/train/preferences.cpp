#include "train/preferences.h"

#include <algorithm>

#include "engine/ops/ops.h"

namespace proa {

bool is_trained(const Model& model) {
  return std::ranges::any_of(tunable_parameters(model), &Parameter::trainable);
}

Companion reference_of(const Model& model) {
  if (is_trained(model)) return {};
  if (model.lora) return {model.source.without_adapter()};
  throw InputError(
      "this stage scores an adapter against its base, but {} is a whole model; set "
      "eval_dataset_path when training, or for DPO reference_free=true",
      model.source.name);
}

Tensor sum_by_reply(const Tensor& values, const Tensor& sequences, int64_t rows) {
  return reshape(scatter_add(values, sequences, 2 * rows), {rows, 2});
}

Tensor side_of(const Tensor& x, int64_t side) {
  return reshape(slice(x, 1, side, side + 1), {-1});
}

}  // namespace proa
