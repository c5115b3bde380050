// Qwen2.5-VL is Qwen2 behind a vision tower with RMS norms and gated MLPs, most of whose layers
// attend only within a window.
#include <algorithm>

#include "models/vision/family.h"

namespace proa {

ModelSpec family::qwen2_5_vl(const Config& config) {
  const Config text = text_settings(
      config, R"({"rope_theta": 1000000, "rms_norm_eps": 1e-5, "max_window_layers": 80})");
  ModelSpec spec = qwen2(text);
  apply_mrope(spec, text, Sections::in_runs, {16, 24, 24});
  spec.tied_head |= config.flag("tie_word_embeddings", false);

  const Config settings =
      config.object("vision_config")
          .with_defaults(R"({"hidden_act": "silu", "fullatt_block_indexes": [7, 15, 23, 31]})");
  settings.require("out_hidden_size", std::to_string(spec.width));
  VisionSpec vision =
      vit_like(config.with_defaults(R"({"image_token_id": 151655})"), settings, "visual");
  ModelSpec& encoder = vision.encoder;
  encoder.norm = NormKind::rms;
  encoder.names.up = "up_proj";
  encoder.names.down = "down_proj";
  const Shape unlimited = settings.counts("fullatt_block_indexes");
  for (int64_t i = 0; i < encoder.layers.size(); ++i) {
    encoder.layers[i].mlp().gated = true;
    vision.is_windowed[i] = std::ranges::count(unlimited, i) == 0;
  }
  vision.window = static_cast<int32_t>(settings.size("window_size", 112) / vision.processor.cell());
  if (vision.window == 0) settings.reject("window_size", "expected at least a merged patch");
  use_video(vision, config, 128 * int64_t{28} * 28, 768 * int64_t{28} * 28).positions_per_second =
      settings.positive("tokens_per_second", 4);

  vision.aligners = {"visual.merger"};
  vision.outputs = {{std::ssize(encoder.layers) - 1,
                     merger_of(vision, {AlignerStep::Kind::rms_norm, "visual.merger.ln_q"},
                               "visual.merger.mlp.0", "visual.merger.mlp.2", spec.width)}};
  return with_vision(std::move(spec), std::move(vision));
}

}  // namespace proa
