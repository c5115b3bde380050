// Multimodal Gemma 4 has a tower of its own blocks, with a RoPE and a table for rows and columns.
// The weights for sound are kept as they are.
#include "models/vision/family.h"

namespace proa {
namespace {

VisionSpec gemma4_tower(const Config& config, const Config& settings, int64_t outputs) {
  settings.require("attention_bias", "false");
  VisionSpec vision = vit_like(config, settings, "vision_tower");
  ModelSpec& encoder = vision.encoder;
  for (LayerSpec& layer : encoder.layers) {
    AttentionSpec& attention = layer.attention();
    attention.scale = 1;
    attention.input_bias = attention.output_bias = false;
    attention.qk_norm = QkNorm::per_head;
    attention.normalizes_values = true;
    // A head's first half turns with the column, and its second with the row.
    attention.rotary->blocks = 2;
    for (int32_t& axis : attention.rotary->axes) axis = 1 - axis;
    layer.feed_forward =
        MlpSpec{settings.size("intermediate_size"),
                {activation_of(settings, "hidden_activation", "gelu_pytorch_tanh")}};
  }
  settings.require("head_dim", std::to_string(encoder.layers[0].attention().head_size));
  settings.require("num_key_value_heads", std::to_string(encoder.layers[0].attention().heads));
  encoder.norm = NormKind::rms;
  encoder.norm_epsilon = settings.positive("rms_norm_eps", 1e-6);
  encoder.names = {.layers = "vision_tower.encoder.layers",
                   .attention_post_norm = "post_attention_layernorm",
                   .mlp_norm = "pre_feedforward_layernorm",
                   .mlp_post_norm = "post_feedforward_layernorm",
                   .attention_inputs = {"q_proj.linear", "k_proj.linear", "v_proj.linear"},
                   .attention_output = "o_proj.linear",
                   .gate = "gate_proj.linear",
                   .up = "up_proj.linear",
                   .down = "down_proj.linear"};
  vision.clamps_linears = settings.flag("use_clipped_linears", false);
  vision.patch_embedding = "vision_tower.patch_embedder.input_proj";
  vision.kernel = {Image::kChannels * vision.processor.patch * vision.processor.patch};
  vision.has_channels_last = vision.centres_pixels = true;
  vision.positions = {.module = "vision_tower.patch_embedder.position_embedding_table",
                      .side = settings.size("position_embedding_size", 10240),
                      .is_by_axis = true};

  using enum AlignerStep::Kind;
  vision.aligners = {"embed_vision"};
  vision.outputs = {{std::ssize(encoder.layers) - 1, {{average_cell, "", encoder.width}}}};
  if (settings.flag("standardize", false)) add_steps(vision, {{standardize, "vision_tower"}});
  add_steps(vision, {{unit_rms, "", 0, encoder.norm_epsilon},
                     {projection, "embed_vision.embedding_projection", outputs}});
  return vision;
}

}  // namespace

ModelSpec family::gemma4(const Config& given) {
  const Config config = given.with_defaults(
      R"({"image_token_id": 258880, "boi_token_id": 255999, "eoi_token_id": 258882})");
  const Config text = config.object("text_config");
  ModelSpec spec = gemma4_text(text);
  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.names.body = "model.language_model.";
  spec.storage.unread.insert(spec.storage.unread.end(), {".audio_tower.", ".embed_audio."});
  if (!config.has("vision_config")) return spec;

  const Config settings = config.object("vision_config").with_defaults(R"({"hidden_size": 768,
      "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
      "num_key_value_heads": 12, "head_dim": 64, "patch_size": 16, "rope_theta": 100,
      "hidden_act": "gelu"})");
  VisionSpec vision = gemma4_tower(config, settings, spec.width);
  if (text.is_set("use_bidirectional_attention"))
    vision.bidirectional = Bidirectional::in_windowed_layers;
  ImageProcessor& processor = vision.processor;
  processor.merge = cell_side(settings, "pooling_kernel_size", 3);
  processor.sizing = Sizing::largest;
  processor.most_pixels = 280 * int64_t{processor.cell()} * processor.cell();
  processor.mean = {0, 0, 0};
  processor.deviation = {1, 1, 1};
  processor.marks = {.opening = {token_of(config, "boi")}, .closing = {token_of(config, "eoi")}};
  processor.is_optional = true;
  return with_vision(std::move(spec), std::move(vision));
}

}  // namespace proa
