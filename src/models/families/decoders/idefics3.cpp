// Idefics 3, of which the first SmolVLM is one, is Llama behind a SigLIP that reads an image tile
// by tile.
#include "models/vision/family.h"

namespace proa {

ModelSpec family::idefics3(const Config& config) {
  const Config text = config.object("text_config").with_defaults(R"({"model_type": "llama"})");
  ModelSpec spec = decoder_of(text, {"llama"});
  spec.tied_head = config.flag("tie_word_embeddings", false);

  const Config settings = config.object("vision_config").with_defaults(R"({"hidden_size": 1152,
      "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
      "image_size": 224, "patch_size": 32})");
  VisionSpec vision =
      siglip_like(config.with_defaults(R"({"image_token_id": 128257})"), settings, "vision_model");
  use_tiles(vision, Sizing::tiles, config.size("scale_factor", 2), settings);
  vision.processor.most_pixels = 1456 * int64_t{1456};
  vision.processor.filter = Filter::lanczos;

  using enum AlignerStep::Kind;
  add_steps(vision, {{join_cell}, {projection, "connector.modality_projection.proj", spec.width}});
  vision.aligners = {"connector"};
  return with_vision(std::move(spec), std::move(vision), "text_model");
}

}  // namespace proa
