#include "data/example.h"

#include <algorithm>

namespace proa {
namespace {

bool is_label(int32_t label) {
  return label != kIgnoreLabel;
}

}  // namespace

std::vector<const Example*> pointers_to(std::span<const Example> examples) {
  std::vector<const Example*> pointers;
  for (const Example& example : examples) pointers.push_back(&example);
  return pointers;
}

int64_t trained_tokens(const Example& example) {
  if (example.target == Target::whole_row) return 1;
  if (example.target == Target::each_token) return std::ranges::count_if(example.labels, is_label);
  if (example.labels.empty()) return 0;
  return std::count_if(example.labels.begin() + 1, example.labels.end(), is_label);
}

int64_t prompt_length(const Example& example) {
  const std::vector<int32_t>& labels = example.labels;
  return labels.empty() ? 0
                        : std::find_if(labels.begin() + 1, labels.end(), is_label) - labels.begin();
}

std::array<int32_t, 2> input_lengths(const Example& example) {
  const auto before_last_label = [&](int32_t begin, int32_t end) {
    while (end - 1 > begin && example.labels[end - 1] == kIgnoreLabel) --end;
    return end - 1 - begin;
  };
  const auto size = static_cast<int32_t>(example.ids.size());
  if (example.target != Target::next_token)
    return example.is_pair() ? std::array{example.fork, size - example.fork} : std::array{size, 0};
  if (!example.is_pair()) return {before_last_label(0, size), 0};
  return {before_last_label(0, example.fork), before_last_label(example.fork, size)};
}

int64_t input_length(const Example& example) {
  const auto [first, second] = input_lengths(example);
  return first + second;
}

int64_t image_tokens(const Example& example) {
  int64_t count = 0;
  for (const ExampleImage& image : example.images) count += image.cells();
  return count;
}

void append(Example& to, const Example& from, int64_t begin, int64_t end) {
  for (const ExampleImage& image : from.images) {
    if (image.start >= begin && image.end() <= end)
      to.images.emplace_back(image).start += static_cast<int32_t>(std::ssize(to.ids) - begin);
  }
  to.ids.insert(to.ids.end(), from.ids.begin() + begin, from.ids.begin() + end);
  to.labels.insert(to.labels.end(), from.labels.begin() + begin, from.labels.begin() + end);
}

Example pair_of(const Example& chosen, const Example& rejected, bool share_prompt) {
  const int64_t common = std::ranges::mismatch(chosen.ids, rejected.ids).in1 - chosen.ids.begin();
  int64_t shared = std::min({common, prompt_length(chosen) - 1, prompt_length(rejected) - 1});
  // An image is shared whole, and only if both rows have it.
  for (const auto& [row, other] : {std::pair(&chosen, &rejected), std::pair(&rejected, &chosen)}) {
    for (const ExampleImage& image : row->images) {
      if (image.end() > shared || std::ranges::count(other->images, image) == 0)
        shared = std::min<int64_t>(shared, image.start);
    }
  }
  Example pair = chosen;
  pair.fork = static_cast<int32_t>(chosen.ids.size());
  pair.shared = share_prompt ? static_cast<int32_t>(shared) : 0;
  append(pair, rejected, pair.shared, std::ssize(rejected.ids));
  pair.labels[pair.fork] = kIgnoreLabel;
  return pair;
}

std::array<Example, 2> rows_of(const Example& pair) {
  std::array<Example, 2> rows;
  append(rows[0], pair, 0, pair.fork);
  append(rows[1], pair, 0, pair.shared);
  append(rows[1], pair, pair.fork, std::ssize(pair.ids));
  return rows;
}

}  // namespace proa
