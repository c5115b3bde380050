#include "generate/scheduler.h"

#include <algorithm>

#include "core/random.h"
#include "core/threads.h"
#include "generate/drafts.h"
#include "models/vision/spec.h"

namespace proa {
namespace {

// Draft tokens are free only while a pass is bound by memory, so a larger batch makes fewer.
constexpr int64_t kTokensWorthDrafting = 24;

// A prompt is scored in smaller chunks, since each of their tokens has a row of logits.
constexpr int64_t kScoredChunk = 32;

// A recurrent state that has read a rejected draft token is of no use, so the one before is kept.
int64_t slots_each(const SchedulerOptions& options) {
  return options.draft_tokens > 0 ? 2 : 1;
}

bool is_drawn_by_host(const Request& request) {
  return request.constraint || changes_logits(request.sampling);
}

Token scored_token(int32_t id, std::span<const float> logits, int64_t alternatives,
                   Token::Part part) {
  const float log_sum = log_sum_exp(logits);
  return {{id, logits[id] - log_sum}, likeliest(logits, log_sum, alternatives), part};
}

// How far a chunk may grow to take in the rest of an image, whose tokens attend to each other.
int64_t most_overhang(const RunnerOptions& runner) {
  const auto& vision = runner.variants[0]->spec().vision;
  if (!vision || vision->bidirectional == Bidirectional::never) return 0;
  int64_t most = 0;
  for (const Network* each : runner.variants) {
    if (const auto& own = each->spec().vision) most = std::max(most, own->processor.most_cells());
  }
  return most;
}

RunnerOptions sized(RunnerOptions runner, const SchedulerOptions& options) {
  runner.state_slots = options.sequences * slots_each(options);
  runner.most_tokens = std::max(options.chunk + most_overhang(runner),
                                options.sequences * (options.draft_tokens + 1));
  runner.sequences = options.sequences;
  // A pass may read tokens again, check draft tokens, and be followed by more.
  runner.lead = 1 + 3 * options.draft_tokens;
  return runner;
}

}  // namespace

Scheduler::Scheduler(RunnerOptions runner, const SchedulerOptions& options)
    : options_(options),
      runner_(sized(std::move(runner), options)),
      pool_(runner_.layout(), runner_.window(), runner_.can_rewind() ? 0 : slots_each(options)),
      context_(pool_.capacity()),
      longest_short_row_(longest_short_row(runner_.options().variants[0]->spec())) {
  const int64_t positions = runner_.options().variants[0]->spec().longest_row;
  if (positions > 0) context_ = std::min(context_, positions);
}

void Scheduler::check(const Request& request) const {
  proa::check(request.sampling);
  const ModelSpec& spec = runner_.options().variants.at(request.variant)->spec();
  const int64_t length = std::ssize(request.prompt);
  if (length == 0) throw InputError("the prompt has no tokens");
  if (length > context_) {
    throw context_ == spec.longest_row
        ? InputError("the prompt has {} tokens, but the model has {} positions; shorten it", length,
                     context_)
        : InputError(
              "the prompt has {} tokens, but the cache holds {}; shorten it or raise "
              "--cache-tokens",
              length, context_);
  }
  const auto is_unknown = [&](int32_t id) { return id < 0 || id >= spec.vocabulary; };
  if (const auto id = std::ranges::find_if(request.prompt, is_unknown);
      id != request.prompt.end()) {
    throw InputError(
        "the prompt has the id {}, but the model has {} tokens; use the model's own tokenizer", *id,
        spec.vocabulary);
  }
  for (const auto& [id, bias] : request.sampling.logit_bias) {
    if (is_unknown(id))
      throw InputError("logit_bias has the id {}, but the model has {} tokens", id,
                       spec.vocabulary);
  }
  if (spec.encoder && !request.media) throw InputError("this model needs a sound to transcribe");
  if (!request.images.empty() && runner_.options().world != nullptr)
    throw InputError("images are not implemented on several ranks; run the model on one");
  if (request.max_new_tokens < 1)
    throw InputError("the most new tokens is {}; expected 1 or more", request.max_new_tokens);
}

void Scheduler::add(Request request, std::shared_ptr<RequestHandle> handle) {
  totals_.prompt_tokens += std::ssize(request.prompt);
  BlockTable table{request.variant, request.prompt, request.images, request.media,
                   std::ssize(request.prompt) > longest_short_row_};
  waiting_.push_back({std::move(table), std::move(request), std::move(handle)});
}

void Scheduler::step() {
  retire_finished();
  restart_long_sequences();
  make_room();
  admit();
  std::map<std::pair<int32_t, bool>, Batch> decoding;  // By what a pass has only one of.
  for (Sequence& sequence : running_) {
    if (!sequence.is_decoding) continue;
    Batch& batch = decoding[{runner_.batch_kind(sequence.variant), sequence.is_long}];
    batch.insert(std::ranges::upper_bound(batch, sequence.variant, {}, &Sequence::variant),
                 &sequence);
  }
  const auto prefilling = std::ranges::find(running_, false, &Sequence::is_decoding);
  if (options_.fills_batch_first && prefilling != running_.end()) decoding.clear();
  for (const auto& [kind, batch] : decoding) advance(batch);
  if (prefilling != running_.end()) advance({&*prefilling});
  retire_finished();
}

void Scheduler::cancel_all() {
  for (const auto* list : {&running_, &waiting_}) {
    for (const Sequence& sequence : *list) sequence.handle->cancel();
  }
  retire_finished();
}

Statistics Scheduler::statistics() const {
  Statistics now = totals_;
  now.running = std::ssize(running_);
  now.waiting = std::ssize(waiting_);
  for (const Sequence& sequence : running_) now.tokens_held += sequence.computed;
  return now;
}

void Scheduler::retire_finished() {
  for (auto* list : {&running_, &waiting_}) {
    for (Sequence& sequence : *list) {
      if (sequence.finish == Finish::not_yet && sequence.handle->is_cancelled())
        sequence.finish = Finish::cancelled;
      if (sequence.finish == Finish::not_yet) continue;
      sequence.failure ? pool_.release(sequence) : pool_.keep(sequence);
      sequence.handle->end(sequence.finish, std::move(sequence.failure));
    }
    list->remove_if([](const Sequence& sequence) { return sequence.finish != Finish::not_yet; });
  }
}

// Under LongRoPE, a sequence that has become long needs all its keys anew.
void Scheduler::restart_long_sequences() {
  for (auto next = running_.begin(); next != running_.end();) {
    const auto each = next++;
    if (each->is_long || std::ssize(each->ids) <= longest_short_row_) continue;
    pool_.release(*each);
    each->is_long = true;
    each->is_decoding = false;
    waiting_.splice(waiting_.begin(), running_, each);
  }
}

// The oldest sequence always fits, since none is longer than the cache.
void Scheduler::make_room() {
  for (auto each = running_.begin(); each != running_.end();) {
    const int64_t length = std::ssize(each->ids) + std::ssize(each->draft_tokens);
    // The next draft tokens are made in this step, and need room too if they are to be good.
    if (pool_.grow(*each, length + options_.draft_tokens) || pool_.grow(*each, length)) {
      ++each;
      continue;
    }
    const auto youngest = std::prev(running_.end());
    if (youngest == each) each = running_.end();
    pool_.keep(*youngest);
    youngest->draft_tokens.clear();
    youngest->is_decoding = false;
    waiting_.splice(waiting_.begin(), running_, youngest);
    ++totals_.preemptions;
  }
}

// A sequence whose prompt a running one has cached needs no prefill: its last token joins the batch
// of those that decode. Other ranks and a draft model's cache would not see the copy of the page.
bool Scheduler::fork(Sequence& next) {
  const RunnerOptions& runs = runner_.options();
  if (!runner_.can_rewind() || runs.world != nullptr || options_.draft_tokens > 0 ||
      next.replied() > 0 || next.is_scoring() ||
      (!next.images.empty() && next.images.back().end() == std::ssize(next.ids)))
    return false;
  const auto twin = std::ranges::find_if(running_, [&](const Sequence& other) {
    return other.variant == next.variant && other.is_long == next.is_long &&
           other.request.prompt == next.ids && other.images == next.images;
  });
  if (twin == running_.end() || !pool_.fork(next, *twin)) return false;
  const int64_t page_size = runner_.layout().page_size;
  const auto last_of = [last = next.computed / page_size](const BlockTable& table) {
    return std::array{table.pages[last], table.window_pages.empty() ? 0 : table.window_pages[last]};
  };
  if (next.computed % page_size > 0) runner_.copy_page(last_of(*twin), last_of(next));
  return next.is_decoding = true;
}

// One prompt is prefilled at a time, so that the next can reuse their common prefix.
void Scheduler::admit() {
  while (!waiting_.empty() && std::ssize(running_) < options_.sequences &&
         std::ranges::all_of(running_, &Sequence::is_decoding)) {
    Sequence& next = waiting_.front();
    if (!fork(next) && !pool_.start(next, next.is_scoring() ? next.scored : context_)) return;
    if (next.replied() == 0) {
      totals_.reused_tokens += next.computed - next.handle->reused_tokens.exchange(next.computed);
    }
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }
}

Pass Scheduler::pass_for(const Batch& batch) {
  Pass pass{.needs_logits = false, .is_long = batch[0]->is_long};
  for (Sequence* sequence : batch) {
    const auto first = sequence->ids.begin() + sequence->computed;
    const int64_t rest = sequence->ids.end() - first;
    int64_t chunk =
        sequence->is_scoring() ? std::min(options_.chunk, kScoredChunk) : options_.chunk;
    for (const ImageRun& image : sequence->images) {
      if (image.start < sequence->computed + chunk && most_overhang(runner_.options()) > 0)
        chunk = std::max(chunk, image.end() - sequence->computed);
    }
    if (sequence->is_scoring()) pass.outputs = static_cast<int32_t>(chunk);
    BatchSlot& slot = pass.batch_slots.emplace_back(
        BatchSlot{{first, first + (sequence->is_decoding ? rest : std::min(rest, chunk))},
                  sequence->pages,
                  static_cast<int32_t>(sequence->computed)});
    const Request& request = sequence->request;
    slot.variant = sequence->variant;
    slot.images = sequence->images;
    if (sequence->media && slot.start == 0) slot.media = *sequence->media;
    slot.draw = {&request.sampling, request.seed,
                 sequence->replied() + std::ssize(sequence->draft_tokens)};
    pass.needs_logits |= is_drawn_by_host(request) || request.alternatives;
    slot.ids.insert(slot.ids.end(), sequence->draft_tokens.begin(), sequence->draft_tokens.end());
    pool_.advance_window(*sequence, slot.start + std::ssize(slot.ids) + options_.draft_tokens);
    slot.window_pages = sequence->window_pages;
    if (!sequence->slots.empty()) {
      slot.old_state_slot = sequence->slots.front();
      slot.new_state_slot = sequence->slots.back();
    }
    pass.outputs = std::max(pass.outputs, static_cast<int32_t>(sequence->draft_tokens.size()) + 1);
  }
  return pass;
}

void Scheduler::advance(const Batch& batch) {
  const auto fail = [](Sequence& sequence) {
    sequence.finish = Finish::cancelled;
    sequence.failure = std::current_exception();
  };
  try {
    const Pass pass = pass_for(batch);
    const Logits logits = runner_.run(pass);
    if (batch[0]->is_scoring()) score(*batch[0], logits, std::ssize(pass.batch_slots[0].ids));
    Shape accepted(batch.size(), -1);
    for (const Sequence* sequence : batch) totals_.generated_tokens -= sequence->replied();
    parallel_for(std::ssize(batch), [&](int64_t i) {
      Sequence& sequence = *batch[i];
      sequence.is_decoding =
          sequence.computed + pass.batch_slots[i].ids.size() >= sequence.ids.size();
      try {
        accepted[i] = sequence.is_decoding ? accept(sequence, logits, i) : 0;
      } catch (const std::exception&) {
        fail(sequence);
      }
    });
    std::vector<Draft> drafts;
    Batch drafting;
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      Sequence& sequence = *batch[i];
      totals_.generated_tokens += sequence.replied();
      if (sequence.failure) continue;
      const int64_t rejected = std::ssize(sequence.draft_tokens) - accepted[i];
      const int64_t kept = std::ssize(pass.batch_slots[i].ids) - rejected;
      totals_.drafted_tokens += std::ssize(sequence.draft_tokens);
      totals_.accepted_tokens += accepted[i];
      sequence.draft_tokens.clear();
      if (rejected == 0 || runner_.can_rewind()) {
        sequence.computed += kept;
        std::ranges::reverse(sequence.slots);
      }
      if (sequence.finish != Finish::not_yet || options_.draft_tokens == 0) continue;
      drafts.push_back({&sequence, pass.batch_slots[i].start, kept, i * logits.slot_length,
                        draft_length_for(sequence)});
      drafting.push_back(&sequence);
    }
    if (runner_.options().draft != nullptr || runner_.options().predicts) {
      draft_with_network(runner_, drafts);
    } else {
      for (Draft& draft : drafts) draft.ids = draft_from_history(draft.table->ids, draft.wanted);
    }
    for (size_t i = 0; i < drafts.size(); ++i) drafting[i]->draft_tokens = std::move(drafts[i].ids);
  } catch (const std::exception&) {
    for (Sequence* sequence : batch) fail(*sequence);
  }
}

// Delivers the log-probabilities of the prompt's tokens that follow the `count` ids of a pass. A
// preempted prompt may pass over tokens again.
void Scheduler::score(Sequence& sequence, const Logits& logits, int64_t count) {
  const Request& request = sequence.request;
  const int64_t end = sequence.computed + count;
  const int64_t last = std::min(end, std::ssize(request.prompt) - 1);
  std::vector<Token> tokens(std::max<int64_t>(last - sequence.scored, 0));
  const auto row = [&](int64_t i) {
    return logits.of(0, logits.outputs - end + sequence.scored + i);
  };
  for (int64_t i = 0; i < std::ssize(tokens); ++i) check_logits(row(i));
  parallel_for(std::ssize(tokens), [&](int64_t i) {
    tokens[i] = scored_token(request.prompt[sequence.scored + i + 1], row(i),
                             request.alternatives.value_or(0), Token::Part::prompt);
  });
  sequence.scored += std::ssize(tokens);
  for (Token& token : tokens) sequence.handle->add(std::move(token));
}

// Samples each token as it would be without drafting, and accepts a draft token only if it is that
// token. Returns how many were accepted.
int64_t Scheduler::accept(Sequence& sequence, const Logits& logits, int64_t slot) const {
  const int64_t count = std::ssize(sequence.draft_tokens);
  for (int64_t right = 0;; ++right) {
    const int32_t id = choose(sequence, logits, slot, logits.outputs - 1 - count + right);
    if (right == count || sequence.finish != Finish::not_yet || id != sequence.draft_tokens[right])
      return right;
  }
}

int32_t Scheduler::choose(Sequence& sequence, const Logits& logits, int64_t slot,
                          int64_t output) const {
  const Request& request = sequence.request;
  std::vector<float> own;
  if (request.alternatives) std::ranges::copy(logits.of(slot, output), std::back_inserter(own));
  const auto draw_here = [&] {
    const std::span<float> all = logits.of(slot, output);
    check_logits(all);
    penalize(all, sequence.ids, sequence.replied(), request.sampling);
    if (request.constraint) request.constraint->restrict(all);
    return sample(all, request.sampling, random_unit(request.seed, sequence.replied()));
  };
  const std::optional<int32_t> drawn = logits.token(slot, output);
  const int32_t id = drawn && !is_drawn_by_host(request) ? *drawn : draw_here();
  if (id < 0) refuse_logits();
  if (request.stop_ids.contains(id)) {
    if (request.scores_prompt && request.alternatives)
      sequence.handle->add(scored_token(id, own, *request.alternatives, Token::Part::stop));
    sequence.handle->stop_id = id;
    sequence.finish = Finish::stop;
    return id;
  }
  if (request.constraint) request.constraint->advance(id);
  sequence.handle->add(request.alternatives
                           ? scored_token(id, own, *request.alternatives, Token::Part::reply)
                           : Token{{id}});
  sequence.ids.push_back(id);
  if (sequence.replied() == request.max_new_tokens || std::ssize(sequence.ids) > context_)
    sequence.finish = Finish::length;
  return id;
}

// Tokens that a recurrent state must read again count against the limit, so that a pass without
// draft tokens follows.
int64_t Scheduler::draft_length_for(const Sequence& sequence) const {
  if (!sequence.is_decoding) return 0;
  const int64_t length = std::ssize(sequence.ids);
  const int64_t again = length - sequence.computed - 1;
  const int64_t longest = sequence.is_long ? context_ : std::min(context_, longest_short_row_);
  return std::max<int64_t>(
      0, std::min({options_.draft_tokens - again, kTokensWorthDrafting / std::ssize(running_) - 1,
                   longest - length, sequence.request.max_new_tokens - sequence.replied() - 1}));
}

}  // namespace proa
