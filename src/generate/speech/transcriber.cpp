#include "generate/speech/transcriber.h"

#include <algorithm>
#include <limits>

#include "models/companions.h"

namespace proa {

// Has the engine generate the rest of the prompt too, since its language may be open.
class SpeechConstraint final : public Constraint {
 public:
  SpeechConstraint(const SpeechRules& rules, TokenIds given, size_t known)
      : prompt(std::move(given)), rules_(rules), known_(known) {}

  void restrict(std::span<float> logits) override {
    if (known_ == prompt.size()) return rules_.restrict(logits, prompt, generated);
    int32_t& next = prompt[known_];
    if (next == SpeechRules::kOpen) next = rules_.detect_language(logits);
    std::ranges::fill(logits, -std::numeric_limits<float>::infinity());
    logits[next] = 0;
  }

  void advance(int32_t id) override {
    if (known_ < prompt.size()) {
      ++known_;
    } else {
      generated.push_back(id);
    }
  }

  TokenIds prompt;
  TokenIds generated;

 private:
  const SpeechRules& rules_;
  size_t known_;  // How much of the prompt the sequence has.
};

namespace {

// Each sequence keeps a key and a value for every state of the encoder, in every layer.
int64_t sequences_that_fit(const ModelSpec& spec, Device& device, int64_t wanted) {
  const int64_t bytes = 2 * std::ssize(spec.layers) * (media_tokens(spec) + spec.longest_row) *
                        spec.width * size_of(DType::f32);
  return std::clamp<int64_t>(device.available_memory() / 4 / bytes, 1, wanted);
}

Scheduler scheduler_for(const Network& network, const CompileOptions& compiling, int64_t wanted) {
  const ModelSpec& spec = network.spec();
  const int64_t sequences = sequences_that_fit(spec, *compiling.device, wanted);
  const int64_t tokens_each = round_up(spec.longest_row + 1, CacheLayout().page_size);
  return {{.variants = {&network},
           .device = compiling.device,
           .precision = compiling.precision,
           .cache_tokens = sequences * tokens_each},
          {.sequences = sequences}};
}

}  // namespace

// How far one recording has come.
struct Transcriber::Progress {
  int64_t frame = 0;  // Where its current window starts.
  TokenIds prompt;
  TokenIds text;
  std::shared_ptr<SpeechConstraint> window;
  std::shared_ptr<RequestHandle> handle;  // Null once the recording is finished.
};

Transcriber::Transcriber(const Model& model, const CompileOptions& compiling, int64_t sequences)
    : spec_(model.network.spec()),
      rules_(generation_config(model.source), model.config),
      tokenizer_(Tokenizer::load(model.source.tokenizer_folder())),
      scheduler_(scheduler_for(model.network, compiling, sequences)) {
  rules_.require_greedy();
}

void Transcriber::start_window(Progress& progress, std::span<const float> features) {
  const auto first = static_cast<size_t>(progress.frame * spec_.media.shape[1]);
  progress.handle = nullptr;
  if (first >= features.size()) return;
  auto window = std::make_shared<std::vector<float>>(element_count(spec_.media.shape));
  std::copy_n(&features[first], std::min(window->size(), features.size() - first), window->begin());

  const TokenIds& prompt = progress.prompt;
  const TokenIds known(prompt.begin(), std::ranges::find(prompt, SpeechRules::kOpen));
  const int64_t limit = std::min(rules_.limit(std::ssize(prompt)), spec_.longest_row);
  progress.window = std::make_shared<SpeechConstraint>(rules_, prompt, known.size());
  progress.handle = std::make_shared<RequestHandle>();
  Request request;
  request.prompt = known;
  request.max_new_tokens = limit - std::ssize(known);
  request.stop_ids = {rules_.end_token()};
  request.constraint = progress.window;
  request.media = std::move(window);
  scheduler_.check(request);
  scheduler_.add(std::move(request), progress.handle);
}

std::vector<std::string> Transcriber::operator()(std::span<const std::vector<float>> recordings,
                                                 const std::string& language) {
  scheduler_.cancel_all();  // An earlier call may have failed halfway.
  std::vector<Progress> all(recordings.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const bool is_long = std::ssize(recordings[i]) > element_count(spec_.media.shape);
    all[i].prompt = rules_.prompt(language, is_long);
    start_window(all[i], recordings[i]);
  }
  while (!scheduler_.is_idle()) {
    scheduler_.step();
    for (size_t i = 0; i < all.size(); ++i) {
      Progress& each = all[i];
      if (!each.handle || each.handle->wait({}).finish == Finish::not_yet) continue;
      TokenIds& generated = each.window->generated;
      const std::optional<int64_t> steps = rules_.drop_unfinished(generated);
      each.frame += steps ? *steps * SpeechStemSpec::kFramesPerToken : spec_.media.shape[0];
      std::ranges::remove_copy_if(generated, std::back_inserter(each.text),
                                  [this](int32_t id) { return rules_.is_timestamp(id); });
      each.prompt = each.window->prompt;
      start_window(each, recordings[i]);
    }
  }
  std::vector<std::string> transcripts;
  transcripts.reserve(all.size());
  for (const Progress& each : all) transcripts.push_back(tokenizer_.decode(each.text, true));
  return transcripts;
}

}  // namespace proa
