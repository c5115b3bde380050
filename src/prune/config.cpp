// Families spell their sizes in many ways. A pruned config first gets every spelling, and is right
// if the family then describes the layers that were meant. Keys that made no difference go again.
#include "prune/config.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "models/families/registry.h"

namespace proa {
namespace {

LayerSpec resized(LayerSpec layer, const PrunedSizes& sizes) {
  for (const auto& [kind, kept] : sizes.units) {
    if (kind == Units::Kind::heads) {
      if (auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer)) latent->heads = kept.count;
      if (auto* plain = std::get_if<AttentionSpec>(&layer.mixer))
        std::tie(plain->heads, plain->groups) = std::tie(kept.count, kept.groups);
    } else if (kind == Units::Kind::channels) {
      if (auto* mlp = std::get_if<MlpSpec>(&layer.feed_forward)) mlp->width = kept.count;
    } else if (auto* mixture = std::get_if<ExpertsSpec>(&layer.feed_forward)) {
      mixture->router.experts = kept.count;
    }
  }
  return layer;
}

// These give a mixer's name in layer_types, if its family needs one.
std::string_view layer_type(const AttentionSpec& mixer) {
  return mixer.window > 0 ? "sliding_attention" : "full_attention";
}

std::string_view layer_type(const DeltaNetSpec& /*mixer*/) {
  return "linear_attention";
}

std::string_view layer_type(const ShortConvSpec& /*mixer*/) {
  return "conv";
}

std::string_view layer_type(const LatentAttentionSpec& /*mixer*/) {
  return "";
}

std::string_view layer_type(const CompressedAttentionSpec& mixer) {
  if (mixer.rate == 0) return "sliding_attention";
  return mixer.indexer ? "compressed_sparse_attention" : "heavily_compressed_attention";
}

class PrunedConfig {
 public:
  PrunedConfig(const Config& config, const Shape& layers, const PrunedSizes& sizes)
      : whole_(config.json()),
        is_nested_(config.is_set("text_config")),
        given_(is_nested_ ? config.object("text_config") : config),
        json_(given_.json()) {
    const ModelSpec spec = describe(config);
    for (const int64_t index : layers) layers_.push_back(resized(spec.layers[index], sizes));
    // Per-layer embeddings have columns for every layer, and transformers cannot run a hybrid model
    // that has lost all its attention.
    const auto attends = [](const LayerSpec& layer) {
      return std::holds_alternative<AttentionSpec>(layer.mixer);
    };
    is_possible_ =
        (!spec.layer_inputs || layers.size() == spec.layers.size()) &&
        std::ranges::any_of(layers_, attends) == std::ranges::any_of(spec.layers, attends);
    set_sizes(sizes);
    set_mixers();
    set_feed_forwards();
    select(layers);
    if (spec.stored_mtp_heads > 0) json_["num_nextn_predict_layers"] = 0;
  }

  bool is_right() const {
    try {
      return is_possible_ && describe({std::make_shared<const Json>(json()), ""}).layers == layers_;
    } catch (const InputError&) {
      return false;
    }
  }

  void drop_needless_keys() {
    for (const std::string& key : added_) {
      const Json before = json_;
      json_.erase(key);
      if (given_.json().contains(key)) json_[key] = nullptr;
      if (!is_right()) json_ = before;
    }
  }

  Json json() const {
    if (!is_nested_) return json_;
    Json whole = whole_;
    whole["text_config"] = json_;
    return whole;
  }

 private:
  void set(std::initializer_list<const char*> spellings, const Json& value) {
    for (const char* key : spellings) {
      if (!given_.has(key)) added_.emplace_back(key);
      json_[key] = value;
    }
  }

  void set_sizes(const PrunedSizes& sizes) {
    set({"num_hidden_layers", "n_layer", "n_layers"}, layers_.size());
    for (const auto& [kind, kept] : sizes.units) {
      if (kind == Units::Kind::heads) {
        set({"num_attention_heads", "n_head", "n_heads"}, kept.count);
        set({"num_key_value_heads"}, kept.groups);
      } else if (kind == Units::Kind::channels) {
        set({"intermediate_size", "n_inner", "hidden_dim", "block_ff_dim"}, kept.count);
        set({"block_auto_adjust_ff_dim"}, false);
      } else {
        set({"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"},
            kept.count);
      }
    }
  }

  void set_mixers() {
    Json types = Json::array();
    int64_t head_size = 0;
    for (const LayerSpec& layer : layers_) {
      types.push_back(std::visit([](const auto& mixer) { return layer_type(mixer); }, layer.mixer));
      if (const auto* plain = std::get_if<AttentionSpec>(&layer.mixer))
        head_size = plain->head_size;
    }
    if (head_size > 0 && !given_.has("head_dim")) set({"head_dim"}, head_size);
    if (!types[0].get<std::string>().empty()) set({"layer_types"}, types);
  }

  void set_feed_forwards() {
    Shape dense, sparse;
    int64_t hashed = 0;
    for (int64_t index = 0; const LayerSpec& layer : layers_) {
      const auto* mixture = std::get_if<ExpertsSpec>(&layer.feed_forward);
      (mixture != nullptr ? sparse : dense).push_back(index++);
      if (mixture != nullptr && mixture->router.choice == RouterSpec::Choice::hashed) ++hashed;
    }
    set({"mlp_only_layers"}, dense);
    set({"decoder_sparse_step", "moe_layer_interval"}, 1);
    set({"first_k_dense_replace", "moe_layer_start_index"},
        sparse.empty() ? std::ssize(layers_) : sparse.front());
    set({"moe_layer_end_index"}, sparse.empty() ? -1 : sparse.back());
    set({"num_hash_layers"}, hashed);
  }

  // Updates what the config has of other keys that count layers, whether or not Proa reads them.
  void select(const Shape& layers) {
    for (const char* key :
         {"layer_types", "mlp_layer_types", "compress_ratios", "no_rope_layers", "indexer_types"}) {
      if (!given_.is_set(key) || given_.json()[key].size() <= layers.back()) continue;
      json_[key] = Json::array();
      for (const int64_t index : layers) json_[key].push_back(given_.json()[key][index]);
    }
    if (const char* key = "per_layer_config"; given_.is_set(key)) {
      json_[key] = Json::object();
      for (const auto& [number, settings] : given_.json()[key].items()) {
        const auto place = std::ranges::find(layers, std::strtoll(number.c_str(), nullptr, 10));
        if (place != layers.end()) json_[key][std::to_string(place - layers.begin())] = settings;
      }
    }
    if (const char* key = "num_kv_shared_layers"; given_.has(key))
      json_[key] =
          layers.end() - std::ranges::lower_bound(
                             layers, given_.count("num_hidden_layers", 0) - given_.count(key));
    if (const char* key = "max_window_layers"; given_.has(key))
      json_[key] = std::ranges::lower_bound(layers, given_.count(key)) - layers.begin();
    for (const char* key : {"num_nextn_predict_layers", "num_mtp_layers"}) {
      if (given_.has(key)) json_[key] = 0;
    }
    for (const char* key : {"mtp_layer_types", "mtp_mlp_layer_types"}) json_.erase(key);
  }

  Json whole_;
  bool is_nested_;  // The layers' settings are in text_config.
  bool is_possible_;
  Config given_;
  Json json_;
  std::vector<LayerSpec> layers_;
  std::vector<std::string> added_;
};

}  // namespace

bool can_describe(const Config& config, const Shape& layers, const PrunedSizes& sizes) {
  return PrunedConfig(config, layers, sizes).is_right();
}

Json pruned_config(const Config& config, const Shape& layers, const PrunedSizes& sizes) {
  PrunedConfig pruned(config, layers, sizes);
  pruned.drop_needless_keys();
  return pruned.json();
}

}  // namespace proa
