#include "train/generator.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "core/random.h"
#include "data/images.h"
#include "engine/compiler/passes.h"
#include "train/plan/plan.h"

namespace proa {
namespace {

// The most sequences in a pass. More are no faster, and take more of the cache.
constexpr int64_t kSequencesOnHost = 64;
constexpr int64_t kSequencesOnGpu = 256;
constexpr int64_t kTokensOfSlack = 32;  // A sequence fills its last page only in part.

SchedulerOptions batching_for(const Recipe& recipe, const CompileOptions& options,
                              const GenerationLoad& load) {
  const int64_t most = options.device->uses_host_memory() ? kSequencesOnHost : kSequencesOnGpu;
  return {
      .sequences = std::clamp<int64_t>(ceil_div(load.most_replies, data_ranks(recipe)), 1, most),
      .fills_batch_first = true};
}

// The bound on the cache is rounded, so that a resumed run forms the same batches although the free
// memory differs a little.
RunnerOptions runner_for(const Recipe& recipe, const Model& model, const CompileOptions& options,
                         const GenerationLoad& load) {
  const int64_t sequences = batching_for(recipe, options, load).sequences;
  const int64_t each = load.longest_prompt + recipe.max_completion_length + kTokensOfSlack;
  const int64_t budget = memory_budget(recipe, *options.device, recipe.nproc);
  return {.variants = {&model.network},
          .device = options.device,
          .precision = options.precision,
          .cache_dtype = stores_narrow(options) && !options.device->uses_host_memory()
                             ? options.precision
                             : DType::f32,
          .cache_tokens = sequences * each,
          .most_cache_bytes = static_cast<int64_t>(std::bit_floor<uint64_t>(budget / 3) | 1),
          .least_cache_tokens = each,
          .state_slots = sequences,
          .working_copies = options.working_copies,
          .int8 = options.int8};
}

std::vector<Reply> gathered(const ProcessGroup& group, std::vector<Reply> own) {
  if (group.size() == 1) return own;
  Json message = Json::array();
  for (const Reply& reply : own) message.push_back(Json::array({reply.ids, reply.is_finished}));
  std::vector<Reply> all;
  for (const std::string& text : group.share(to_json_line(message))) {
    for (const Json& reply : Json::parse(text))
      all.push_back({.ids = reply[0].get<std::vector<int32_t>>(), .is_finished = reply[1]});
  }
  return all;
}

}  // namespace

Generator::Generator(const Recipe& recipe, const Model& model, const fs::path& tokenizer_folder,
                     const CompileOptions& options, const GenerationLoad& load,
                     const ProcessGroup& group)
    : spec_(model.network.spec()),
      group_(group),
      chat_(recipe.model_name_or_path, 0, model, recipe.chat_template, tokenizer_folder),
      scheduler_(runner_for(recipe, model, options, load), batching_for(recipe, options, load)) {
  chat_.set_defaults(chat_.text_request({}), recipe.enable_thinking);
  defaults_ = chat_.has_chat_template()
                  ? chat_.trusted_chat_request(Json::array({chat_message("user", "Hello")}))
                  : chat_.text_request({});
  defaults_.max_new_tokens = recipe.max_completion_length;
}

Request Generator::request_for(const Example& prompt) const {
  Request request = defaults_;
  request.prompt.assign(prompt.ids.begin(), prompt.ids.begin() + last_reply_start(prompt));
  if (!prompt.images.empty() && !spec_.vision)
    throw InputError(
        "a prompt has an image, but no training row has one, so the tower is not loaded");
  if (!prompt.images.empty()) {
    for (Frames& frames : load_images(prompt.images, spec_.vision->processor)) {
      request.images.push_back({prompt.images[request.images.size()],
                                std::make_shared<const Frames>(std::move(frames))});
    }
  }
  scheduler_.check(request);
  return request;
}

std::optional<std::vector<Reply>> Generator::run(std::vector<Request> requests,
                                                 const std::function<bool(double)>& should_stop) {
  scheduler_.forget_prefixes();  // Their keys and values came from earlier weights.
  std::vector<std::shared_ptr<RequestHandle>> handles;
  for (Request& request : requests)
    scheduler_.add(std::move(request), handles.emplace_back(std::make_shared<RequestHandle>()));
  while (!scheduler_.is_idle()) {
    const Statistics now = scheduler_.statistics();
    if (should_stop && should_stop(1 - 1.0 * (now.running + now.waiting) / handles.size())) {
      scheduler_.cancel_all();
      return std::nullopt;
    }
    scheduler_.step();
  }
  std::vector<Reply> replies;
  for (const std::shared_ptr<RequestHandle>& handle : handles) {
    const auto [tokens, finish] = handle->wait({});
    Reply& reply = replies.emplace_back(Reply{.is_finished = finish == Finish::stop});
    for (const Token& token : tokens) reply.ids.push_back(token.id);
    if (reply.is_finished) reply.ids.push_back(handle->stop_id);
  }
  return replies;
}

std::optional<std::vector<Reply>> Generator::answer(
    std::span<const Example> prompts, int64_t count, const Sampling& sampling, uint64_t key,
    const std::function<bool(double)>& should_stop) {
  const int64_t total = std::ssize(prompts) * count;
  const int64_t first = total * group_.mesh.rank / group_.size();
  std::vector<Request> requests;
  for (int64_t i = first; i < total * (group_.mesh.rank + 1) / group_.size(); ++i) {
    requests.push_back(i > first && i % count > 0 ? requests.back()
                                                  : request_for(prompts[i / count]));
    requests.back().sampling = sampling;
    requests.back().seed = random_bits(key, i);
  }
  std::optional<std::vector<Reply>> own = run(std::move(requests), should_stop);
  if (group_.any(!own)) return std::nullopt;

  std::vector<Reply> replies = gathered(group_, std::move(*own));
  for (int64_t i = 0; i < total; ++i) {
    const Example& prompt = prompts[i / count];
    Reply& reply = replies[i];
    reply.row = i % count > 0
                    ? replies[i - 1].row
                    : std::make_shared<const Json>(
                          prompt.facts.empty() ? Json::object() : Json::parse(prompt.facts));
    reply.place = prompt.place;
    reply.text = chat_.tokenizer.decode(
        std::span(reply.ids).first(reply.ids.size() - (reply.is_finished ? 1 : 0)), true);
  }
  return replies;
}

int64_t generation_bytes(const Recipe& recipe, const Model& model, const CompileOptions& options,
                         const GenerationLoad& load) {
  if (load.most_replies == 0) return 0;
  return Runner(runner_for(recipe, model, options, load))
      .bytes_for(batching_for(recipe, options, load).sequences);
}

Sampling sampling_of(const Recipe& recipe) {
  return {recipe.temperature, recipe.top_k, recipe.top_p, recipe.min_p, recipe.repetition_penalty};
}

ScorerSettings scorer_settings(const Recipe& recipe, const ChatProcessor& chat) {
  return {recipe.reward_pattern, recipe.reward_schema, recipe.reward_timeout, &chat};
}

int64_t last_reply_start(const Example& example) {
  const auto is_ignored = [](int32_t label) { return label == kIgnoreLabel; };
  const auto last = std::find_if_not(example.labels.rbegin(), example.labels.rend(), is_ignored);
  return std::max<int64_t>(
      example.labels.rend() - std::find_if(last, example.labels.rend(), is_ignored), 1);
}

Example with_reply(const Example& prompt, std::span<const int32_t> reply) {
  Example whole{.identity = prompt.identity};
  append(whole, prompt, 0, last_reply_start(prompt));
  std::ranges::fill(whole.labels, kIgnoreLabel);
  whole.ids.insert(whole.ids.end(), reply.begin(), reply.end());
  whole.labels.insert(whole.labels.end(), reply.begin(), reply.end());
  return whole;
}

}  // namespace proa
