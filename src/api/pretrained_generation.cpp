// Generation on a pretrained::Model's present weights.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "api/pretrained.h"
#include "core/random.h"
#include "engine/compiler/program.h"
#include "engine/graph/capture.h"
#include "engine/transforms/values.h"
#include "generate/scheduler.h"
#include "proa/array.h"

namespace proa::pretrained {
namespace {

// More than a sequence's last page can leave unused.
constexpr int64_t kSpareTokens = 256;

// Above this, the runner sizes the cache by the free memory.
constexpr int64_t kMostSizedTokens = 16384;

Request request_for(const ChatProcessor& processor, const Json& prompt, bool is_raw) {
  if (prompt.is_string()) {
    const auto& text = prompt.get_ref<const std::string&>();
    if (is_raw || !processor.has_chat_template())
      return processor.text_request(processor.encode(text, AddSpecial::yes));
    return processor.chat_request(Json::array({chat_message("user", text)}), nullptr, nullptr);
  }
  const auto is_id = [](const Json& id) { return id.is_number_integer() && id == id.get<int>(); };
  if (prompt.is_array() && std::ranges::all_of(prompt, is_id))
    return processor.text_request(prompt.get<std::vector<int32_t>>());
  if (prompt.is_array() && std::ranges::all_of(prompt, &Json::is_object))
    return processor.chat_request(prompt, nullptr, nullptr);
  throw InputError("expected a text, a list of messages or a list of ids");
}

// As on the command line, a setting that needs sampling turns it on.
Sampling sampling_for(Sampling own, const Generation& given) {
  const bool asks_for_it = given.top_k || given.top_p || given.min_p;
  own.temperature =
      given.temperature.value_or(own.temperature == 0 && asks_for_it ? 1 : own.temperature);
  own.top_k = given.top_k.value_or(own.top_k);
  own.top_p = given.top_p.value_or(own.top_p);
  own.min_p = given.min_p.value_or(own.min_p);
  own.repetition_penalty = given.repetition_penalty.value_or(own.repetition_penalty);
  return own;
}

int64_t cache_tokens_for(const std::vector<Request>& requests, int64_t sequences) {
  int64_t longest = 0;
  for (const Request& request : requests) {
    longest = std::max(
        longest, std::ssize(request.prompt) + std::min(request.max_new_tokens, kMostSizedTokens));
  }
  const int64_t tokens = sequences * (longest + kSpareTokens);
  return tokens <= kMostSizedTokens ? tokens : 0;
}

void at_prompt(size_t index, const std::function<void()>& body) {
  try {
    body();
  } catch (const InputError& error) {
    throw InputError("prompts[{}]: {}", index, error.what());
  }
}

}  // namespace

// Programs and cached prefixes hold the weights that made them, so each call has its own scheduler.
std::vector<Reply> generate(Model::Parts& parts, const Json& prompts, const Generation& settings) {
  if (Trace::is_active()) throw TraceError("generate cannot be compiled or differentiated");
  const proa::Model& model = parts.model();
  model.source.require_generation("generate");
  if (settings.max_new_tokens < 1 || settings.batch_size < 1)
    throw InputError("max_new_tokens and batch_size must be 1 or more");
  if (prompts.empty()) return {};

  const ChatProcessor& processor = parts.processor();
  const Sampling sampling = sampling_for(processor.text_request({}).sampling, settings);
  check(sampling);
  uint64_t seed = settings.seed.value_or(0);
  if (!settings.seed && sampling.temperature > 0)
    seed = random::integers({}, 0, INT64_MAX).item<int64_t>();
  std::vector<Request> requests(prompts.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    at_prompt(i, [&] { requests[i] = request_for(processor, prompts[i], settings.raw); });
    requests[i].sampling = sampling;
    requests[i].max_new_tokens = settings.max_new_tokens;
    requests[i].seed = random_bits(seed, i);
  }

  const int64_t sequences = std::min(settings.batch_size, std::ssize(requests));
  Scheduler scheduler({.variants = {&model.network},
                       .device = user_options().device,
                       .cache_tokens = cache_tokens_for(requests, sequences)},
                      {.sequences = sequences});
  std::vector<std::shared_ptr<RequestHandle>> handles;
  for (size_t i = 0; i < requests.size(); ++i) {
    at_prompt(i, [&] { scheduler.check(requests[i]); });
    scheduler.add(std::move(requests[i]), handles.emplace_back(std::make_shared<RequestHandle>()));
  }
  // A step cannot start again from its middle, so Ctrl-C is taken only between two.
  while (!scheduler.is_idle()) {
    run_users_program([&] {
      const auto* const outer = std::exchange(stop_request, nullptr);
      scheduler.step();
      stop_request = outer;
    });
  }

  std::vector<Reply> replies;
  for (const auto& handle : handles) {
    const auto [tokens, finish] = handle->wait({});
    Reply& reply = replies.emplace_back(Reply{.is_cut_short = finish != Finish::stop});
    for (const Token& token : tokens) reply.ids.push_back(token.id);
    reply.text = processor.tokenizer.decode(reply.ids, /*skip_special=*/true);
  }
  return replies;
}

std::vector<Reply> Model::generate(const std::vector<Prompt>& prompts,
                                   const Generation& settings) const {
  Json all = Json::array();
  for (const Prompt& prompt : prompts) {
    Json& own = all.emplace_back(Json::array());
    if (const auto* text = std::get_if<std::string>(&prompt)) own = *text;
    if (const auto* ids = std::get_if<std::vector<int32_t>>(&prompt)) own = *ids;
    if (const auto* messages = std::get_if<std::vector<Message>>(&prompt)) {
      for (const auto& [role, content] : *messages) own.push_back(chat_message(role, content));
    }
  }
  return pretrained::generate(*parts_, all, settings);
}

}  // namespace proa::pretrained
