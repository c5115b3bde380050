#include "recipe/recipe.h"

#include <random>
#include <set>

#include "recipe/key_names.h"
#include "recipe/keys.h"
#include "recipe/peer_keys.h"
#include "support/testing.h"

namespace proa {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;

using Arguments = std::vector<std::string>;

fs::path project_root() {
  return fixture("").parent_path().parent_path().parent_path();
}

Recipe parse(const Arguments& arguments) {
  return parse_recipe(arguments);
}

Recipe parse_yaml(std::string_view yaml, Arguments overrides = {}) {
  const TempDir folder;
  overrides.insert(overrides.begin(), folder.write("r.yaml", yaml));
  return parse(overrides);
}

TEST(Recipe, OverridesWinOverTheFile) {
  const Recipe recipe =
      parse_yaml(R"(
### model
model_name_or_path: org/name  # A comment.
fine_tuning: Full
train_dataset_path: a.jsonl, b.csv
eval_dataset_path: ["c, d.jsonl"]
learning_rate: 1e-4
max_seq_len: 8_192
save_strategy: no
packing: true
seed: 7
)",
                 {"seed=null", "packing=false", "output_dir=out #1: a=b",
                  "lora_target=[q_proj, 'v_proj']", "max_steps=1", "max_steps=2"});
  EXPECT_EQ(recipe.model_name_or_path, "org/name");
  EXPECT_EQ(recipe.fine_tuning, FineTuning::full);
  EXPECT_THAT(recipe.train_dataset_path, ElementsAre("a.jsonl", "b.csv"));
  EXPECT_THAT(recipe.eval_dataset_path, ElementsAre("c, d.jsonl"));
  EXPECT_EQ(recipe.learning_rate, 1e-4);
  EXPECT_EQ(recipe.max_seq_len, 8192);
  EXPECT_EQ(recipe.save_strategy, Interval::never);
  EXPECT_EQ(recipe.seed, 42);
  EXPECT_EQ(recipe.output_dir, "out #1: a=b");
  EXPECT_THAT(recipe.lora_target, ElementsAre("q_proj", "v_proj"));
  EXPECT_EQ(recipe.max_steps, 2);
}

TEST(Recipe, SomeDefaultsFollowOtherKeys) {
  EXPECT_EQ(parse({}), Recipe());
  EXPECT_EQ(parse({"lora_rank=32"}).lora_alpha, 64);
  EXPECT_EQ(parse({"lora_rank=32", "lora_alpha=-1"}).lora_alpha, 64);
  EXPECT_EQ(parse({"lora_rank=32", "lora_alpha=8"}).lora_alpha, 8);
  EXPECT_TRUE(parse({"eval_dataset_path=e"}).do_eval);
  EXPECT_FALSE(parse({"eval_dataset_path=e", "do_eval=false"}).do_eval);
  EXPECT_EQ(parse({"lora_target=all", "resume_from_checkpoint=True", "save_total_limit=-1"}),
            Recipe());
}

TEST(Recipe, ReadsSizes) {
  EXPECT_EQ(parse({"max_memory=4GiB"}).max_memory, 4LL << 30);
  EXPECT_EQ(parse({"max_memory=4G"}).max_memory, 4LL << 30);
  EXPECT_EQ(parse({"max_memory=4GB"}).max_memory, 4'000'000'000);
  EXPECT_EQ(parse({"max_memory=1.5 mib"}).max_memory, 3 << 19);
  EXPECT_EQ(parse({"max_memory=123"}).max_memory, 123);
}

TEST(Recipe, ReadsFilesAsEditorsSaveThem) {
  const Recipe clean = parse_yaml("seed: 1\noutput_dir: x\n");
  EXPECT_EQ(parse_yaml("\uFEFFseed: 1\r\noutput_dir: x"), clean);
  EXPECT_EQ(parse_yaml("# A comment.\rseed:\u00A01\routput_dir: x\r"), clean);
  std::string utf16 = "\xff\xfe";
  for (const char c : std::string("seed: 1\r\noutput_dir: x\r\n")) utf16 += {c, '\0'};
  EXPECT_EQ(parse_yaml(utf16), clean);
}

TEST(Recipe, WhatIsWrittenParsesBack) {
  EXPECT_EQ(parse_yaml(to_yaml(Recipe())), Recipe());
  const Recipe recipe = parse_yaml(R"(
model_name_or_path: "C:\\a \"b\": #é\tx"
output_dir: "null"
export_path: "007"
train_dataset_path: ["a,b", "[c]"]
learning_rate: 0.000012345678901234567
adam_epsilon: 1e-30
seed: 9007199254740993
max_memory: 3.3GB
recompute_granularity: core_attn
truncation_strategy: left
)");
  EXPECT_EQ(recipe.seed, 9007199254740993);
  EXPECT_EQ(recipe.output_dir, "null");
  EXPECT_EQ(parse_yaml(to_yaml(recipe)), recipe);
  // Python's YAML reader would take 1e-30 for a string and a bare no for false.
  EXPECT_THAT(to_yaml(recipe), HasSubstr("adam_epsilon: 1.0e-30\n"));
  EXPECT_THAT(to_yaml(recipe), HasSubstr("evaluation_strategy: \"no\"\n"));
}

TEST(Recipe, PeersKeysThatChangeNothingAreListedOnce) {
  ::testing::internal::CaptureStderr();
  const Recipe recipe = parse_yaml(R"(
stage: sft
finetuning_type: full
eval_dataset_prob: "1.0"
streaming: False
tensor_model_parallel_size: 1
plot_loss: true
neat_packing: false
)",
                                   {"streaming=no"});
  EXPECT_EQ(::testing::internal::GetCapturedStderr(),
            "These keys have no effect here: eval_dataset_prob, streaming, "
            "plot_loss\n");
  EXPECT_EQ(recipe, parse({"fine_tuning=full"}));
}

TEST(Dialect, LlamaFactoryHasItsOwnDefaults) {
  const Recipe recipe = parse_yaml("dataset: a,b\nstage: pt");
  EXPECT_EQ(recipe.max_seq_len, 2048);
  EXPECT_EQ(recipe.num_train_epochs, 3);
  EXPECT_EQ(recipe.truncation_strategy, TruncationStrategy::both);
  EXPECT_EQ(recipe.router_aux_loss_coef, 0);
  EXPECT_TRUE(recipe.packing);
  EXPECT_EQ(parse_yaml(to_yaml(recipe)), recipe);
  EXPECT_FALSE(parse_yaml("dataset: a\nstage: pt\npacking: false").packing);
  EXPECT_FALSE(parse_yaml("dataset: a").packing);
  EXPECT_EQ(parse_yaml("dataset: a\ncutoff_len: 9", {"cutoff_len="}).max_seq_len, 2048);
}

TEST(Dialect, NamingOtherDataKeepsTheFilesDialect) {
  const Recipe theirs = parse_yaml("dataset: a", {"train_dataset_path=b"});
  EXPECT_TRUE(theirs.dataset.empty());
  EXPECT_EQ(theirs.num_train_epochs, 3);
  const Recipe ours = parse_yaml("train_dataset_path: b", {"dataset=a"});
  EXPECT_TRUE(ours.train_dataset_path.empty());
  EXPECT_EQ(ours.num_train_epochs, 1);
}

TEST(Dialect, OrposWeightsAreEachTrainersOwn) {
  const auto weights = [](std::string_view yaml) {
    const Recipe recipe = parse_yaml(yaml);
    EXPECT_EQ(parse_yaml(to_yaml(recipe)), recipe);
    return std::pair(recipe.pref_loss_ratio, recipe.sft_loss_ratio);
  };
  EXPECT_EQ(weights("loss_type: orpo"), std::pair(1.0, 1.0));
  EXPECT_EQ(weights("dataset: a\npref_loss: orpo"), std::pair(0.1, 1.0));
  EXPECT_EQ(weights("dataset: a\npref_loss: orpo\npref_beta: 0.3\npref_ftx: 0.5"),
            std::pair(0.3, 1.5));
  EXPECT_EQ(weights("dataset: a\npref_beta: 0.3\npref_ftx: 0.5"), std::pair(1.0, 0.5));
}

TEST(Dialect, OtherSpellingsMeanOurs) {
  const std::vector<std::pair<std::string, Arguments>> cases{
      {"quantization_bit: 4\nquantization_method: bnb", {"weight_quantize_algo=nf4"}},
      {"packing: false\nneat_packing: True", {"packing=true"}},
      {"train_from_scratch: true\ndisable_shuffling: false", {"continue_training=false"}},
      {"optim: adamw_torch\nuse_muon: true\nmuon_ns_coeff_type: aol",
       {"optim=muon", "muon_ns_coeff_type=aol", "muon_qkv_update_mode=split_qkv"}},
      {"warmup_steps: 0.25\nloraplus_lr_ratio: 16", {"warmup_ratio=0.25", "lora_plus_scale=16"}},
      {"nproc: 2\ntensor_parallel_degree: 2", {"nproc=2", "tensor_model_parallel_size=2"}},
  };
  for (const auto& [yaml, ours] : cases) EXPECT_EQ(parse_yaml(yaml), parse(ours)) << yaml;
  EXPECT_EQ(parse_yaml("quantization_bit: 4", {"weight_quantize_algo=none"}), Recipe());
}

TEST(Dialect, ValuesAndSectionsMeanOurs) {
  const std::vector<std::pair<std::string, Arguments>> cases{
      {"stage: VL-PT\nhigh_precision_rope: true", {"stage=PT"}},
      {"use_fused_head_and_loss_fn: true\nloss_subbatch_sequence_length: 8192", {}},
      {"max_estimate_samples: 500\nvideo_min_pixels: 256\nuse_kt: false", {}},
      {"train_dataset_type: chatml", {"train_dataset_type=messages"}},
      {"lr_scheduler_type: cosine_with_min_lr\nlr_scheduler_kwargs: {min_lr: 1.0e-6}",
       {"lr_scheduler_type=cosine", "min_lr=1e-6"}},
      {"learning_rate: 0.5\nlr_scheduler_kwargs: '{\"min_lr_rate\": 0.25, \"num_cycles\": 2}'",
       {"learning_rate=0.5", "min_lr=0.125", "num_cycles=2"}},
      {"nproc: 2\nglobal_batch_size: 48", {"nproc=2", "gradient_accumulation_steps=3"}},
      {"from_scratch: 1", {"continue_training=false"}},
      {"compute_type: wint8", {"weight_quantize_algo=weight_only_int8"}},
  };
  for (const auto& [yaml, ours] : cases) EXPECT_EQ(parse_yaml(yaml), parse(ours)) << yaml;
  EXPECT_EQ(parse_yaml("own_note: 1\nuse_mora: true", {"own_note=", "use_mora="}), Recipe());
}

TEST(Dialect, LlamaFactorysSecondDialectHasSections) {
  const Recipe recipe = parse_yaml(R"(
model: org/base
train_dataset: sets.yaml
peft_config: {name: lora, r: 4, target_modules: all}
quant_config: {name: bnb, quantization_bit: 4}
dist_config: {name: fsdp2, dcp_path: null}
kernel_config: {name: auto}
micro_batch_size: 2
global_batch_size: 6
)");
  EXPECT_EQ(recipe.model_name_or_path, "org/base");
  EXPECT_THAT(recipe.train_dataset_path, ElementsAre("sets.yaml"));
  EXPECT_EQ(recipe.fine_tuning, FineTuning::lora);
  EXPECT_EQ(std::pair(recipe.lora_rank, recipe.lora_alpha), std::pair(int64_t{4}, 16.0));
  EXPECT_EQ(recipe.weight_quantize_algo, WeightQuantization::nf4);
  EXPECT_EQ(recipe.sharding, Sharding::weights);
  EXPECT_EQ(recipe.gradient_accumulation_steps, 3);
  EXPECT_EQ(recipe.lr_scheduler_type, ScheduleKind::constant);
  EXPECT_EQ(parse_yaml(to_yaml(recipe)), recipe);
  EXPECT_EQ(parse_yaml("model: a\ntrain_dataset: b").fine_tuning, FineTuning::full);
}

TEST(Dialect, TrlHasItsOwnNamesAndDefaults) {
  const Recipe plain = parse_yaml("dataset_name: org/set");
  EXPECT_THAT(plain.train_dataset_path, ElementsAre("org/set"));
  EXPECT_EQ(plain.fine_tuning, FineTuning::full);
  EXPECT_EQ(std::pair(plain.max_seq_len, plain.learning_rate), std::pair(int64_t{1024}, 2e-5));
  const Recipe pairs = parse_yaml(R"(
dataset_name: org/set
dataset_config: en
dataset_test_split: dev
eval_strategy: steps
use_peft: true
lora_r: 4
beta: 0.2
loss_type: [hinge]
max_length: 99
)");
  EXPECT_THAT(pairs.train_dataset_path, ElementsAre("org/set:en"));
  EXPECT_THAT(pairs.eval_dataset_path, ElementsAre("org/set:en:dev"));
  EXPECT_EQ(pairs.stage, Stage::dpo);
  EXPECT_EQ(pairs.loss_type, LossKind::hinge);
  EXPECT_EQ(std::pair(pairs.lora_rank, pairs.lora_alpha), std::pair(int64_t{4}, 32.0));
  EXPECT_EQ(std::pair(pairs.max_seq_len, pairs.learning_rate), std::pair(int64_t{99}, 1e-6));
}

// PaddleFormers takes any number of ranks that both products of sizes divide.
TEST(Dialect, AnExpertLayoutFitsTheRanksThatItHasInPaddleFormers) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 100; ++trial) {
    const auto size = [&] { return int64_t{1} << (random() % 4); };
    const int64_t tensor = size(), pipeline = size(), experts = size();
    const int64_t ranks = pipeline * std::max(tensor, experts) * size();
    const ParallelLayout layout = layout_of(
        parse({fmt::format("nproc={}", ranks), fmt::format("tensor_parallel_degree={}", tensor),
               fmt::format("pipeline_parallel_degree={}", pipeline),
               fmt::format("expert_parallel_degree={}", experts)}));
    EXPECT_EQ(layout.data() % layout.experts, 0);
    EXPECT_GE(layout.experts * tensor, experts);  // No rank holds more of the experts than there.
  }
}

TEST(Keys, OnlyANearSpellingIsSuggested) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const Key& key : all_keys()) {
    std::string slip(key.name);
    slip.insert(random() % slip.size(), "q");
    EXPECT_EQ(suggested_key(slip), key.name);
    std::string noise(slip.size() + 3, ' ');
    for (char& letter : noise) letter = static_cast<char>('a' + random() % 26);
    EXPECT_EQ(suggested_key(noise), "") << noise;
  }
}

TEST(Dialect, DeepspeedGivesOnlyItsStage) {
  const TempDir folder;
  const std::string key =
      "deepspeed=" + folder.write("z.json", R"({"zero_optimization": {"stage": 3}})").string();
  EXPECT_EQ(parse({key, "nproc=2"}), parse({"sharding=stage3", "nproc=2"}));
  EXPECT_EQ(parse({key, "sharding=stage1"}).sharding, Sharding::optimizer);
  EXPECT_EQ(parse_yaml("deepspeed: {zero_optimization: {stage: 2}}").sharding, Sharding::gradients);
  EXPECT_EQ(parse({"deepspeed=absent.json"}), Recipe());
  EXPECT_THAT(input_error_of([] { parse({"deepspeed=absent.json", "nproc=2"}); }),
              HasSubstr("deepspeed: absent.json: cannot read"));
}

TEST(Recipe, ErrorsGiveThePlaceTheCauseAndTheRemedy) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"\nlerning_rate: 1", ":2: unknown key \"lerning_rate\"; did you mean learning_rate?"},
      {"epochs: 1", "did you mean num_train_epochs?"},
      {"paking: true", "did you mean packing?"},
      {"lora_rank: 0", ":1: lora_rank is \"0\"; expected an integer from 1 to 65536"},
      {"max_steps: 2.5", "expected a 32-bit integer of at least -1"},
      {"learning_rate: 0,001", "expected a number of at least 0"},
      {"learning_rate: nan", "expected a number of at least 0"},
      {"adam_beta2: 1", "expected a number in [0, 1)"},
      {"seed: [1]", "seed is the list \"1\"; expected a 64-bit integer of at least 0"},
      {"bf16: maybe", "expected true or false"},
      {"max_memory: 4 apples", "expected a size such as 4GiB, 4GB or 512M"},
      {"optim: lion", "optim is \"lion\"; expected adamw, adamw_8bit, muon or sgd"},
      {"stage: PTT", "stage is \"PTT\"; expected SFT, DPO, PT, GRPO, RM, KTO or KD"},
      {"stage: PPO",
       "PPO asks for PPO, which is not implemented; choose SFT, DPO, PT, GRPO, RM, KTO or KD"},
      {"use_mora: true",
       ":1: use_mora: true asks for MoRA, which is not implemented; remove it or set it to false"},
      {"use_kt: true\nkt_novelty: 1",
       "KTransformers, which is not implemented; remove it or set it to false"},
      {"hf_hub_token: secret",
       ":1: hf_hub_token asks for a token by key, which is not implemented; use HF_TOKEN"},
      {"colour_of_boat: 1", "unknown key \"colour_of_boat\"; proa train --keys lists the keys"},
      {"save_steps: 1.5", "expected a number of steps, or below 1 a share of the run"},
      {"lr_scheduler_kwargs: {min_rl: 1}", "proa train --keys lists the keys"},
      {"lr_scheduler_kwargs: 3", "write it as {\"key\": value}"},
      {"global_batch_size: 12", "manual layout take at once; change or remove it"},
      {"save_hf_steps: 9", "is not implemented; use save_steps"},
      {"quantization_bit: 9", "quantization_bit is \"9\"; expected none, 4 or 8"},
      {"cutof_len: 3", "did you mean cutoff_len?"},
      {"{fp16: true, bf16: true}", "fp16 and bf16 are both true; choose one"},
      {"ref_model_update_steps: 2", "is not implemented; remove it or set it to -1"},
      {"seed: 1\nseed: 2", "r.yaml:1; remove one"},
      {"training:\n  seed: 1", "a recipe is flat; move them out"},
      {"seed=1", ":1: expected `key: value`, with a space after the colon"},
      {"train_dataset_path: a,b,c\ntrain_dataset_type: alpaca,messages",
       ":2: train_dataset_type has 2 formats for 3 file(s); give one for all, or one for each"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT(input_error_of([&] { parse_yaml(test.first); }), EndsWith(test.second));
  }
  EXPECT_THAT(input_error_of([] { parse_yaml("seed: 1\n  a: b"); }), HasSubstr(":2: invalid YAML"));
  EXPECT_THAT(input_error_of([] { parse_yaml(std::string(100000, '[')); }), HasSubstr("invalid"));
  EXPECT_THAT(input_error_of([] { parse_yaml(std::string(2 << 20, ' ')); }), HasSubstr("limit"));
  EXPECT_THAT(input_error_of([] { parse({"seed=x"}); }), HasSubstr("argument \"seed=x\": seed is"));
  EXPECT_THAT(input_error_of([] { parse({"seed=1", "2"}); }), HasSubstr("expected key=value"));
  EXPECT_THAT(input_error_of([] { parse({"absent.yaml"}); }), HasSubstr("absent.yaml: cannot"));
}

TEST(Recipe, NoKeyIsInTwoTables) {
  std::set<std::string_view> names;
  const auto add = [&](std::string_view name) { EXPECT_TRUE(names.insert(name).second) << name; };
  for (const KeyGroup& group : key_groups()) {
    for (const Key& key : group.keys) add(key.name);
  }
  for (const Synonym& synonym : synonyms()) EXPECT_TRUE(names.contains(synonym.ours));
  for (const Synonym& synonym : synonyms()) add(synonym.name);
  for (const UnimplementedKey& key : unimplemented_keys()) {
    if (key.asking.empty()) add(key.name);
  }
  for (const auto keys : {inert_keys(), inference_keys(), model_config_keys(), derived_keys()}) {
    for (const std::string& name : keys) add(name);
  }
  for (const Shorthand& key : shorthands()) EXPECT_FALSE(names.contains(key.name)) << key.name;
}

TEST(Keys, ThoseOfLanguageModelsAreRefusedForOtherTasks) {
  for (const std::string setting :
       {"stage=DPO", "template=chatml", "packing=true", "beta=0.5", "neftune=true",
        "num_nextn_predict_layers=1", "add_special_tokens=<a>", "image_max_pixels=100",
        "freeze_vision_tower=true", "train_dataset_type=alpaca", "enable_thinking=false"}) {
    EXPECT_THAT([&] { refuse_language_model_keys(parse({setting}), "tagging"); },
                ::testing::ThrowsMessage<InputError>(::testing::AllOf(
                    ::testing::StartsWith(setting.substr(0, setting.find('=') + 1)),
                    HasSubstr("not to tagging"))));
  }
  EXPECT_NO_THROW(refuse_language_model_keys(
      parse({"stage=SFT", "packing=false", "lora_rank=4", "weight_quantize_algo=nf4", "fp16=true",
             "optim=muon", "nproc=2", "sharding=stage3", "recompute=true", "max_memory=1GiB",
             "frozen_modules=embeddings", "mix_strategy=interleave_over"}),
      "tagging"));
}

TEST(Keys, ThoseOfAnotherMethodAreListed) {
  const Arguments both{"lora_dropout=0.1", "muon_ns_steps=3"};
  EXPECT_THAT(ineffective_keys(parse(both), KeyScope::lora), ElementsAre());
  EXPECT_THAT(ineffective_keys(parse(both), KeyScope::muon), ElementsAre("muon_ns_steps"));
  const Recipe full = parse({both[0], both[1], "fine_tuning=full", "optim=muon"});
  EXPECT_THAT(ineffective_keys(full, KeyScope::lora), ElementsAre("lora_dropout"));
  EXPECT_THAT(ineffective_keys(full, KeyScope::muon), ElementsAre());
}

TEST(Recipe, TheManualEndsWithTheTableOfKeys) {
  const fs::path page = project_root() / "docs/recipes.md";
  const std::string heading = "## Keys\n\n";
  const std::string text = read_file(page);
  const std::string wanted = text.substr(0, text.find(heading)) + heading + recipe_reference();
  if (std::getenv("PROA_UPDATE_DOCS") != nullptr) write_file(page, wanted);
  EXPECT_EQ(read_file(page), wanted)
      << "Run this test with PROA_UPDATE_DOCS=1 to rewrite the page.";
}

}  // namespace
}  // namespace proa
