#include "models/vision/image_tokens.h"

#include "engine/ops/ops.h"

namespace proa {

void show_images(Tokens& tokens, const VisionSpec& spec, const Tensor& places, Tensors states) {
  static_assert(sizeof(TokenPlace) == TokenPlace::kWidth * sizeof(int32_t));
  const Tensors fields = split(places, 1, {std::tuple_size_v<GridPlace>, 1, 1});
  if (spec.has_mrope) tokens.places = fields[0];
  if (states.empty()) return;
  tokens.image_states = std::move(states);
  tokens.image_rows = reshape(fields[1], {-1});
  if (spec.bidirectional == Bidirectional::never) return;
  const Tensor own = expand_dims(iota(tokens.count()), 1);
  tokens.image_mask = concat({own - fields[2], own, zeros({DType::i32, {tokens.count(), 2}})}, 1);
  tokens.image_mask_needs_window = spec.bidirectional == Bidirectional::in_windowed_layers;
}

}  // namespace proa
