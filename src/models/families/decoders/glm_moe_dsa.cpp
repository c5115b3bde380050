// GLM-5 is DeepSeek-V3.2, in which some layers may take the choice of an earlier layer's indexer.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "models/families/family.h"

namespace proa {
namespace {

// Returns 1 for each layer that has no indexer. A config has a list, a pattern of letters or a
// period.
std::vector<size_t> shared_choices(const Config& config) {
  constexpr std::string_view kPattern = "index_topk_pattern";
  const bool has_letters = config.has(kPattern) && config.json()[kPattern].is_string();
  const std::string_view list =
      has_letters ? "indexer_types" : config.either("indexer_types", kPattern);
  return layer_kinds(config, list, {"full", "shared"}, [&](int64_t layer) {
    if (!has_letters) {
      const int64_t place =
          std::max<int64_t>(layer + 1 - config.count("index_skip_topk_offset", 2), 0);
      return place % std::max<int64_t>(config.count("index_topk_freq", 1), 1) != 0;
    }
    const std::string letters = config.text(kPattern);
    if (layer >= letters.size() || letters.find_first_not_of("FS") != std::string::npos)
      config.reject(kPattern, "expected F or S for each layer");
    return letters[layer] == 'S';
  });
}

}  // namespace

ModelSpec family::glm_moe_dsa(const Config& given) {
  const Config config = given.with_defaults(R"({"q_lora_rank": 2048, "n_group": 1, "topk_group": 1,
      "rms_norm_eps": 1e-5})");
  config.require("indexer_rope_interleave", "true");
  ModelSpec spec = deepseek_v32(config);
  const std::vector<size_t> is_shared = shared_choices(config);
  if (is_shared[0] == 1) config.reject("indexer_types", "the first layer needs an indexer");
  const auto indexer = [](LayerSpec& layer) -> IndexerSpec& {
    return *std::get<LatentAttentionSpec>(layer.mixer).indexer;
  };
  indexer(*spec.mtp_head).rotates_neighbours = true;
  for (size_t i = 0; i < is_shared.size(); ++i) {
    IndexerSpec& own = indexer(spec.layers[i]);
    own.rotates_neighbours = true;
    if (is_shared[i] == 1) {
      own.choice = Sharing::takes;
      spec.storage.unread.push_back(fmt::format(".layers.{}.self_attn.indexer.", i));
    } else if (i + 1 < is_shared.size() && is_shared[i + 1] == 1) {
      own.choice = Sharing::gives;
    }
  }
  return spec;
}

}  // namespace proa
