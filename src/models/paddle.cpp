#include "models/paddle.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/weights/rewriter.h"

namespace proa {
namespace {

constexpr auto kPaddleEncoders = std::to_array<std::string_view>({"bert", "ernie"});
constexpr auto kPaddleDecoders = std::to_array<std::string_view>(
    {"llama", "mistral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "ernie4_5", "ernie4_5_moe"});

// Replacements, in turn, that make the names in paddle.nn.TransformerEncoder into BERT's.
constexpr auto kPaddleEncoderNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"encoder.layers.", "encoder.layer."},
    {"embeddings.layer_norm.", "embeddings.LayerNorm."},
    {".self_attn.q_proj.", ".attention.self.query."},
    {".self_attn.k_proj.", ".attention.self.key."},
    {".self_attn.v_proj.", ".attention.self.value."},
    {".self_attn.out_proj.", ".attention.output.dense."},
    {".norm1.", ".attention.output.LayerNorm."},
    {".linear1.", ".intermediate.dense."},
    {".linear2.", ".output.dense."},
    {".norm2.", ".output.LayerNorm."},
});

// Keys that only Paddle's libraries write. They say nothing of the model.
constexpr auto kPaddleKeys =
    std::to_array({"paddlenlp_version", "paddleformers_version", "fuse_attention_qkv",
                   "fuse_attention_ffn", "init_class"});

bool is_among(std::span<const std::string_view> types, const Config& config) {
  return std::ranges::count(types, config.text("model_type", "")) > 0;
}

bool has_pdparams(const fs::path& folder) {
  return find_model_weights(folder).filename().string().find(".pdparams") != std::string::npos;
}

bool has_paddle_keys(const Config& config) {
  return std::ranges::any_of(kPaddleKeys,
                             [&](const char* key) { return config.json().contains(key); });
}

std::string replaced(std::string name, std::string_view from, std::string_view to) {
  const size_t at = name.find(from);
  return at == std::string::npos ? name : name.replace(at, from.size(), to);
}

bool has_name_with(const TensorMap& tensors, std::string_view part) {
  return std::ranges::any_of(
      tensors, [&](const auto& each) { return each.first.find(part) != std::string::npos; });
}

void add_transpose(TensorRewriter& result, const std::string& name, const StoredTensor& matrix) {
  const Shape turned{matrix.type.shape[1], matrix.type.shape[0]};
  result.add_view(name, matrix, {0, turned, {1, turned[0]}}, turned);
}

TensorMap from_paddle_encoder(const TensorMap& tensors) {
  TensorRewriter result;
  for (const auto& [stored_name, tensor] : tensors) {
    std::string name = stored_name;
    for (const auto& [from, to] : kPaddleEncoderNames) name = replaced(name, from, to);
    if (tensor.type.shape.size() == 2 && name.ends_with(".weight") &&
        !name.ends_with("_embeddings.weight")) {
      add_transpose(result, name, tensor);
    } else {
      result.keep(name, tensor);
    }
  }
  return result.finish();
}

class PaddleDecoder {
 public:
  PaddleDecoder(const TensorMap& tensors, const Config& config)
      : tensors_(tensors), config_(config), width_(config.size("hidden_size", 4096)) {
    // PaddleNLP names a body after its family, where PaddleFormers has "model".
    const std::string type = config.text("model_type");
    const std::string prefix = type.starts_with("ernie") ? "ernie." : type + ".";
    if (has_name_with(tensors, prefix + "layers.")) prefix_ = prefix;
  }

  // A square matrix does not show which way round it lies, so the others must all agree.
  bool is_paddles(const fs::path& folder) const {
    if (!prefix_.empty() || has_pdparams(folder)) return true;
    int64_t in_by_out = 0;
    for (const auto& [name, tensor] : tensors_) {
      const Shape& shape = tensor.type.shape;
      if (!is_projection(name, tensor) || shape[0] == shape[1]) continue;
      const bool gives_states =
          name.ends_with(".o_proj.weight") || name.ends_with(".down_proj.weight");
      if (name.find(".layers.") == std::string::npos && !name.starts_with("layers.")) continue;
      if (shape[gives_states ? 1 : 0] != width_) return false;
      ++in_by_out;
    }
    if (in_by_out > 0 || config_.is_set("quantization_config") ||
        !has_name_with(tensors_, "_proj.weight") ||
        !has_paddle_keys(Config::read(folder / "config.json")))
      return in_by_out > 0;
    throw InputError(
        "{}: Paddle wrote config.json, and all the projections are square, so they may lie either "
        "way round; save the weights as model_state.pdparams",
        folder.string());
  }

  TensorMap rewritten() {
    for (const auto& [stored_name, tensor] : tensors_) {
      const bool has_prefix = !prefix_.empty() && stored_name.starts_with(prefix_);
      add(has_prefix ? "model." + stored_name.substr(prefix_.size()) : stored_name, tensor);
    }
    return result_.finish();
  }

 private:
  // A module within a fused one, and its share of each group of that one's outputs.
  using Parts = std::vector<std::pair<std::string_view, int64_t>>;

  static bool is_projection(const std::string& name, const StoredTensor& tensor) {
    return tensor.type.shape.size() == 2 && name.ends_with(".weight") &&
           name.find("_proj.") != std::string::npos;
  }

  void add(const std::string& name, const StoredTensor& tensor) {
    if (name.find(".qkv_proj.") != std::string::npos) return add_attention_inputs(name, tensor);
    for (const std::string_view fused : {"gate_up_fused_proj", "up_gate_proj"}) {
      if (name.find(fused) != std::string::npos)
        return add_parts(name, tensor, fused, {{"gate_proj", 1}, {"up_proj", 1}}, 1);
    }
    if (is_in_by_out(name, tensor)) return add_transpose(result_, name, tensor);
    result_.keep(name, tensor);
  }

  // The libraries' versions differ on heads and routers, so there the shape decides.
  bool is_in_by_out(const std::string& name, const StoredTensor& tensor) const {
    const Shape& shape = tensor.type.shape;
    if (is_projection(name, tensor)) return true;
    if (shape.size() != 2 || !name.ends_with(".weight") || name.ends_with("embed_tokens.weight"))
      return false;
    if (shape[0] != shape[1]) return shape[0] == width_;
    throw InputError(
        "{}: tensor {} is square, and Paddle's libraries store it either way round; save the model "
        "from there in Hugging Face's format",
        tensor.path, name);
  }

  // Each group has its queries, then its key and its value. ERNIE's own checkpoints instead have
  // all the queries first, if there are fewer groups than heads.
  void add_attention_inputs(const std::string& name, const StoredTensor& tensor) {
    const int64_t heads = config_.size("num_attention_heads");
    const int64_t groups = config_.size("num_key_value_heads", heads);
    add_parts(name, tensor, "qkv_proj", {{"q_proj", heads / groups}, {"k_proj", 1}, {"v_proj", 1}},
              prefix_ == "ernie." && groups < heads ? 1 : groups);
  }

  // Cuts a weight [in, out], or a bias.
  void add_parts(const std::string& name, const StoredTensor& tensor, std::string_view fused,
                 const Parts& parts, int64_t groups) {
    const Shape& shape = tensor.type.shape;
    int64_t shares = 0;
    for (const auto& [module, share] : parts) shares += share;
    if (shape.empty() || shape.size() > 2 || shape.back() % (groups * shares) != 0) {
      throw InputError("{}: tensor {} is {}, which does not split as config.json says", tensor.path,
                       name, to_string(tensor.type));
    }
    const int64_t unit = shape.back() / groups / shares;
    const int64_t inputs = shape.size() == 2 ? shape[0] : 1;
    int64_t first = 0;
    for (const auto& [module, share] : parts) {
      Shape result{groups * share * unit};
      if (shape.size() == 2) result.push_back(inputs);
      result_.add_view(replaced(name, fused, module), tensor,
                       {first, {groups, share * unit, inputs}, {shares * unit, 1, shape.back()}},
                       result);
      first += share * unit;
    }
  }

  const TensorMap& tensors_;
  const Config& config_;
  int64_t width_;
  std::string prefix_;
  TensorRewriter result_;
};

}  // namespace

Config without_paddle_dialect(const Config& config, const fs::path& folder) {
  const bool is_encoder = is_among(kPaddleEncoders, config);
  if (!is_encoder && !is_among(kPaddleDecoders, config)) return config;
  if (!has_paddle_keys(config) && !has_pdparams(folder)) return config;
  config.require("alibi", "false");
  config.require("use_long_sequence_strategies", "false");
  config.require("rope_scaling_type", R"("linear")");
  config.require("compression_ratio", "1.0");
  Json json = config.json();
  for (const char* key : kPaddleKeys) json.erase(key);
  for (const char* key : {"rope_scaling_type", "rope_scaling_factor"}) json.erase(key);
  // PaddleNLP's other families have this key, but disregard it.
  if (config.is_set("rope_scaling_type") && config.text("model_type") == "llama") {
    json["rope_scaling"] = {{"rope_type", "linear"},
                            {"factor", config.positive("rope_scaling_factor", 1)}};
  }
  // PaddleNLP describes how it would quantize even a model that is not quantized.
  if (const Config quantization = config.object("quantization_config");
      !quantization.has("quant_method")) {
    quantization.require("weight_quantize_algo", "null");
    quantization.require("quant_type", "null");
    json.erase("quantization_config");
  }
  if (is_encoder) {
    config.require("task_id", "0");
    config.require("pool_act", R"("tanh")");
    // PaddleNLP's ERNIE uses this, whatever the config says.
    if (config.text("model_type") == "ernie") json["layer_norm_eps"] = 1e-12;
    json.emplace("type_vocab_size", 16);
    if (config.has("num_classes")) json.emplace("num_labels", config.size("num_classes"));
  }
  return {std::make_shared<const Json>(std::move(json)), (folder / "config.json").string() + ": "};
}

TensorMap without_paddle_layout(TensorMap tensors, const Config& config, const fs::path& folder) {
  if (is_among(kPaddleDecoders, config)) {
    PaddleDecoder decoder(tensors, config);
    return decoder.is_paddles(folder) ? decoder.rewritten() : std::move(tensors);
  }
  if (is_among(kPaddleEncoders, config) && has_name_with(tensors, "encoder.layers."))
    return from_paddle_encoder(tensors);
  if (!has_pdparams(folder)) return tensors;
  config.reject("model_type",
                fmt::format("Proa reads Paddle's weights only for {}, {}",
                            fmt::join(kPaddleEncoders, ", "), list_choices(kPaddleDecoders)));
}

}  // namespace proa
