#include "models/spec.h"

#include <algorithm>

namespace proa {

int64_t media_tokens(const ModelSpec& spec) {
  if (!spec.encoder) return 0;
  const StemSpec& stem = *spec.encoder->stem;
  if (const auto* speech = std::get_if<SpeechStemSpec>(&stem)) return speech->tokens;
  if (const auto* patches = std::get_if<PatchStemSpec>(&stem)) {
    const int64_t across = patches->image_side / patches->patch_side;
    return 1 + across * across;
  }
  // A convolutional network has no tokens. Its last feature map has a place for 32 x 32 pixels.
  return std::max<int64_t>(spec.media.shape[0] * spec.media.shape[1] / 1024, 16);
}

bool allows_forks(const ModelSpec& spec, int64_t longest_row) {
  const auto is_plain = [](const LayerSpec& layer) {
    if (const auto* plain = std::get_if<AttentionSpec>(&layer.mixer)) return !plain->indexer;
    const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
    return latent != nullptr && !latent->indexer;
  };
  return std::ranges::all_of(spec.layers, is_plain) && longest_row <= longest_short_row(spec);
}

int64_t longest_short_row(const ModelSpec& spec) {
  const auto limit_of = [](const auto& mixer) -> int64_t {
    if constexpr (requires { mixer.rotary; }) {
      if (const std::optional<Rotary> rotary = mixer.rotary) return rotary->longest_short_row;
    }
    return INT64_MAX;
  };
  int64_t longest = INT64_MAX;
  for (const LayerSpec& layer : spec.layers)
    longest = std::min(longest, std::visit(limit_of, layer.mixer));
  return longest;
}

}  // namespace proa
