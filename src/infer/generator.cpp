#include "infer/generator.h"

#include <limits>

#include "core/random.h"
#include "models/companions.h"

namespace proa {

Generator::Generator(const Model& model, Tokenizer tokenizer, uint64_t seed, Device& device)
    : spec_(model.decoder.spec()),
      tokenizer_(std::move(tokenizer)),
      session_(model.decoder, device),
      seed_(seed) {
  const Config settings = generation_config(model.source);
  for (const Config* config : {&settings, &model.config}) {
    for (const int32_t id : config->token_ids("eos_token_id")) stop_ids.insert(id);
  }
  if (tokenizer_.eos_id()) stop_ids.insert(*tokenizer_.eos_id());
  sampling = {
      .temperature = settings.flag("do_sample", false) ? settings.number("temperature", 1) : 0,
      .top_k = settings.count("top_k", 0),
      .top_p = settings.number("top_p", 1),
      .repetition_penalty = settings.number("repetition_penalty", 1)};
}

Reply Generator::continue_from(std::vector<int32_t> ids, int64_t max_new_tokens,
                               const std::function<void(std::string_view)>& on_text) {
  check(sampling);
  const int64_t longest =
      spec_.longest_row > 0 ? spec_.longest_row : std::numeric_limits<int32_t>::max();
  if (ids.size() > longest) {
    throw InputError("the prompt has {} tokens, but the model has {} positions; shorten it",
                     ids.size(), longest);
  }
  for (const int32_t id : ids) {
    if (id >= spec_.vocabulary) {
      throw InputError(
          "the tokenizer gives the id {}, but the model has {} tokens; they do not belong together",
          id, spec_.vocabulary);
    }
  }
  Reply reply;
  StreamDecoder decoder(tokenizer_);
  const auto emit_text = [&](const std::string& text) {
    reply.text += text;
    on_text(text);
  };
  while (std::ssize(reply.ids) < max_new_tokens && ids.size() <= longest) {
    const int32_t id =
        sample(session_.logits_after(ids), ids, sampling, random_unit(seed_, draws_++));
    reply.complete = stop_ids.contains(id);
    if (reply.complete) break;
    ids.push_back(id);
    reply.ids.push_back(id);
    emit_text(decoder.push(id));
  }
  emit_text(decoder.finish());
  return reply;
}

}  // namespace proa
