// Mistral 3 is Mistral or Ministral 3 behind Pixtral's tower. A token ends each row of an image.
#include <cmath>

#include "models/vision/family.h"

namespace proa {

ModelSpec family::mistral3(const Config& config) {
  config.require("vision_feature_layer", "-1");
  config.require("projector_hidden_act", R"("gelu")");
  const Config text = config.object("text_config").with_defaults(R"({"model_type": "mistral"})");
  ModelSpec spec = decoder_of(text, {"mistral", "ministral3"});
  spec.tied_head = config.flag("tie_word_embeddings", true);

  const Config settings = config.object("vision_config").with_defaults(R"({"hidden_size": 1024,
      "intermediate_size": 4096, "num_hidden_layers": 24, "patch_size": 16, "hidden_act": "gelu"})");
  VisionSpec vision =
      vit_like(config.with_defaults(R"({"image_token_index": 10})"), settings, "vision_tower");
  ImageProcessor& processor = vision.processor;
  processor.merge = cell_side(config, "spatial_merge_size", 2);
  processor.sizing = Sizing::within_square;
  processor.most_pixels = 1024 * int64_t{1024};
  processor.marks = {.row_break = "[IMG_BREAK]", .last_break = "[IMG_END]"};
  processor.is_optional = true;
  vision.patch_embedding = "vision_tower.patch_conv";
  vision.kernel = {Image::kChannels, processor.patch, processor.patch};
  ModelSpec& encoder = vision.encoder;
  encoder.norm = NormKind::rms;
  encoder.norm_epsilon = 1e-5;
  encoder.names = {.embedding_norm = "vision_tower.ln_pre",
                   .layers = "vision_tower.transformer.layers",
                   .attention_norm = "attention_norm",
                   .mlp_norm = "ffn_norm",
                   .attention = "attention",
                   .mlp = "feed_forward"};
  for (LayerSpec& layer : encoder.layers) {
    layer.attention().input_bias = layer.attention().output_bias = layer.mlp().bias = false;
    layer.mlp().gated = true;
    // The columns' frequencies lie halfway between the rows'.
    std::vector<double>& frequencies = layer.attention().rotary->frequencies;
    const double step = std::pow(axial_base(settings), -1.0 / std::ssize(frequencies));
    for (size_t i = frequencies.size() / 2; i < frequencies.size(); ++i) frequencies[i] *= step;
  }

  using enum AlignerStep::Kind;
  const std::string projector = vision.aligners.emplace_back("multi_modal_projector");
  const auto layer = config.flag("multimodal_projector_bias", false) ? linear : projection;
  vision.outputs = {{std::ssize(encoder.layers) - 1,
                     {{rms_norm, projector + ".norm", 0, spec.norm_epsilon},
                      {join_by_channel},
                      {projection, projector + ".patch_merger.merging_layer", encoder.width},
                      {layer, projector + ".linear_1", spec.width},
                      {gelu},
                      {layer, projector + ".linear_2", spec.width}}}};
  return with_vision(std::move(spec), std::move(vision));
}

}  // namespace proa
