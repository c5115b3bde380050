#include "api/deployment.h"

#include <algorithm>

#include "engine/check/choose.h"
#include "engine/compiler/passes.h"
#include "engine/distributed/comm/launch.h"
#include "generate/weights.h"
#include "models/adapter.h"
#include "models/layouts.h"
#include "models/sharding.h"

namespace proa {
namespace {

constexpr std::string_view kFromHistory = "ngram";
constexpr std::string_view kFromMtpHead = "mtp";

CompileOptions compiling_for(const DeploymentOptions& options, const Recipe& layout) {
  CompileOptions chosen{.device = &choose_device(options.device), .precision = DType::bf16};
  // A CPU decodes fastest from float32 rows, which are few and stay in its cache.
  if (chosen.device->uses_host_memory()) chosen.disabled_passes = {"narrow"};
  const bool is_faster = stores_narrow(chosen) && chosen.device->rates().bf16_flops_per_second > 0;
  if (!options.bf16.value_or(layout.bf16.value_or(is_faster))) chosen.precision = DType::f32;
  return chosen;
}

DType cache_dtype(const std::string& name, const CompileOptions& compiling) {
  if (name == "auto") return stores_narrow(compiling) ? compiling.precision : DType::f32;
  if (name == "bf16") return DType::bf16;
  if (name == "f32") return DType::f32;
  if (name == "f16") return DType::f16;
  if (name == "int8") return DType::u8;
  throw InputError("--cache-type is \"{}\"; expected auto, f32, bf16, f16 or int8", name);
}

Request with_defaults(Request request, const GenerationDefaults& given) {
  const Sampling own = request.sampling;
  const bool samples = given.samples.value_or(own.temperature > 0 || given.temperature ||
                                              given.top_p || given.top_k || given.min_p);
  request.sampling = {
      samples ? given.temperature.value_or(own.temperature > 0 ? own.temperature : 1) : 0,
      given.top_k.value_or(own.top_k),
      given.top_p.value_or(own.top_p),
      given.min_p.value_or(own.min_p),
      given.repetition_penalty.value_or(own.repetition_penalty),
      given.presence_penalty.value_or(0),
      given.frequency_penalty.value_or(0)};
  request.max_new_tokens = given.max_new_tokens.value_or(request.max_new_tokens);
  return request;
}

// Gives a model the weights of the first one that has edited the base alike, or else of the first.
void share_with_earlier(std::deque<Model>& models, size_t index) {
  if (index == 0) return;
  Model& model = models[index];
  const Model& alike = *std::ranges::find_if(
      models, [&](const Model& each) { return each.source.edits_like(model.source); });
  share_weights(models[0], model);
  if (&alike != &model) share_weights(alike, model);
}

}  // namespace

ModelSource source_of(const DeploymentOptions& options) {
  return options.source ? *options.source
                        : locate_model(options.model, "", ModelParts::all, "generating text");
}

Recipe layout_of(const DeploymentOptions& options) {
  Recipe recipe = parse_recipe(options.layout);
  const int64_t ranks = std::max<int64_t>(recipe.tensor_model_parallel_size, 1) *
                        std::max<int64_t>(recipe.expert_model_parallel_size, 1);
  const int64_t given = launched_ranks() > 0 ? launched_ranks() : recipe.nproc;
  if (given != ranks && (given > 1 || launched_ranks() > 0)) {
    throw InputError(
        "there are {} rank(s), but the tensor and expert sizes make {}; for copies of "
        "a model, start a server for each",
        given, ranks);
  }
  recipe.nproc = ranks;
  const std::string fault =
      ranks > 1 ? layout_fault(layout_of(recipe), source_of(options).spec()) : "";
  if (!fault.empty()) throw InputError("{}; choose a size that does", fault);
  return recipe;
}

Deployment::Deployment(const DeploymentOptions& options)
    : layout_(layout_of(options)),
      mpi_(layout_.nproc > 1
               ? std::make_unique<MpiSession>(std::chrono::seconds(layout_.ddp_timeout))
               : nullptr),
      group_(layout_of(layout_), mpi_ ? mpi_->world().rank() : 0, mpi_ ? &mpi_->world() : nullptr),
      compiling_(compiling_for(options, layout_)) {
  const DType dtype = cache_dtype(options.cache_type, compiling_);
  const ModelSource source = source_of(options);
  add_model(options.name.empty() ? options.model : options.name, source, options);
  for (const std::string& adapter : options.adapters) {
    const size_t equals = adapter.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == adapter.size())
      throw InputError("--adapter is \"{}\"; expected NAME=FOLDER", adapter);
    add_model(adapter.substr(0, equals),
              locate_model(source.folder, adapter.substr(equals + 1), ModelParts::all), options);
  }
  const std::vector<VariantMixture> mixtures =
      options.sequences > 1 ? add_mixtures() : std::vector<VariantMixture>();
  place_models();
  const bool speculates = !options.speculate.empty();
  if (speculates && options.speculate != kFromHistory && options.speculate != kFromMtpHead)
    load_draft(options.speculate);

  RunnerOptions runner{.mixtures = mixtures,
                       .draft = draft_ ? &draft_->network : nullptr,
                       .predicts = options.speculate == kFromMtpHead,
                       .device = compiling_.device,
                       .precision = compiling_.precision,
                       .cache_dtype = dtype,
                       .cache_tokens = options.cache_tokens,
                       .world = group_.mesh.world,
                       .heads = group_.tensor};
  for (size_t i = 0; i < processors_.size(); ++i) runner.variants.push_back(&models_[i].network);
  scheduler_ = std::make_unique<Scheduler>(
      runner,
      SchedulerOptions{options.sequences, options.chunk, speculates ? options.draft_tokens : 0});
  for (ChatProcessor& processor : processors_) processor.limit_prompts(context());
  if (leads()) {
    engine_ = std::make_unique<InferenceEngine>(*scheduler_);
  } else {
    scheduler_->runner().follow();
  }
}

void Deployment::add_model(const std::string& name, ModelSource source,
                           const DeploymentOptions& options) {
  if (std::ranges::count(processors_, name, &ChatProcessor::name) > 0)
    throw InputError("two models are called \"{}\"; rename one", name);
  source.require_generation("generating text");
  source.shows_images = group_.size() == 1;
  const bool predicts = options.speculate == kFromMtpHead;
  const auto refuse_prediction = [&] {
    throw InputError(
        "{} has no multi-token prediction (MTP) head; use --speculate ngram or a draft model",
        name);
  };
  if (predicts && !source.spec().mtp_head) refuse_prediction();
  Model& model = models_.emplace_back(source, Weights::stored, predicts ? 1 : 0);
  for (const Parameter& parameter : model.network.parameters) {
    if (predicts && !parameter.is_stored() && parameter.replacement == nullptr) refuse_prediction();
  }
  // Loading DoRA reads the weights, so a quantized base would be held once for each adapter.
  if (group_.size() == 1) share_with_earlier(models_, models_.size() - 1);
  ChatProcessor& processor = processors_.emplace_back(
      name, static_cast<int32_t>(processors_.size()), model, options.chat_template);
  processor.set_defaults(with_defaults(processor.text_request({}), options.defaults),
                         options.thinks);
  check(processor.text_request({}).sampling);
}

// Models whose adapters only add low-rank terms to the same weights get a mixture.
std::vector<VariantMixture> Deployment::add_mixtures() {
  std::vector<std::vector<int32_t>> groups;
  for (int32_t i = 0; i < models_.size(); ++i) {
    if (!can_mix(models_[i], group_.experts != nullptr && group_.experts->size > 1)) continue;
    const auto group = std::ranges::find_if(groups, [&](const std::vector<int32_t>& members) {
      return models_[members[0]].source.edits_like(models_[i].source);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(i);
  }
  std::vector<VariantMixture> mixtures;
  for (const std::vector<int32_t>& group : groups) {
    std::vector<const Model*> members;
    int64_t mtp_heads = 0;
    for (const int32_t index : group) {
      members.push_back(&models_[index]);
      mtp_heads = std::max(mtp_heads, models_[index].network.mtp_heads());
    }
    if (members.size() < 2) continue;
    Model& model =
        models_.emplace_back(members[0]->source.without_adapter(), Weights::stored, mtp_heads);
    mixtures.push_back({&model.network, group, mix_adapters(model, members)});
  }
  return mixtures;
}

void Deployment::place_models() {
  for (size_t i = 0; i < models_.size(); ++i) {
    Model& model = models_[i];
    parallelize(model, nullptr, group_);
    share_with_earlier(models_, i);
    if (group_.size() > 1) load_frozen_pieces(model);
    place_weights(model, compiling_);
  }
}

void Deployment::load_draft(const std::string& name) {
  draft_ =
      std::make_unique<Model>(locate_model(name, "", ModelParts::all, "drafting"), Weights::stored);
  draft_->source.require_generation("drafting");
  const Tokenizer theirs = Tokenizer::load(draft_->source.tokenizer_folder());
  const Tokenizer& ours = processors_[0].tokenizer;
  for (int32_t id = 0; id < std::min(ours.size(), theirs.size()); ++id) {
    if (ours.is_added(id) || ours.id_to_token(id) == theirs.id_to_token(id)) continue;
    throw InputError(
        "the draft model {} has another token for the id {}; choose one with the same tokenizer",
        name, id);
  }
  place_weights(*draft_, compiling_);
}

Finish read_reply(RequestHandle& handle, const std::function<void(const Token&)>& on_token) {
  while (true) {
    const RequestHandle::Output output = handle.wait(std::chrono::seconds(1));
    for (const Token& token : output.tokens) on_token(token);
    if (output.finish != Finish::not_yet) return output.finish;
  }
}

}  // namespace proa
