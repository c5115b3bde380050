// PaddleOCR-VL is ERNIE-4.5 with Llama's pairs of rotary channels, behind a SigLIP that also has a
// RoPE.
#include "models/vision/family.h"

namespace proa {

ModelSpec family::paddleocr_vl(const Config& config) {
  const Config text = text_settings(config, "{}");
  ModelSpec spec = ernie4_5(text);
  for (LayerSpec& layer : spec.layers) layer.attention().rotary->adjacent = false;
  apply_mrope(spec, text, Sections::in_runs, {16, 24, 24});
  spec.tied_head |= config.flag("tie_word_embeddings", true);

  VisionSpec vision = siglip_like(config.with_defaults(R"({"image_token_id": 100295})"),
                                  config.object("vision_config"), "visual.vision_model", true);
  ImageProcessor& processor = vision.processor;
  processor.least_pixels = 384 * int64_t{384};
  processor.most_pixels = 1536 * int64_t{1536};
  processor.raises_short_side = true;
  add_steps(vision,
            merger_of(vision, {AlignerStep::Kind::layer_norm, "projector.pre_norm", 0, 1e-5},
                      "projector.linear_1", "projector.linear_2", spec.width));
  vision.aligners = {"projector"};
  spec.storage.renames = {{".mlp_AR.", ".projector."}};
  spec.storage.unread.insert(spec.storage.unread.end(),
                             {".packing_position_embedding.", ".vision_model.head."});
  return with_vision(std::move(spec), std::move(vision));
}

}  // namespace proa
