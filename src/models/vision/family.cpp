#include "models/vision/family.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace proa {
namespace {

int32_t axis_of(int64_t pair, const Shape& sections, Sections order) {
  const bool is_in_first_two = pair < sections[0] + sections[1];
  switch (order) {
    case Sections::in_runs: return pair < sections[0] ? 0 : is_in_first_two ? 1 : 2;
    case Sections::in_turn: return pair / 3 < sections[pair % 3] ? pair % 3 : 0;
    default: return is_in_first_two ? 1 + pair % 2 : 0;
  }
}

// Half of the pairs turn with a patch's row, and half with its column.
Rotary axial_rotary(const Config& vision, int64_t head_size) {
  const double base = axial_base(vision);
  const int64_t pairs = head_size / 4;
  Rotary rotary;
  for (int64_t pair = 0; pair < 2 * pairs; ++pair) {
    rotary.frequencies.push_back(std::pow(base, -static_cast<double>(pair % pairs) / pairs));
    rotary.axes.push_back(pair < pairs ? 0 : 1);
  }
  return rotary;
}

bool is_within(std::string_view name, const std::string& module) {
  return name.find(fmt::format("{}{}.", kVisionRoot, module)) != std::string_view::npos;
}

// The RoPE of each layer that has one.
std::vector<Rotary*> rotaries_of(ModelSpec& spec) {
  std::vector<Rotary*> all;
  for (LayerSpec& layer : spec.layers) {
    auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention != nullptr && attention->rotary) all.push_back(&*attention->rotary);
  }
  return all;
}

int32_t side_of(const Config& config, std::string_view key, int64_t usual, int64_t most) {
  if (config.size(key, usual) > most) config.reject(key, fmt::format("the limit is {}", most));
  return static_cast<int32_t>(config.size(key, usual));
}

VisionSpec plain_tower(const Config& config, const Config& vision, const std::string& tower,
                       bool rotates) {
  for (const char* key : {"in_channels", "in_chans", "num_channels"}) vision.require(key, "3");
  const std::string_view heads_key = vision.either("num_heads", "num_attention_heads");
  const int64_t heads = vision.size(heads_key, 16);
  const int64_t width = vision.size("hidden_size");
  if (width % (rotates ? 4 * heads : heads) != 0)
    vision.reject(heads_key,
                  fmt::format("{} must divide hidden_size", rotates ? "four times it" : "it"));
  const LayerSpec layer{
      AttentionSpec{
          .heads = heads,
          .groups = heads,
          .head_size = width / heads,
          .scale = std::sqrt(1.0 * heads / width),
          .input_bias = true,
          .output_bias = true,
          .rotary = rotates ? std::optional(axial_rotary(vision, width / heads)) : std::nullopt},
      MlpSpec{.width = vision.size("intermediate_size"),
              .gating = {activation_of(vision, "hidden_act", "")},
              .gated = false,
              .bias = true}};
  const size_t depth = layer_count(vision, vision.either("depth", "num_hidden_layers"));
  const int32_t patch = side_of(vision, "patch_size", 14, 256);
  const int32_t token = token_of(config, "image");
  return {.processor = {token, patch, cell_side(vision, "spatial_merge_size", 2)},
          .tokens = {token},
          .patch_embedding = tower + ".patch_embed.proj",
          .kernel = {Image::kChannels, vision.size("temporal_patch_size", 2), patch, patch},
          .encoder = {.width = width,
                      .layers = std::vector(depth, layer),
                      .norm = NormKind::layer,
                      .norm_epsilon = 1e-6,
                      .initial_deviation = vision.number("initializer_range", 0.02),
                      .names = {.layers = tower + ".blocks",
                                .attention_norm = "norm1",
                                .mlp_norm = "norm2",
                                .attention = "attn",
                                .attention_inputs = {"qkv"},
                                .attention_output = "proj",
                                .up = "fc1",
                                .down = "fc2"}},
          .is_windowed = std::vector(depth, false),
          .tower = tower};
}

}  // namespace

ModelSpec without_tower(ModelSpec spec) {
  std::vector<std::string> modules = spec.vision->aligners;
  modules.push_back(spec.vision->tower);
  for (const std::string& module : modules) spec.storage.unread.push_back("." + module + ".");
  for (Rotary* rotary : rotaries_of(spec)) rotary->axes.clear();
  spec.vision.reset();
  return spec;
}

ModelPart part_of(const ModelSpec& spec, std::string_view name) {
  if (!spec.vision) return ModelPart::language;
  for (const std::string& module : spec.vision->aligners) {
    if (is_within(name, module)) return ModelPart::aligner;
  }
  return is_within(name, spec.vision->tower) ? ModelPart::tower : ModelPart::language;
}

Config text_settings(const Config& config, std::string_view defaults) {
  return (config.has("text_config") ? config.object("text_config") : config)
      .with_defaults(defaults);
}

void apply_mrope(ModelSpec& spec, const Config& text, Sections order, Shape usual) {
  constexpr std::string_view kKey = "mrope_section";
  const Config rope = rope_settings(text);
  const Shape sections = rope.has(kKey) ? rope.counts(kKey) : std::move(usual);
  const std::vector<Rotary*> rotaries = rotaries_of(spec);
  if (rotaries.empty()) return;
  const int64_t pairs = std::ssize(rotaries[0]->frequencies);
  if (sections.size() != 3 ||
      (order != Sections::in_turn && std::reduce(sections.begin(), sections.end()) != pairs)) {
    rope.reject(kKey, fmt::format("expected three counts that add up to {}", pairs));
  }
  if (order == Sections::space_first && sections[0] != sections[1])
    rope.reject(kKey, "the first two must be equal");
  for (Rotary* rotary : rotaries) {
    for (int64_t pair = 0; pair < pairs; ++pair)
      rotary->axes.push_back(axis_of(pair, sections, order));
  }
}

VisionSpec vit_like(const Config& config, const Config& vision, const std::string& tower) {
  return plain_tower(config, vision, tower, true);
}

double axial_base(const Config& vision) {
  const Config rope = rope_settings(vision);
  if (rope_type(rope) != "default") rope.require("rope_type", R"("axial")");
  return rope.positive("rope_theta", vision.positive("rope_theta", 10000));
}

VisionSpec siglip_like(const Config& config, const Config& vision, const std::string& tower,
                       bool rotates) {
  VisionSpec spec = plain_tower(
      config, vision.with_defaults(R"({"hidden_act": "gelu_pytorch_tanh"})"), tower, rotates);
  const int32_t patch = spec.processor.patch;
  spec.patch_embedding = tower + ".embeddings.patch_embedding";
  spec.kernel = {Image::kChannels, patch, patch};
  spec.has_patch_bias = true;
  spec.positions = {tower + ".embeddings.position_embedding",
                    side_of(vision, "image_size", 384, 4096) / patch};
  if (spec.positions->side == 0) vision.reject("image_size", "expected at least patch_size");
  ModelSpec& encoder = spec.encoder;
  encoder.norm_epsilon = vision.positive("layer_norm_eps", 1e-6);
  encoder.names = {.layers = tower + ".encoder.layers",
                   .attention_norm = "layer_norm1",
                   .mlp_norm = "layer_norm2",
                   .attention_output = "out_proj",
                   .up = "fc1",
                   .down = "fc2"};
  spec.outputs = {
      {std::ssize(encoder.layers) - 1,
       {{AlignerStep::Kind::layer_norm, tower + ".post_layernorm", 0, encoder.norm_epsilon}}}};
  return spec;
}

void use_tiles(VisionSpec& spec, Sizing sizing, int64_t merge, const Config& vision) {
  if (merge == 0 || spec.positions->side % merge != 0)
    vision.reject("image_size", "its patches do not make a whole number of tokens");
  ImageProcessor& processor = spec.processor;
  processor.sizing = sizing;
  processor.merge = static_cast<int32_t>(merge);
  processor.tile = static_cast<int32_t>(vision.size("image_size"));
  processor.mean = processor.deviation = {0.5, 0.5, 0.5};
}

void add_steps(VisionSpec& spec, const std::vector<AlignerStep>& steps) {
  std::ranges::copy(steps, std::back_inserter(spec.outputs[0].steps));
}

VideoProcessor& use_video(VisionSpec& spec, const Config& config, int64_t least, int64_t most) {
  const Config ids = config.with_defaults(R"({"video_token_id": 151656,
      "vision_start_token_id": 151652, "vision_end_token_id": 151653})");
  return spec.processor.video.emplace(
      VideoProcessor{.token = token_of(ids, "video"),
                     .least_pixels = least,
                     .most_pixels = most,
                     .opening = token_of(ids, "vision_start"),
                     .closing = token_of(ids, "vision_end"),
                     .fault = spec.kernel[1] == 2 ? "" : "video needs a temporal_patch_size of 2"});
}

int32_t token_of(const Config& config, const std::string& name) {
  const std::string key = name + "_token_id";
  const std::string older = name + "_token_index";
  return static_cast<int32_t>(config.count(config.either(key, older)));
}

int32_t cell_side(const Config& config, std::string_view key, int64_t usual) {
  return side_of(config, key, usual, 16);
}

ModelSpec decoder_of(const Config& text, const std::vector<std::string_view>& types) {
  if (std::ranges::count(types, text.text("model_type")) == 0)
    text.reject("model_type", "Proa supports " + list_choices(types));
  return family_of(text).describe(text);
}

std::vector<AlignerStep> merger_of(const VisionSpec& spec, AlignerStep norm, std::string first,
                                   std::string second, int64_t outputs) {
  using enum AlignerStep::Kind;
  return {
      std::move(norm),
      {join_cell},
      {linear, std::move(first), spec.encoder.width * spec.processor.merge * spec.processor.merge},
      {gelu},
      {linear, std::move(second), outputs}};
}

ModelSpec with_vision(ModelSpec spec, VisionSpec vision, const std::string& decoder) {
  spec.names.body = fmt::format("{}{}.", kVisionRoot, decoder);
  spec.storage.renames.insert(spec.storage.renames.begin(),
                              {{".model.", "."}, {"." + decoder + ".", "."}});
  vision.has_mrope = std::ranges::any_of(rotaries_of(spec),
                                         [](const Rotary* each) { return !each->axes.empty(); });
  spec.vision = std::make_shared<const VisionSpec>(std::move(vision));
  return spec;
}

}  // namespace proa
