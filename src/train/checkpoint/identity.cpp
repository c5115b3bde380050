#include "train/checkpoint/identity.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "core/strings.h"
#include "models/adapter.h"
#include "models/heads/head_config.h"
#include "models/quantize.h"
#include "recipe/keys.h"

namespace proa {
namespace {

// How messages name the entries that are not recipe keys.
const std::map<std::string_view, std::string_view> kDescriptions{
    {"adapter_checksum", "the checksum of lora_target and lora_path"},
    {"adapter_fingerprint", "the fingerprint of lora_path"},
    {kWholeModules, "the modules that the adapter holds whole"},
    {kTrainedRows, "the rows that are trained for new tokens"},
    {"frozen_model_fingerprint", "the fingerprint of the teacher or reference"},
    {"global_batch_size", "the global batch size"},
    {"image_preprocessing", "the images' preprocessing"},
    {"labelled_data_checksum", "the data's checksum"},
    {"model_checksum", "the model's checksum"},
    {"model_fingerprint", "the model's fingerprint"},
    {"new_token_ids", "the new tokens' ids"},
    {"tokenized_data_checksum", "the tokenized data's checksum"}};

std::string_view describe_entry(std::string_view name) {
  return kDescriptions.contains(name) ? kDescriptions.at(name) : name;
}

// Whether only the runs that use a feature have this entry, so that its absence means "off".
bool is_recorded_if_set(std::string_view name) {
  const Key* key = find_key(name);
  return key != nullptr ? key->facts.identifies == Identifies::if_set : name == "new_token_ids";
}

// The model's checksum covers this much of each end of each tensor. The first release's runs have
// no other record of their model.
constexpr size_t kSampleBytes = 4096;

class Digest {
 public:
  template <class Range>
  void add(const Range& values) {
    const std::span bytes = std::as_bytes(std::span(values));
    hash_ = XXH64(bytes.data(), bytes.size(), hash_);
  }

  void add(const Parameters& parameters) {
    for (const Parameter& parameter : parameters) {
      add(parameter.name);
      add(parameter.shape);
      if (!parameter.is_stored()) continue;
      const std::span bytes(parameter.file_bytes);
      add(bytes.first(std::min(bytes.size(), kSampleBytes)));
      add(bytes.last(std::min(bytes.size(), kSampleBytes)));
    }
  }

  void mix(std::string_view bytes) { hash_ ^= XXH64(bytes.data(), bytes.size(), 0); }

  std::string text() const { return fmt::format("{:016x}", hash_); }

 private:
  uint64_t hash_ = 0;
};

// Records what the loaded model decides, in place of what the recipe says: an adapter brings its
// own settings, and a model without a vision tower has none to freeze.
void add_model_settings(Identity& identity, const Model& model) {
  const auto record_if = [&](bool is_on, const char* key, const auto& value) {
    identity.erase(key);
    if (is_on) identity[key] = fmt::format("{}", value);
  };
  const ModelSource& source = model.source;
  record_if(source.quant_format != QuantFormat::none, "weight_quantize_algo",
            name_of(source.quant_format));
  record_if(model.network.embedding_noise > 0, "neftune_noise_alpha",
            model.network.embedding_noise);
  record_if(!source.new_tokens.empty(), "new_token_ids",
            fmt::format("{} to {}", source.new_tokens.begin, source.new_tokens.end - 1));
  if (const auto& vision = model.network.spec().vision) {
    const ImageProcessor& images = vision->processor;
    identity["image_preprocessing"] =
        fmt::format("resample {}, scale {}, mean {}, deviation {}", static_cast<int>(images.filter),
                    images.scale, images.mean, images.deviation);
  } else {
    for (const char* part :
         {"freeze_vision_tower", "freeze_multi_modal_projector", "freeze_language_model"})
      identity.erase(part);
  }
}

// The keys that identify a run, where they apply.
Identity recipe_entries(const Recipe& recipe, Task task) {
  Identity identity;
  for (const Key& key : all_keys()) {
    const Identifies identifies = key.facts.identifies;
    if (key.applies_to(recipe) && (identifies == Identifies::yes ||
                                   (identifies == Identifies::if_set && !key.is_default(recipe))))
      identity[std::string(key.name)] = key.field.print(recipe);
  }
  // The default of this key depends on the objective, and naming that default changes nothing.
  if (applies_dropout(recipe, task) == objective_for(recipe, task).keeps_dropout)
    identity.erase("disable_dropout");
  if (!recipe.frozen_modules.empty())  // Stored runs have this list with commas, not as YAML.
    identity["frozen_modules"] = fmt::format("{}", fmt::join(recipe.frozen_modules, ","));
  identity["global_batch_size"] = std::to_string(global_batch_size(recipe));
  if (medium_of(task) == Medium::image) {
    identity["augment"] = fmt::format("{}", recipe.augment);
    // Batch norm couples the rows of a micro-batch.
    identity["per_device_train_batch_size"] = std::to_string(recipe.per_device_train_batch_size);
  }
  return identity;
}

std::string model_checksum(const Model& model) {
  Json config = model.config.json();
  if (model.network.spec().head.is_new) write_head(config, model.network.spec());
  Digest digest;
  digest.add(to_json_line(config));
  digest.add(model.network.parameters);
  return digest.text();
}

// A classifier's rows with their targets. Stored runs hold this sum, so its recipe is fixed.
std::string labelled_data_checksum(const Dataset& data, const ModelSpec& spec) {
  Digest digest;
  std::vector<float> pixels;  // One image shows any change in the preprocessing.
  for (int64_t row = 0; row < data.size(); ++row) {
    for (Example& example : data.examples_of({&row, 1})) {
      if (!example.media.source.empty()) {
        const std::string bytes = read_unchanged(example.media);
        digest.mix(bytes);
        if (row == 0) pixels = spec.media.prepare(example.media.source, bytes, std::nullopt);
        example.ids.clear();
      }
      digest.add(example.ids);
      if (example.second_segment > 0) digest.add(std::array{example.second_segment});
      if (example.target == Target::each_token) {
        std::ranges::replace(example.labels, kIgnoreLabel, -1);
        digest.add(example.labels);
      } else if (spec.head.labels.problem == ProblemType::single_label) {
        digest.add(std::array{static_cast<int32_t>(example.row_targets[0])});
      } else {
        digest.add(example.row_targets);
      }
    }
  }
  digest.add(pixels);
  return digest.text();
}

}  // namespace

Identity identity_of(const Recipe& recipe, const Model& model, const Dataset& data) {
  const ModelSpec& spec = model.network.spec();
  Identity identity = recipe_entries(recipe, spec.head.task);
  add_model_settings(identity, model);
  identity["model_checksum"] = model_checksum(model);
  identity["model_fingerprint"] = model.fingerprint();
  if (const fs::path& adapter = model.source.adapter; !adapter.empty())
    identity["adapter_fingerprint"] =
        fingerprint_of(read_weights_file(adapter_weights_file(adapter)));
  if (predicts_tokens(spec.head.task)) {
    identity["tokenized_data_checksum"] = fmt::format("{:016x}", data.checksum());
  } else {
    identity["labelled_data_checksum"] = labelled_data_checksum(data, spec);
  }

  if (model.lora) {
    Digest adapter;
    adapter.add(model.lora_parameters);
    identity[kWholeModules] = fmt::format("{}", fmt::join(model.lora->whole_modules, ","));
    // Earlier runs with new tokens lack this entry, and hold their tables whole.
    if (!model.source.new_tokens.empty() && model.source.adapter.empty() &&
        std::ranges::any_of(model.network.tables,
                            [](const Table& each) { return each.rows.has_value(); }))
      identity[kTrainedRows] = "only theirs";
    identity["lora_rank"] = std::to_string(model.lora->rank);
    identity["lora_alpha"] = fmt::format("{}", model.lora->alpha);
    identity["lora_dropout"] = fmt::format("{}", model.lora->dropout);
    identity["rslora"] = fmt::format("{}", model.lora->rank_stabilized);
    identity["adapter_checksum"] = adapter.text();
  }
  return identity;
}

std::string describe_difference(const Identity& earlier, const Identity& now) {
  Identity both = earlier;
  both.insert(now.begin(), now.end());
  std::string derived;
  for (const std::string& name : std::views::keys(both)) {
    // An entry that only a later release records does not make an earlier run a different one.
    if (earlier.contains(name) != now.contains(name) && !is_recorded_if_set(name)) continue;
    // The first release had neither fingerprints nor dropout, so its runs may go on either way.
    if (name == "disable_dropout" && !earlier.contains("model_fingerprint")) continue;
    const auto value = [&](const Identity& run) {
      return run.contains(name) ? run.at(name) : "unset";
    };
    if (value(earlier) == value(now)) continue;
    std::string difference =
        fmt::format("{} was {} and is now {}", describe_entry(name), value(earlier), value(now));
    // A key that the user can change back explains more than a checksum that follows from it.
    if (find_key(name) != nullptr) return difference;
    if (derived.empty()) derived = difference;
  }
  return derived;
}

Departure departure_of(const Identity& earlier, const Identity& now) {
  Identity changed = earlier;
  const auto allow = [&](std::string_view names) {
    const Identity before = changed;
    for (const std::string& name : split_list(names, ' ')) {
      changed.erase(name);
      if (now.contains(name)) changed[name] = now.at(name);
    }
    return describe_difference(before, changed);
  };
  Departure departure;
  departure.of_update = allow(
      "learning_rate weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm "
      "lr_scheduler_type warmup_steps warmup_ratio decay_steps min_lr num_cycles lr_end power "
      "lora_plus_scale lora_dropout disable_dropout neftune_noise_alpha augment fp8 int8 "
      "muon_momentum muon_ns_steps muon_ns_coeff_type muon_version muon_extra_scale_factor "
      "muon_qkv_update_mode "
      "muon_ffn_split loss_type beta label_smoothing pref_loss_ratio sft_loss_ratio simpo_gamma "
      "frozen_model_fingerprint desirable_weight undesirable_weight center_rewards_coefficient "
      "reward_funcs reward_weights "
      "reward_pattern reward_schema epsilon epsilon_high scale_rewards mask_truncated_completions "
      "use_bias_correction_kl temperature top_p top_k min_p repetition_penalty "
      "dpop_lambda reference_free router_aux_loss_coef mtp_loss_scaling_factor");
  // The seed also makes new weights, which a checkpoint lacks if they are frozen.
  const bool may_reseed = !now.contains("new_token_ids") && now.at("continue_training") == "true";
  departure.of_rows =
      allow(fmt::format("tokenized_data_checksum labelled_data_checksum global_batch_size "
                        "per_device_train_batch_size random_shuffle num_generations num_iterations "
                        "max_completion_length lmbda {}",
                        may_reseed ? "seed" : ""));
  departure.of_state = describe_difference(changed, now);
  return departure;
}

void require_agreement(const ProcessGroup& group, const Identity& own) {
  const std::vector<std::string> all = group.share(to_json_line(Json(own)));
  const Json first = Json::parse(all[0]);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    const Json other = Json::parse(all[rank]);
    Json both = first;
    both.update(other);
    for (const auto& entry : both.items()) {
      const auto value = [&](const Json& run) { return run.value(entry.key(), "unset"); };
      if (value(first) == value(other)) continue;
      throw InputError(
          "ranks 0 and {} differ in {}: {} and {}; give every host the same recipe, files and kind "
          "of device",
          rank, describe_entry(entry.key()), value(first), value(other));
    }
  }
}

}  // namespace proa
