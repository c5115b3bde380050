// A model's sizes as GGUF's metadata. llama.cpp reads the keys that its architecture has, and
// assumes the rest, so the metadata is then read back to see that it describes the same model.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "convert/gguf/export.h"
#include "core/log.h"
#include "models/families/family.h"
#include "models/vision/spec.h"

namespace proa {
namespace {

const GgufArchitecture& architecture_for(const Config& config) {
  std::set<std::string_view> known;
  for (const Config& part : {config, config.object("text_config")}) {
    for (const GgufArchitecture& architecture : gguf_architectures()) {
      if (std::ranges::count(architecture.model_types, part.text("model_type", "")) > 0)
        return architecture;
      known.insert(architecture.model_types.begin(), architecture.model_types.end());
    }
  }
  config.reject("model_type",
                "Proa writes GGUF for " + list_choices(std::vector(known.begin(), known.end())));
}

// The base of a RoPE, for configs that leave it to the family. Scaling slows the last pair that
// turns by its whole factor.
double base_of(const Rotary& rotary, double factor = 1) {
  const double pairs = rotary.frequencies.size();
  const double last = std::ranges::count_if(rotary.frequencies, [](double x) { return x > 0; }) - 1;
  return last < 1 ? 10000 : std::pow(rotary.frequencies[last] * factor, -pairs / last);
}

class Describer {
 public:
  Describer(const Config& text, const ModelSpec& spec, const GgufArchitecture& architecture)
      : config_(text), spec_(spec), architecture_(architecture) {
    own = {
        {"block_count", spec.layers.size()},
        {"context_length", spec.learned_positions > 0 ? spec.learned_positions
                                                      : text.size("max_position_embeddings", 2048)},
        {"embedding_length", spec.width},
        {"vocab_size", spec.vocabulary}};
    own[spec.norm == NormKind::layer ? "attention.layer_norm_epsilon"
                                     : "attention.layer_norm_rms_epsilon"] = spec.norm_epsilon;
    for (const LayerSpec& layer : spec.layers) {
      std::visit([&](const auto& part) { add(part); }, layer.mixer);
      std::visit([&](const auto& part) { add(part); }, layer.feed_forward);
      ++layer_;
    }
    for (const auto& [key, sizes] : by_layer_) add_sizes(key, sizes);
    if (spec.logit_cap != 0) own["final_logit_softcapping"] = spec.logit_cap;
    if (architecture.name == "gemma4") add_gemma4();
    if (const Rotary* rotary = global_ != nullptr ? global_ : local_) add_rope(*rotary);
    if (architecture.name != "granite") return;
    own.update({{"attention.scale", std::get<AttentionSpec>(spec.layers[0].mixer).scale},
                {"embedding_scale", spec.embedding_scale},
                {"residual_scale", spec.residual_scale},
                {"logit_scale", 1 / spec.logit_scale}});
  }

  Json own;  // The architecture's keys, without its prefix.
  std::map<std::string, std::vector<float>> rope_tensors;

 private:
  void set_once(const char* key, int64_t value) {
    if (!own.contains(key)) own[key] = value;
  }

  // A size is one number, unless it differs by layer.
  void add_sizes(const std::string& key, const std::vector<int64_t>& sizes) {
    const bool differ = std::ranges::min(sizes) != std::ranges::max(sizes);
    own[key] = differ ? Json(sizes) : Json(sizes[0]);
  }

  void add_gemma4() {
    Json slides;
    int64_t sharing = 0;
    for (const LayerSpec& layer : spec_.layers) {
      const auto& attention = std::get<AttentionSpec>(layer.mixer);
      slides.push_back(attention.window > 0);
      sharing += attention.keys_and_values == Sharing::takes ? 1 : 0;
      const std::string kind = attention.window > 0 ? "_swa" : "";
      for (const char* key :
           {"attention.key_length", "attention.value_length", "rope.dimension_count"})
        own[key + kind] = attention.head_size;
    }
    own.update(
        {{"attention.sliding_window_pattern", slides},
         {"attention.shared_kv_layers", sharing},
         {"final_logit_softcapping", spec_.logit_cap},
         {"embedding_length_per_layer_input", spec_.layer_inputs ? spec_.layer_inputs->width : 0}});
  }

  template <class Part>
  void add(const Part& /*part*/) {}

  void add(const ShortConvSpec& convolution) {
    own["shortconv.l_cache"] = convolution.kernel;
    by_layer_["attention.head_count_kv"].push_back(0);
  }

  void add(const AttentionSpec& attention) {
    own.update({{"attention.head_count", attention.heads},

                {"attention.key_length", attention.head_size},
                {"attention.value_length", attention.head_size}});
    by_layer_["attention.head_count_kv"].push_back(attention.groups);
    if (attention.soft_cap != 0) own["attn_logit_softcapping"] = attention.soft_cap;
    if (attention.temperature) own["attention.temperature_scale"] = attention.temperature->weight;
    if (own.contains("ssm.state_size")) set_once("full_attention_interval", layer_ + 1);
    const bool slides = attention.window > 0 && architecture_.window_period > 0;
    if (attention.rotary) (slides ? local_ : global_) = &*attention.rotary;
    if (slides) {
      own["attention.sliding_window"] = attention.window;
      if (attention.rotary && architecture_.name.starts_with("gemma"))
        own["rope.freq_base_swa"] = base_of(*attention.rotary);
    } else if (architecture_.window_period > 0) {
      set_once("attention.sliding_window_pattern", layer_ + 1);
    } else if (attention.window > 0) {
      // The architecture has no window, which is the same thing for rows that fit in it.
      own["context_length"] = std::min(own["context_length"].get<int64_t>(), attention.window);
    }
  }

  void add(const LatentAttentionSpec& attention) {
    global_ = &attention.rotary;
    const int64_t rotated = attention.rotary.channels();
    own.update({{"attention.head_count", attention.heads},
                {"attention.head_count_kv", 1},
                {"attention.q_lora_rank", attention.query_rank},
                {"attention.kv_lora_rank", attention.rank},
                {"attention.key_length", attention.rank + rotated},
                {"attention.value_length", attention.rank},
                {"attention.key_length_mla", attention.plain_size + rotated},
                {"attention.value_length_mla", attention.value_size}});
  }

  void add(const DeltaNetSpec& net) {
    own.update({{"ssm.conv_kernel", net.kernel},
                {"ssm.state_size", net.key_size},
                {"ssm.group_count", net.key_heads},
                {"ssm.time_step_rank", net.value_heads},
                {"ssm.inner_size", net.value_heads * net.value_size}});
  }

  void add(const MlpSpec& mlp) { by_layer_["feed_forward_length"].push_back(mlp.width); }

  void add(const ExpertsSpec& experts) {
    const RouterSpec& router = experts.router;
    set_once("feed_forward_length",
             experts.own_norms ? experts.shared_width : experts.expert.width);
    set_once("leading_dense_block_count", layer_);
    own.update({{"expert_count", router.experts},
                {"expert_used_count", router.active},
                {"expert_feed_forward_length", experts.expert.width},
                {"expert_shared_feed_forward_length", experts.shared_width}});
    if (router.choice != RouterSpec::Choice::corrected) return;
    own.update({{"expert_gating_func", router.scoring == Scoring::sigmoid ? 2 : 1},
                {"expert_shared_count", experts.shared_width / experts.expert.width},
                {"expert_group_count", router.groups},
                {"expert_group_used_count", router.kept_groups},
                {"expert_weights_scale", router.scale},
                {"expert_weights_norm", router.normalized},
                {"interleave_moe_layer_step", 1}});
  }

  // llama.cpp ignores this key, which is for reading the file back.
  void note_truncation(bool truncates) {
    own["rope.scaling.yarn_truncate"] = truncates;
    if (!truncates)
      warn(
          "llama.cpp rounds the ends of YaRN's ramp, which this model does not, so its results "
          "differ there");
  }

  void add_rope(const Rotary& rotary) {
    Config rope = rope_settings(config_);
    if (rope.has("full_attention")) rope = rope.object("full_attention");
    const std::vector<double> listed = rope.positives("short_factor");
    const double slowing = listed.empty() ? rope.positive("factor", 1) : listed.back();
    const double base =
        rope.positive("rope_theta", config_.positive("rope_theta", base_of(rotary, slowing)));
    own.update({{"rope.dimension_count", rotary.channels()}, {"rope.freq_base", base}});
    if (architecture_.has_rope_sections) {
      std::array<int64_t, 4> sections{};
      for (size_t pair = 0; pair < rotary.frequencies.size(); ++pair)
        ++sections[rotary.axes.empty() ? pair % 3 : rotary.axes[pair]];
      own["rope.dimension_sections"] = sections;
    }
    const std::string type = rotary.frequencies.back() == 0 ? "proportional" : rope_type(rope);
    if (type == "default" || type == "mrope") return;
    constexpr std::string_view kOriginal = "original_max_position_embeddings";
    const int64_t context = config_.size("max_position_embeddings", 2048);
    const int64_t original = config_.size(kOriginal, rope.size(kOriginal, context));
    if (type == "linear" || type == "yarn") {
      own.update({{"rope.scaling.type", type},
                  {"rope.scaling.factor", rope.positive("factor", 1.0 * context / original)}});
      if (type == "yarn") own["rope.scaling.original_context_length"] = original;
      if (architecture_.name == "gpt-oss") note_truncation(rope.flag("truncate", true));
      if (const double weight = rope.number("mscale_all_dim", 0); weight != 0)
        own["rope.scaling.yarn_log_multiplier"] =
            architecture_.name == "deepseek2" ? weight / 10 : weight;
    } else if (type == "longrope" && architecture_.name == "phi3") {
      own.update({{"rope.scaling.original_context_length", original},
                  {"rope.scaling.attn_factor", rotary.gain}});
      for (const std::string length : {"long", "short"}) {
        const std::vector<double> factors = rope.positives(length + "_factor");
        rope_tensors["rope_factors_" + length + ".weight"].assign(factors.begin(), factors.end());
      }
    } else if (architecture_.has_rope_divisors) {
      if (rope.positives("long_factor") != rope.positives("short_factor"))
        rope.reject("long_factor", "llama.cpp has one list of factors here");
      for (int64_t pair = 0; pair < std::ssize(rotary.frequencies); ++pair) {
        const double plain = std::pow(base, -2.0 * pair / rotary.channels());
        rope_tensors["rope_freqs.weight"].push_back(
            std::min(plain / rotary.frequencies[pair], kStillPair));
      }
    } else {
      rope.reject(rope.either("rope_type", "type"),
                  fmt::format("llama.cpp's {} lacks that", architecture_.name));
    }
  }

  const Config& config_;
  const ModelSpec& spec_;
  const GgufArchitecture& architecture_;
  int64_t layer_ = 0;
  std::map<std::string, std::vector<int64_t>> by_layer_;
  const Rotary* global_ = nullptr;
  const Rotary* local_ = nullptr;
};

bool is_near(double a, double b) {
  return std::fabs(a - b) <= 1e-5 * std::fabs(a);
}

// The file has numbers in float32, and positions on one axis.
void forgive(Rotary& own, const Rotary& read) {
  const bool is_same_if_long =
      own.long_frequencies.empty() ||
      (own.longest_short_row == read.longest_short_row &&
       std::ranges::equal(own.long_frequencies, read.long_frequencies, is_near));
  if (std::ranges::equal(own.frequencies, read.frequencies, is_near) && is_same_if_long &&
      is_near(own.gain, read.gain) && own.adjacent == read.adjacent)
    own = read;
}

bool is_same_layer(LayerSpec own, const LayerSpec& read, const GgufArchitecture& architecture) {
  if (own.mixer.index() != read.mixer.index() ||
      own.feed_forward.index() != read.feed_forward.index())
    return false;
  if (auto* attention = std::get_if<AttentionSpec>(&own.mixer)) {
    const auto& other = std::get<AttentionSpec>(read.mixer);
    if (attention->rotary && other.rotary) forgive(*attention->rotary, *other.rotary);
    if (architecture.window_period == 0) attention->window = 0;
    if (is_near(attention->scale, other.scale)) attention->scale = other.scale;
  } else if (auto* latent = std::get_if<LatentAttentionSpec>(&own.mixer)) {
    const auto& other = std::get<LatentAttentionSpec>(read.mixer);
    forgive(latent->rotary, other.rotary);
    if (is_near(latent->scale, other.scale)) latent->scale = other.scale;
  }
  return own == read;
}

bool is_same_model(const ModelSpec& own, const ModelSpec& read,
                   const GgufArchitecture& architecture) {
  const auto input_rows = [](const ModelSpec& spec) {
    return spec.layer_inputs ? spec.layer_inputs->vocabulary : 0;
  };
  return own.norm == read.norm && own.tied_head == read.tied_head &&
         own.logit_cap == read.logit_cap && input_rows(own) == input_rows(read) &&
         is_near(own.embedding_scale, read.embedding_scale) &&
         is_near(own.residual_scale, read.residual_scale) &&
         is_near(own.logit_scale, read.logit_scale) &&
         std::ranges::equal(own.layers, read.layers, [&](const LayerSpec& a, const LayerSpec& b) {
           return is_same_layer(a, b, architecture);
         });
}

Json read_back(const Json& metadata, const GgufModel& described) {
  GgufFile file{"the export", {std::make_shared<const Json>(metadata), "the export's "}};
  for (const GgufPlace& place : described.places) file.tensors[place.name] = {place.shape};
  for (const auto& [name, values] : described.rope_tensors) {
    file.tensors[name] = {{std::ssize(values)},
                          GgufType::f32,
                          {reinterpret_cast<const char*>(values.data()), 4 * values.size()}};
  }
  return config_from_gguf(file);
}

[[noreturn]] void name_difference(const Config& text, const Json& read, std::string_view name) {
  static const std::set<std::string_view> kHarmless{
      "model_type",        "vocab_size",      "max_position_embeddings",
      "intermediate_size", "rope_parameters", "num_nextn_predict_layers"};
  for (const auto& [key, value] : read.items()) {
    if (text.has(key) && text.json()[key] != value && !kHarmless.contains(key))
      text.reject(key, fmt::format("llama.cpp's {} has {}", name, value.dump()));
  }
  const Config rope = rope_settings(text);
  const Json read_rope = read.value("rope_parameters", Json::object());
  for (const auto& [key, value] : read_rope.items()) {
    if (rope.has(key) && rope.json()[key] != value)
      rope.reject(key, fmt::format("llama.cpp's {} has {}", name, value.dump()));
  }
  text.reject("model_type",
              fmt::format("llama.cpp's {} cannot express this model, and would run it as {}", name,
                          read.dump()));
}

}  // namespace

GgufModel describe_for_gguf(Json& metadata, const Model& model) {
  const GgufArchitecture& architecture = architecture_for(model.config);
  const ModelSpec& spec = model.network.spec();
  const Config text =
      model.config.has("text_config") ? model.config.object("text_config") : model.config;
  Describer describer(text, spec, architecture);
  // The file of a vision tower, which llama.cpp takes beside this one, feeds so many layers.
  if (architecture.name.starts_with("qwen3vl"))
    describer.own["n_deepstack_layers"] = spec.vision->outputs.size() - 1;
  metadata["general.architecture"] = architecture.name;
  for (const auto& [key, value] : describer.own.items())
    metadata[fmt::format("{}.{}", architecture.name, key)] = value;

  GgufModel described{architecture, gguf_places(model.network, architecture),
                      describer.rope_tensors};
  const auto read = std::make_shared<const Json>(read_back(metadata, described));
  if (!is_same_model(spec, describe({read, "the export's "}), architecture))
    name_difference(text, *read, architecture.name);
  return described;
}

}  // namespace proa
