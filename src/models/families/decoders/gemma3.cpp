// Multimodal Gemma 3 has a SigLIP that reads each image as one tile. An image's tokens attend to
// each other in both directions.
#include <cmath>

#include "models/vision/family.h"

namespace proa {

ModelSpec family::gemma3(const Config& given) {
  const Config config = given.with_defaults(
      R"({"image_token_index": 262144, "boi_token_index": 255999, "eoi_token_index": 256000})");
  ModelSpec spec = gemma3_text(config.object("text_config"));
  spec.tied_head = config.flag("tie_word_embeddings", true);

  const Config settings = config.object("vision_config").with_defaults(R"({"hidden_size": 768,
      "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
      "image_size": 224, "patch_size": 16})");
  VisionSpec vision = siglip_like(config, settings, "vision_tower");
  const auto side = static_cast<int64_t>(std::sqrt(config.size("mm_tokens_per_image", 256)));
  use_tiles(vision, Sizing::one_tile, vision.positions->side / side, settings);
  vision.bidirectional = Bidirectional::in_all_layers;
  ImageProcessor& processor = vision.processor;
  processor.filter = Filter::bilinear;
  processor.is_optional = true;
  const int32_t opening = token_of(config, "boi");
  processor.marks = {opening, {opening}, {token_of(config, "eoi")}, "\n\n"};

  using enum AlignerStep::Kind;
  const std::string projector = vision.aligners.emplace_back("multi_modal_projector");
  add_steps(vision,
            {{average_cell},
             {rms_from_one, projector + ".mm_soft_emb_norm", 0, vision.encoder.norm_epsilon},
             {matrix, projector + ".mm_input_projection_weight", spec.width}});
  spec.storage.renames.emplace_back(".vision_tower.vision_model.", ".vision_tower.");
  spec.storage.unread.emplace_back(".vision_tower.head.");
  return with_vision(std::move(spec), std::move(vision));
}

}  // namespace proa
