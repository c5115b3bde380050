// Qwen3-VL is Qwen3 behind a vision tower that has a table of positions, and that also feeds the
// decoder's first layers (DeepStack).
#include <algorithm>
#include <cmath>

#include "models/vision/family.h"

namespace proa {

ModelSpec with_qwen3_vision(ModelSpec spec, const Config& config, const Config& text,
                            const Qwen3Vision& kind) {
  apply_mrope(spec, text, Sections::in_turn, kind.sections);
  spec.tied_head = config.flag("tie_word_embeddings", false);
  const Config settings = config.object("vision_config").with_defaults(R"({"patch_size": 16,
      "hidden_act": "gelu_pytorch_tanh", "deepstack_visual_indexes": [8, 16, 24]})");
  settings.require("out_hidden_size", std::to_string(spec.width));
  VisionSpec vision =
      vit_like(config.with_defaults(R"({"image_token_id": 151655})"), settings, "visual");
  vision.has_patch_bias = true;
  const int64_t entries = settings.size("num_position_embeddings", 2304);
  vision.positions = {"visual.pos_embed", std::lround(std::sqrt(entries)), true};
  if (vision.positions->side * vision.positions->side != entries)
    settings.reject("num_position_embeddings", "expected a square number");
  vision.encoder.names.up = "linear_fc1";
  vision.encoder.names.down = "linear_fc2";
  vision.processor.is_optional = kind.is_optional;
  use_video(vision, config, 128 * int64_t{32} * 32, 768 * int64_t{32} * 32);

  vision.aligners = {"visual.merger", "visual.deepstack_merger_list"};
  const auto merger = [&](const std::string& module) {
    return merger_of(vision, {AlignerStep::Kind::layer_norm, module + ".norm"},
                     module + ".linear_fc1", module + ".linear_fc2", spec.width);
  };
  const int64_t depth = std::ssize(vision.encoder.layers);
  vision.outputs = {{depth - 1, merger(vision.aligners[0])}};
  const Shape layers = kind.has_deep_stack ? settings.counts("deepstack_visual_indexes") : Shape();
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i] >= depth || (i > 0 && layers[i] <= layers[i - 1]))
      settings.reject("deepstack_visual_indexes", "expected rising numbers below depth");
    std::vector<AlignerStep> steps = merger(vision.aligners[1] + "." + std::to_string(i));
    std::swap(steps[0], steps[1]);  // Their norm is over a whole cell.
    vision.outputs.push_back({layers[i], std::move(steps)});
  }
  return with_vision(std::move(spec), std::move(vision));
}

ModelSpec family::qwen3_vl(const Config& config) {
  const Config text = text_settings(config, R"({"rope_theta": 500000})");
  return with_qwen3_vision(qwen3(text), config, text);
}

}  // namespace proa
