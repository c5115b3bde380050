#include "recipe/dialect.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "recipe/fields.h"
#include "recipe/key_names.h"
#include "recipe/keys.h"
#include "recipe/peer_keys.h"

namespace proa {
namespace {

// A trainer's defaults, where they differ from ours.
struct Defaults {
  Dialect dialect;
  std::string_view trainer;
  std::string_view always;
};

constexpr auto kDefaults = std::to_array<Defaults>({
    {Dialect::llama_factory, "LLaMA-Factory",
     "max_seq_len=2048 truncation_strategy=both max_prompt_len=2147483647 num_train_epochs=3 "
     "logging_steps=500 router_aux_loss_coef=0 freeze_vision_tower=true "
     "freeze_multi_modal_projector=true image_max_pixels=589824"},
    {Dialect::llama_factory_v1, "LLaMA-Factory v1",
     "fine_tuning=full max_seq_len=2048 truncation_strategy=right num_train_epochs=3 "
     "per_device_train_batch_size=1 learning_rate=1e-4 lr_scheduler_type=constant "
     "weight_decay=0.01 logging_steps=1 router_aux_loss_coef=0"},
    {Dialect::trl, "TRL",
     "fine_tuning=full max_seq_len=1024 truncation_strategy=right max_prompt_len=2147483647 "
     "num_train_epochs=3 learning_rate=2e-5"},
});

// The defaults of one of a trainer's stages.
struct StageDefaults {
  Dialect dialect;
  std::string_view stage;
  std::string_view settings;
};

constexpr auto kStageDefaults = std::to_array<StageDefaults>({
    {Dialect::llama_factory, "PT", "packing=true"},
    {Dialect::trl, "DPO", "learning_rate=1e-6"},
    {Dialect::trl, "KTO", "learning_rate=1e-6"},
    {Dialect::trl, "RM", "learning_rate=1e-4 truncation_strategy=delete"},
    {Dialect::trl, "GRPO", "learning_rate=1e-6 max_seq_len=2147483647"},
    {Dialect::trl, "KD", "learning_rate=1e-6 beta=1 lmbda=1"},
});

// TRL has a command for each stage, so only a stage's own keys tell its recipes apart. The first
// that a recipe has decides.
constexpr auto kTellingKeys =
    std::to_array<std::array<std::string_view, 2>>({{"teacher_model_name_or_path", "stage=KD"},
                                                    {"reward_funcs", "stage=GRPO"},
                                                    {"num_generations", "stage=GRPO"},
                                                    {"desirable_weight", "stage=KTO"},
                                                    {"undesirable_weight", "stage=KTO"},
                                                    {"center_rewards_coefficient", "stage=RM"},
                                                    {"beta", "stage=DPO"},
                                                    {"loss_type", "stage=DPO"}});

// Values of TRL's keys that mean a stage, and nothing more.
constexpr auto kTellingValues = std::to_array<std::array<std::string_view, 3>>(
    {{"loss_type", "kto", "KTO"}, {"lora_task_type", "seq_cls", "RM"}});

// Two ways to name the same data. One on the command line replaces the other in the file.
constexpr auto kAlternatives = std::to_array<std::array<std::string_view, 2>>(
    {{"dataset", "train_dataset_path"}, {"eval_dataset", "eval_dataset_path"}});

bool is_llama_factory(const Translated& written) {
  return written.dialect == Dialect::llama_factory;
}

bool tunes_preferences(const Recipe& recipe) {
  return recipe.stage == Stage::dpo;
}

// A way in which Proa departs from the trainer that a recipe was written for.
struct Difference {
  std::string_view text;
  bool (*matters)(const Translated& written, const Recipe& recipe);
};

constexpr auto kDifferences = std::to_array<Difference>({
    {"Packed examples never see each other, as with neat_packing",
     [](const Translated& written, const Recipe& recipe) {
       const Setting* packing = written.find("packing");
       return is_llama_factory(written) && recipe.packing && packing->implied_by != "neat_packing";
     }},
    {"Bins are packed by best fit over all the examples, whatever binpacking, greedy_intokens and "
     "packing_interval say",
     [](const Translated& written, const Recipe& recipe) {
       return recipe.packing && (written.find("binpacking") != nullptr ||
                                 written.find("greedy_intokens") != nullptr ||
                                 written.find("packing_interval") != nullptr);
     }},
    {"With streaming too, files are tokenized to disk first and shuffled whole",
     [](const Translated& written, const Recipe&) {
       const Setting* streaming = written.find("streaming");
       return streaming != nullptr && parse_flag(streaming->text) == true;
     }},
    {"A family's name in template keeps the model's own chat template",
     [](const Translated& written, const Recipe& recipe) {
       return is_llama_factory(written) && !recipe.chat_template.empty() &&
              recipe.chat_template != "chatml" && recipe.chat_template != "default" &&
              !fs::exists(recipe.chat_template);
     }},
    {"The chosen replies' loss is a mean over their tokens, not over pairs",
     [](const Translated& written, const Recipe& recipe) {
       return is_llama_factory(written) && tunes_preferences(recipe) && recipe.sft_loss_ratio > 0;
     }},
    {"The reference is the model as training starts, with its adapter",
     [](const Translated& written, const Recipe& recipe) {
       return is_llama_factory(written) && !recipe.lora_path.empty() &&
              (tunes_preferences(recipe) || recipe.stage == Stage::kto);
     }},
    {"A reward model is saved as a sequence classifier, and not with a value head",
     [](const Translated& written, const Recipe& recipe) {
       return is_llama_factory(written) && recipe.stage == Stage::rm;
     }},
    {"In a conversation only the replies are trained, as with assistant_only_loss; "
     "train_on_prompt trains every token",
     [](const Translated& written, const Recipe& recipe) {
       const Setting* only = written.find("assistant_only_loss");
       return written.dialect == Dialect::trl && recipe.stage == Stage::sft &&
              !recipe.train_on_prompt && (only == nullptr || parse_flag(only->text) != true);
     }},
    {"With quantization_bit 8, only the weights are quantized",
     [](const Translated& written, const Recipe& recipe) {
       return recipe.weight_quantize_algo == WeightQuantization::int8 &&
              !written.find("weight_quantize_algo")->implied_by.empty();
     }},
});

// The file decides, if there is one. A run's recipe.yaml has the data keys of both dialects.
Dialect dialect_of(std::span<const Setting> written) {
  const auto has = [&](std::string_view key) {
    return std::ranges::any_of(written, [&](const Setting& setting) {
      return setting.key == key && setting.overrides == written.front().overrides;
    });
  };
  if (has("peft_config.name") || has("dist_config.name") ||
      (has("model") && has("train_dataset") && !written.front().overrides))
    return Dialect::llama_factory_v1;
  if (has("train_dataset_path")) return has("use_peft") ? Dialect::trl : Dialect::own;
  if (has("dataset") || has("eval_dataset") || has("cutoff_len")) return Dialect::llama_factory;
  return has("dataset_name") || has("use_peft") ? Dialect::trl : Dialect::own;
}

void give_our_name(Setting& setting, Dialect dialect) {
  // Most members of a section have the name that the same key has outside it.
  const std::string member = setting.key.substr(setting.key.find('.') + 1);
  if (!is_known_key(setting.key) && is_known_key(member) && is_section_member(setting.key))
    setting.key = member;
  const auto synonym = std::ranges::find(synonyms(), setting.key, &Synonym::name);
  if (synonym != synonyms().end()) setting.key = synonym->ours;
  if (setting.key == "eval_dataset" && dialect == Dialect::llama_factory_v1)
    setting.key = "eval_dataset_path";
  // For LLaMA-Factory this bounds generation. For TRL it cuts rows, and null cuts none.
  if (setting.key == "max_length" && dialect != Dialect::llama_factory) {
    setting.key = "max_seq_len";
    if (setting.text.empty()) setting.text = std::to_string(INT32_MAX);
  }
  if (setting.key == "columns" && std::exchange(setting.nested, false)) {
    for (const auto& [role, names] : setting.members)
      setting.text += fmt::format("{}{}:{}", setting.text.empty() ? "" : ",", role, names);
  }
  // Since transformers 5, a share of the run may stand here.
  const double steps = parse_number(setting.text).value_or(0);
  if (setting.key == "warmup_steps" && steps > 0 && steps < 1) setting.key = "warmup_ratio";
}

std::vector<Setting> keep_final(std::vector<Setting> written, Dialect dialect) {
  std::vector<Setting> settings;
  for (Setting& setting : written) {
    give_our_name(setting, dialect);
    for (const auto& [one, other] : kAlternatives) {
      if (!setting.overrides || setting.text.empty() ||
          (setting.key != one && setting.key != other))
        continue;
      const std::string_view replaced = setting.key == one ? other : one;
      std::erase_if(settings,
                    [&](const Setting& old) { return old.key == replaced && !old.overrides; });
    }
    const auto earlier = std::ranges::find(settings, setting.key, &Setting::key);
    if (earlier == settings.end()) {
      settings.push_back(std::move(setting));
    } else if (setting.overrides && setting.text.empty() && !is_known_key(setting.key)) {
      settings.erase(earlier);
    } else if (setting.overrides) {
      *earlier = std::move(setting);
    } else if (setting.nested || earlier->nested || setting.text != earlier->text) {
      throw InputError("{}: {} is already set at {}; remove one", setting.place, setting.key,
                       earlier->place);
    }
  }
  return settings;
}

// `list` is "key=value key=value". Those that the user has set stay, unless this `insists` and the
// command line did not set them.
void imply(std::vector<Setting>& settings, std::string_view list, const Setting& cause,
           bool insists = false) {
  for (const std::string& pair : split_list(list, ' ')) {
    const size_t equals = pair.find('=');
    std::string text = pair.substr(equals + 1);
    if (text.ends_with('*')) text.replace(text.size() - 1, 1, cause.text);
    const Setting implied{
        .place = cause.place, .key = pair.substr(0, equals), .text = text, .implied_by = cause.key};
    const auto own = std::ranges::find(settings, implied.key, &Setting::key);
    if (own == settings.end()) {
      settings.push_back(implied);
    } else if (is_null_or(*own, implied.text) || (insists && !own->overrides)) {
      *own = implied;
    }
  }
}

void expand_shorthands(std::vector<Setting>& settings) {
  for (const Setting& setting : std::vector(settings)) {
    std::vector<std::string_view> values;
    const Shorthand* match = nullptr;
    for (const Shorthand& shorthand : shorthands()) {
      if (shorthand.name != setting.key) continue;
      values.push_back(shorthand.value);
      if (match == nullptr && (shorthand.value == "*" || is_null_or(setting, shorthand.value)))
        match = &shorthand;
    }
    if (values.empty()) continue;
    if (match == nullptr) {
      throw InputError("{}: {} is \"{:.80}\"; expected {}", setting.place, setting.key,
                       setting.text, list_choices(values));
    }
    std::erase_if(settings, [&](const Setting& other) { return other.key == setting.key; });
    imply(settings, match->sets, setting, true);
    imply(settings, match->defaults, setting);
  }
}

// TRL names one dataset of the Hub, with its config and splits in further keys.
void name_datasets(Translated& written) {
  const Setting* found = written.find("dataset_name");
  if (found == nullptr) return;
  const Setting name = *found;
  const auto take = [&](std::string_view key) {
    const Setting* setting = written.find(key);
    const std::string text = setting != nullptr ? setting->text : "";
    std::erase_if(written.settings, [&](const Setting& each) { return each.key == key; });
    return text;
  };
  const std::string config = take("dataset_config");
  const auto add = [&](const char* key, const std::string& split) {
    if (written.find(key) != nullptr) return;
    take(key);
    std::string id = name.text;
    if (!config.empty() || !split.empty()) id += ":" + config;
    if (!split.empty()) id += ":" + split;
    written.settings.push_back({.place = name.place, .key = key, .text = id});
  };
  const std::string train_split = take("dataset_train_split");
  const std::string test_split = take("dataset_test_split");
  if (written.find("train_dataset_path") != nullptr) return;
  take("dataset_name");
  add("train_dataset_path", train_split == "train" ? "" : train_split);
  const Setting* evaluates = written.find("evaluation_strategy");
  if (evaluates != nullptr && !is_null_or(*evaluates, "no") && written.find("val_size") == nullptr)
    add("eval_dataset_path", test_split.empty() ? "test" : test_split);
}

// A value that contradicts the stage stays, to be refused.
void name_stage(Translated& written) {
  for (const auto& [key, value, stage] : kTellingValues) {
    const Setting* own = written.find(key);
    if (own == nullptr || lower_case(own->text) != value) continue;
    imply(written.settings, fmt::format("stage={}", stage), Setting(*own));
    if (lower_case(written.find("stage")->text) != lower_case(stage)) continue;
    std::erase_if(written.settings,
                  [&, &key = key](const Setting& each) { return each.key == key; });
  }
}

void add_defaults(Translated& written, const Defaults& defaults) {
  inform("The recipe is in {}'s dialect, and has its defaults", defaults.trainer);
  const Setting cause{.place = fmt::format("{}'s defaults", defaults.trainer)};
  for (const auto& [key, stage] : kTellingKeys) {
    const Setting* own = written.find(key);
    if (defaults.dialect == Dialect::trl && own != nullptr &&
        !is_null_or(*own, find_key(key)->means_default))
      imply(written.settings, stage, cause);
  }
  for (const auto& [dialect, name, settings] : kStageDefaults) {
    const Setting* stage = written.find("stage");
    if (dialect == defaults.dialect && stage != nullptr &&
        lower_case(stage->text) == lower_case(name))
      imply(written.settings, settings, cause);
  }
  imply(written.settings, defaults.always, cause);
}

double number_in(const Setting& setting) {
  if (const std::optional<double> number = parse_number(setting.text); number >= 0) return *number;
  throw InputError("{}: {} is \"{:.80}\"; expected a number of at least 0", setting.place,
                   setting.key, setting.text);
}

void read_global_batch_size(const Translated& written, const Setting& size, Recipe& recipe) {
  const int64_t at_once = recipe.per_device_train_batch_size * data_ranks(recipe);
  const double batches = number_in(size) / static_cast<double>(at_once);
  const auto whole = static_cast<int64_t>(std::clamp<double>(batches, 1, INT32_MAX));
  if (static_cast<double>(whole) != batches || recipe.parallel_auto ||
      (written.find("gradient_accumulation_steps") != nullptr &&
       recipe.gradient_accumulation_steps != whole)) {
    throw InputError(
        "{}: global_batch_size must be gradient_accumulation_steps times the {} row(s) that the "
        "data ranks of a manual layout take at once; change or remove it",
        size.place, at_once);
  }
  recipe.gradient_accumulation_steps = whole;
}

// TRL can sample for several optimizer steps at once.
void require_a_step_of_samples(const Translated& written, const Recipe& recipe) {
  for (const auto& [key, one_step] :
       {std::pair("steps_per_generation", recipe.gradient_accumulation_steps),
        std::pair("generation_batch_size", global_batch_size(recipe))}) {
    const Setting* given = written.find(key);
    if (given == nullptr || number_in(*given) == static_cast<double>(one_step)) continue;
    throw InputError("{}: each batch of samples is one step's, so {} can only be {}; remove it",
                     given->place, key, one_step);
  }
}

Sharding zero_stage(const Setting& deepspeed) {
  std::string stage = "0";
  if (!deepspeed.nested) {
    const Json::json_pointer place("/zero_optimization/stage");
    const Json config = read_json_object(deepspeed.text);
    if (config.contains(place)) stage = to_json_line(config[place]);
  } else if (const auto found = deepspeed.members.find("zero_optimization.stage");
             found != deepspeed.members.end()) {
    stage = found->second;
  }
  if (stage == "0") return Sharding::none;
  if (stage == "1") return Sharding::optimizer;
  if (stage == "2") return Sharding::gradients;
  if (stage == "3") return Sharding::weights;
  throw InputError("zero_optimization.stage is {:.80}; expected 0, 1, 2 or 3", stage);
}

// The run's recipe.yaml may be used on more ranks, so a stage that can be read is always kept.
void read_deepspeed(const Setting& deepspeed, Recipe& recipe) {
  try {
    recipe.sharding = zero_stage(deepspeed);
    inform("deepspeed: only its ZeRO stage is read, as the key sharding{}",
           recipe.nproc > 1 ? "" : ", which one rank ignores");
  } catch (const InputError& error) {
    if (recipe.nproc > 1) throw InputError("{}: deepspeed: {}", deepspeed.place, error.what());
    inform("deepspeed is ignored, as one rank needs none of it ({})", error.what());
  }
}

std::string as_code(std::string_view settings) {
  return fmt::format("`{}`", fmt::join(split_list(settings, ' '), "`, `"));
}

}  // namespace

const Setting* Translated::find(std::string_view key) const {
  const auto found = std::ranges::find(settings, key, &Setting::key);
  return found == settings.end() || (found->text.empty() && !found->nested) ? nullptr : &*found;
}

Translated translate(std::vector<Setting> written) {
  const bool says_rslora = std::ranges::count(written, "rslora", &Setting::key) > 0;
  const Dialect dialect = dialect_of(written);
  Translated result{dialect, keep_final(std::move(written), dialect)};
  name_datasets(result);
  name_stage(result);
  check_key_names(result.settings);
  expand_shorthands(result.settings);
  // That spelling is PaddleFormers'. With use_rslora, alpha stays twice the rank.
  if (const Setting* rslora = result.find("rslora");
      says_rslora && rslora != nullptr && parse_flag(rslora->text) == true)
    imply(result.settings, "lora_alpha=4", Setting(*rslora));
  for (const Defaults& defaults : kDefaults) {
    if (defaults.dialect == dialect) add_defaults(result, defaults);
  }
  return result;
}

void finish_translation(const Translated& translated, Recipe& recipe) {
  // There, pref_beta weighs the odds ratio, and pref_ftx adds to a weight of 1.
  if (is_llama_factory(translated) && recipe.loss_type == LossKind::orpo) {
    if (translated.find("pref_loss_ratio") == nullptr) recipe.pref_loss_ratio = recipe.beta;
    if (translated.find("sft_loss_ratio") != nullptr) recipe.sft_loss_ratio += 1;
  }
  if (const Setting* weights = translated.find("eval_dataset_prob");
      weights != nullptr && recipe.eval_dataset_path.size() > 1 &&
      recipe.mix_strategy != MixStrategy::concat) {
    throw InputError(
        "{}: eval_dataset_prob is not implemented, as evaluation scores each row once; remove it",
        weights->place);
  }
  recipe.takes_models_router_loss =
      translated.dialect == Dialect::trl && translated.find("router_aux_loss_coef") == nullptr;
  if (const Setting* rate = translated.find("min_lr_rate")) {
    if (translated.find("min_lr") != nullptr)
      throw InputError("{}: min_lr_rate and min_lr are both set; remove one", rate->place);
    recipe.min_lr = number_in(*rate) * recipe.learning_rate;
  }
  if (const Setting* size = translated.find("global_batch_size");
      size != nullptr && !is_null_or(*size, "-1"))
    read_global_batch_size(translated, *size, recipe);
  require_a_step_of_samples(translated, recipe);
  const Setting* deepspeed = translated.find("deepspeed");
  if (deepspeed == nullptr) return;
  if (translated.find("sharding") == nullptr) return read_deepspeed(*deepspeed, recipe);
  inform("deepspeed is ignored, as sharding is set");
}

void log_differences(const Translated& translated, const Recipe& recipe) {
  for (const auto& [text, matters] : kDifferences) {
    if (matters(translated, recipe)) inform("Proa differs here on purpose. {}.", text);
  }
}

std::string dialect_reference() {
  std::string text = "### Other trainers' names\n\n| Theirs | Ours |\n|---|---|\n";
  for (const auto& [name, ours] : synonyms()) text += fmt::format("| `{}` | `{}` |\n", name, ours);
  for (const auto& [name, value, sets, defaults] : shorthands()) {
    std::string ours = sets.empty() ? "" : as_code(sets);
    if (!defaults.empty())
      ours += (ours.empty() ? "By default " : ", and by default ") + as_code(defaults);
    if (!ours.empty()) text += fmt::format("| `{}={}` | {} |\n", name, value, ours);
  }
  for (const auto& [dialect, trainer, always] : kDefaults) {
    text += fmt::format("\n### {}'s defaults\n\n{}.", trainer, as_code(always));
    for (const StageDefaults& own : kStageDefaults) {
      if (own.dialect == dialect)
        text += fmt::format(" In stage {}: {}.", own.stage, as_code(own.settings));
    }
    text += "\n";
  }
  text += "\n### Differences on purpose\n\nA run says those that concern it.\n\n";
  for (const Difference& difference : kDifferences) text += fmt::format("- {}.\n", difference.text);
  return text;
}

}  // namespace proa
