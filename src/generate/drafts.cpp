#include "generate/drafts.h"

#include <algorithm>

namespace proa {
namespace {

constexpr int64_t kShortestMatch = 2;
constexpr int64_t kLongestMatch = 16;

// Returns the likeliest of the first `known` tokens.
int32_t best_token(const Logits& logits, int64_t slot, int64_t known) {
  if (logits.values.empty()) return std::max(logits.tokens[slot], 0);
  const std::span own = logits.of(slot).first(std::min(known, logits.vocabulary));
  return static_cast<int32_t>(std::ranges::max_element(own) - own.begin());
}

}  // namespace

std::vector<int32_t> draft_from_history(std::span<const int32_t> ids, int64_t most) {
  const int64_t size = std::ssize(ids);
  int64_t best = 0;
  int64_t next = 0;
  for (int64_t end = size - 1; end > 0 && best < kLongestMatch; --end) {
    int64_t length = 0;
    while (length < std::min(end, kLongestMatch) && ids[end - 1 - length] == ids[size - 1 - length])
      ++length;
    if (length <= best) continue;
    best = length;
    next = end;
  }
  if (best < kShortestMatch) return {};
  const std::span found = ids.subspan(next, std::min({most, best - 1, size - next}));
  return {found.begin(), found.end()};
}

void draft_with_network(Runner& runner, std::span<Draft> drafts) {
  if (drafts.empty()) return;
  const Network* draft_model = runner.options().draft;
  const int32_t variant = drafts[0].table->variant;
  const ModelSpec& model = runner.options().variants[variant]->spec();
  const ModelSpec& spec = draft_model != nullptr ? draft_model->spec() : model;
  const auto fits = [&](const BatchSlot& slot) {
    return spec.longest_row == 0 || slot.start + std::ssize(slot.ids) <= spec.longest_row;
  };
  Pass pass{{}, draft_model != nullptr ? Pass::Runs::draft : Pass::Runs::mtp_head};
  pass.is_long = drafts[0].table->is_long;
  pass.needs_logits = spec.vocabulary > model.vocabulary;
  std::vector<Draft*> owners;
  for (Draft& draft : drafts) {
    // An MTP head joins each state with the token after it.
    const auto first = draft.table->ids.begin() + draft.start;
    BatchSlot slot{.ids = {first + (draft_model != nullptr ? 0 : 1), first + draft.count + 1},
                   .pages = draft.table->pages,
                   .start = static_cast<int32_t>(draft.start),
                   .first_state = static_cast<int32_t>(draft.first_state),
                   .window_pages = draft.table->window_pages,
                   .variant = draft.table->variant};
    std::ranges::replace_if(slot.ids, [&](int32_t id) { return id >= spec.vocabulary; }, 0);
    if (!fits(slot)) continue;
    pass.batch_slots.push_back(std::move(slot));
    owners.push_back(&draft);
  }
  while (!owners.empty()) {
    const Logits logits = runner.run(pass);
    size_t going_on = 0;
    for (size_t i = 0; i < owners.size(); ++i) {
      Draft& draft = *owners[i];
      if (draft.wanted == 0) continue;
      draft.ids.push_back(best_token(logits, static_cast<int64_t>(i), model.vocabulary));
      BatchSlot slot = std::move(pass.batch_slots[i]);
      const auto count = static_cast<int32_t>(slot.ids.size());
      slot.ids = {draft.ids.back()};
      slot.start += count;
      slot.first_state = static_cast<int32_t>(i * logits.slot_length) + count - 1;
      if (std::ssize(draft.ids) == draft.wanted || !fits(slot)) continue;
      pass.batch_slots[going_on] = std::move(slot);
      owners[going_on++] = &draft;
    }
    pass.batch_slots.resize(going_on);
    owners.resize(going_on);
  }
}

}  // namespace proa
