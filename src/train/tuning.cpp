// Which parameters a recipe trains.

#include <algorithm>
#include <numeric>

#include "core/log.h"
#include "models/adapter.h"
#include "train/checkpoint/run_folder.h"
#include "train/freezing.h"
#include "train/job.h"

namespace proa {
namespace {

void check_tuning(const Model& model, const Recipe& recipe) {
  const Parameters& all = model.network.parameters;
  const auto is_new = [](const Parameter& each) { return each.in_mtp_head && !each.is_stored(); };
  const bool adds_mtp_heads = recipe.continue_training && std::ranges::any_of(all, is_new);
  if (adds_mtp_heads && model.lora) {
    throw InputError(
        "num_nextn_predict_layers: the model has fewer MTP heads, and an adapter cannot "
        "add one; lower it, or set fine_tuning=full");
  }
  if (adds_mtp_heads) inform("the MTP heads that the model lacks start at random");
  if (model.lora && recipe.moe_router_bias_update_rate > 0 &&
      std::ranges::count(all, Role::balancing, &Parameter::role) > 0) {
    throw InputError(
        "moe_router_bias_update_rate: an adapter cannot hold the routers' biases; set it to 0, or "
        "set fine_tuning=full");
  }
  const Config& config = model.config;
  if (model.network.applies_dropout &&
      config.object("vision_config").rate("attention_dropout", 0) > 0) {
    throw InputError(
        "config.json sets attention_dropout for the vision tower, which is not implemented; set "
        "disable_dropout=true");
  }
  for (const char* key : {"encoder_layerdrop", "decoder_layerdrop", "apply_spec_augment"}) {
    if (model.network.applies_dropout && config.is_set(key) && config.json().at(key) != 0)
      config.reject(key, "that is not implemented; set disable_dropout=true");
  }
  // FP8's scales would take in the undefined rows that each pool of experts skips.
  const auto has_two_pools = [](const LayerSpec& layer) {
    const auto* experts = std::get_if<ExpertsSpec>(&layer.feed_forward);
    return experts != nullptr && experts->image_width > 0;
  };
  if (recipe.fp8 && std::ranges::any_of(model.network.spec().layers, has_two_pools))
    throw InputError("fp8 is not implemented with separate experts for images; set it to false");
  if (std::ranges::none_of(tunable_parameters(model), &Parameter::trainable)) {
    throw InputError(
        "{}; check {}, frozen_modules, freeze_config, train_mtp_only and dsa_indexer_loss_coeff",
        model.lora ? "the adapter has only layers that this run freezes"
                   : "this run freezes every weight",
        model.lora ? "lora_target" : "freeze_trainable_layers");
  }
}

// New tokens train only their own rows, except in a table that the adapter holds whole: on request,
// where it starts at random, or because the run that is resumed did so.
void add_new_adapter(Model& model, const Recipe& recipe) {
  LoraSettings settings{
      .rank = recipe.lora_rank,
      .alpha = recipe.lora_alpha,
      .dropout = recipe.lora_dropout,
      .rank_stabilized = recipe.rslora,
      .targets = recipe.lora_target,
      .whole_modules = recipe.additional_target,
      .left_out = frozen_parts(recipe),
      .dora = recipe.use_dora,
      .pissa_iterations = recipe.pissa_init ? std::optional(recipe.pissa_iter) : std::nullopt,
      .seed = static_cast<uint64_t>(recipe.seed)};
  const TokenRange added = model.source.new_tokens;
  if (added.empty()) return add_adapter(model, settings);
  const std::optional<Identity> earlier = resumed_identity(recipe);
  if (!recipe.continue_training || (earlier && !earlier->contains(kTrainedRows))) {
    for (const Parameter* table : model.network.token_tables())
      settings.whole_modules.push_back(module_of(table->name));
  }
  add_adapter(model, settings);
  std::vector<int32_t> ids(added.end - added.begin);
  std::iota(ids.begin(), ids.end(), added.begin);
  for (Table& table : model.network.tables) {
    if (table.lora) {
      throw InputError(
          "lora_target: PEFT cannot give {} both LoRA and the rows of new tokens; leave it out",
          table.name);
    }
    if (table.weight->replacement == nullptr && !table.rows) train_rows(model, table, ids);
  }
}

}  // namespace

std::unique_ptr<Model> Job::open_for_training(Weights weights) const {
  const bool wants_lora = recipe.fine_tuning == FineTuning::lora;
  if (!wants_lora && !source.adapter.empty()) {
    throw InputError(
        "{} is an adapter, but fine_tuning is not lora; merge it first with proa export",
        source.adapter.string());
  }
  if (source.quant_format != QuantFormat::none && (!wants_lora || !recipe.continue_training)) {
    throw InputError(
        "weight_quantize_algo is for an adapter's frozen base; remove it, or set fine_tuning=lora "
        "and continue_training=true");
  }
  auto model = std::make_unique<Model>(source, weights, recipe.num_nextn_predict_layers);
  if (model->lora) {
    inform("continuing the adapter in {}, with its own rank, alpha, dropout and targets",
           source.adapter.string());
  } else if (wants_lora) {
    add_new_adapter(*model, recipe);
  }
  model->make_trainable({.indexers = recipe.dsa_indexer_loss_coeff > 0,
                         .router_biases = recipe.moe_router_bias_update_rate > 0,
                         .only_mtp_heads = recipe.train_mtp_only,
                         .lora_b_rate = recipe.lora_plus_scale,
                         .is_frozen = frozen_by(recipe, *model)});
  if (recipe.neftune) model->network.embedding_noise = recipe.neftune_noise_alpha;
  model->network.applies_dropout = applies_dropout(recipe, task_);
  check_tuning(*model, recipe);
  return model;
}

}  // namespace proa
