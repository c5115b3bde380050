#include "data/truncation.h"

#include <algorithm>
#include <utility>

namespace proa {
namespace {

// The tokens of a prompt and of its reply that are kept. One that needs under half the room is
// whole; otherwise each gets its proportion, as in LLaMA-Factory.
std::pair<int64_t, int64_t> share_room(int64_t prompt, int64_t reply, int64_t room) {
  int64_t kept = reply;
  if (2 * reply >= room)
    kept = std::min(reply, 2 * prompt < room ? room - prompt : room * reply / (prompt + reply));
  return {std::min(prompt, room - kept), kept};
}

// Turns are taken in order until the room is used. Where history is only context, it is the start
// of the prompt that goes.
Example cut_turns(const Example& row, const RowOptions& options) {
  const auto is_ignored = [](int32_t label) { return label == kIgnoreLabel; };
  const auto first = row.labels.begin();
  const auto last = row.labels.end();
  Example kept;
  for (auto prompt = first; prompt != last && std::ssize(kept.ids) < options.max_seq_len;) {
    const auto reply = std::find_if_not(prompt, last, is_ignored);
    const auto end = std::find_if(reply, last, is_ignored);
    const auto [asked, answered] =
        share_room(reply - prompt, end - reply, options.max_seq_len - std::ssize(kept.ids));
    const int64_t start =
        options.mask_history && reply != last ? reply - first - asked : prompt - first;
    append(kept, row, start, start + asked);
    append(kept, row, reply - first, reply - first + answered);
    prompt = end;
  }
  return kept;
}

void cut_pair(std::span<Example> rows, const RowOptions& options) {
  int64_t prompt = INT64_MAX;
  int64_t longest = 0;
  for (const Example& row : rows) {
    prompt = std::min(prompt, prompt_length(row));
    longest = std::max(longest, std::ssize(row.ids));
  }
  const auto [asked, answered] =
      share_room(std::min(prompt, options.max_prompt_len), longest - prompt, options.max_seq_len);
  for (Example& row : rows) {
    const Example whole = std::exchange(row, {});
    append(row, whole, 0, asked);
    append(row, whole, prompt, std::min(prompt + answered, std::ssize(whole.ids)));
  }
}

size_t count_images(std::span<const Example> rows) {
  size_t count = 0;
  for (const Example& row : rows) count += row.images.size();
  return count;
}

}  // namespace

Fit truncate(std::span<Example> rows, const RowOptions& options) {
  int64_t excess = 0;
  int64_t prompt_excess = 0;
  for (const Example& row : rows) {
    excess = std::max(excess, std::ssize(row.ids) - options.max_seq_len);
    if (limits_prompts(options.kind))
      prompt_excess = std::max(prompt_excess, prompt_length(row) - options.max_prompt_len);
  }
  if (excess == 0 && prompt_excess == 0) return Fit::whole;
  const Truncation kind = options.truncation;
  if (kind == Truncation::drop || (kind == Truncation::right && prompt_excess > 0))
    return Fit::too_long;
  const size_t images = count_images(rows);
  if (kind == Truncation::both && limits_prompts(options.kind)) {
    cut_pair(rows, options);
  } else if (kind == Truncation::both) {
    for (Example& row : rows) row = cut_turns(row, options);
  } else {
    const int64_t lost = kind == Truncation::left ? std::max(excess, prompt_excess) : 0;
    for (Example& row : rows) {
      const Example whole = std::exchange(row, {});
      const int64_t size = std::ssize(whole.ids);
      append(row, whole, std::min(lost, size), std::min(lost + options.max_seq_len, size));
    }
  }
  // A reply about an image that is not there would teach the model to make things up.
  return count_images(rows) == images ? Fit::cut : Fit::too_long;
}

}  // namespace proa
