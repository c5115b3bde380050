#include "models/vision/family.h"

#include <fmt/core.h>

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
  const Config rope = rope_settings(vision);
  if (rope_type(rope) != "default") rope.require("rope_type", R"("axial")");
  const double base = rope.positive("rope_theta", vision.positive("rope_theta", 10000));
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

}  // namespace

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
  for (LayerSpec& layer : spec.layers) {
    auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention == nullptr) continue;
    const int64_t pairs = std::ssize(attention->rotary->frequencies);
    if (sections.size() != 3 ||
        (order != Sections::in_turn && std::reduce(sections.begin(), sections.end()) != pairs)) {
      rope.reject(kKey, fmt::format("expected three counts that add up to {}", pairs));
    }
    if (order == Sections::space_first && sections[0] != sections[1])
      rope.reject(kKey, "the first two must be equal");
    for (int64_t pair = 0; pair < pairs; ++pair)
      attention->rotary->axes.push_back(axis_of(pair, sections, order));
  }
}

VisionSpec vit_like(const Config& config, const Config& vision, const std::string& tower) {
  for (const char* key : {"in_channels", "in_chans", "num_channels"}) vision.require(key, "3");
  const std::string_view heads_key = vision.either("num_heads", "num_attention_heads");
  const int64_t heads = vision.size(heads_key, 16);
  const int64_t width = vision.size("hidden_size");
  if (width % (4 * heads) != 0) vision.reject(heads_key, "four times it must divide hidden_size");
  const LayerSpec layer{AttentionSpec{.heads = heads,
                                      .groups = heads,
                                      .head_size = width / heads,
                                      .scale = std::sqrt(1.0 * heads / width),
                                      .input_bias = true,
                                      .output_bias = true,
                                      .rotary = axial_rotary(vision, width / heads)},
                        MlpSpec{.width = vision.size("intermediate_size"),
                                .gating = {activation_of(vision, "hidden_act", "")},
                                .gated = false,
                                .bias = true}};
  const size_t depth = layer_count(vision, vision.either("depth", "num_hidden_layers"));
  const auto side = [&](std::string_view key, int64_t usual, int64_t most) {
    if (vision.size(key, usual) > most) vision.reject(key, fmt::format("the limit is {}", most));
    return static_cast<int32_t>(vision.size(key, usual));
  };
  const int32_t patch = side("patch_size", 14, 256);
  const auto token = static_cast<int32_t>(config.count("image_token_id"));
  return {.processor = {token, patch, side("spatial_merge_size", 2, 16)},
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

ModelSpec with_vision(ModelSpec spec, VisionSpec vision) {
  spec.names.body = "model.language_model.";
  spec.storage.renames.insert(spec.storage.renames.begin(),
                              {{".model.", "."}, {".language_model.", "."}});
  spec.vision = std::make_shared<const VisionSpec>(std::move(vision));
  return spec;
}

}  // namespace proa
