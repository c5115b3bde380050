#include "train/workload.h"

#include <algorithm>
#include <numeric>

#include "train/batch.h"

namespace proa {
namespace {

constexpr int64_t kSampledSteps = 32;

int64_t bytes_of(const Example& example) {
  return 8 * std::ssize(example.ids) + 160;
}

}  // namespace

Workload workload_of(Schedule& schedule) {
  const std::vector<Example>& examples = schedule.data().examples;
  Workload workload;
  double tokens = 0;
  double squares = 0;
  for (const Example& example : examples) {
    const int64_t length = input_length(example);
    workload.longest_row = std::max(workload.longest_row, length);
    workload.data_bytes += bytes_of(example);
    tokens += length;
    squares += 1.0 * length * length;
  }
  std::vector<int64_t> sorted;
  for (const Row& row : schedule.data().rows) {
    int64_t& length = sorted.emplace_back();
    for (int64_t i = row.begin; i < row.end; ++i) length += input_length(examples[i]);
  }
  workload.data_bytes += std::ssize(sorted) * static_cast<int64_t>(sizeof(Row) + sizeof(int64_t));
  std::ranges::sort(sorted, std::greater());
  sorted.resize(std::min(std::ssize(sorted), schedule.batch_size()));
  workload.largest_batch =
      std::max(workload.longest_row, std::accumulate(sorted.begin(), sorted.end(), int64_t{0}));
  workload.typical_row = static_cast<int64_t>(squares / tokens);
  // The sample does not depend on the run's length, so a longer run repeats a shorter one's steps.
  for (int64_t step = 1; step <= kSampledSteps; ++step) {
    std::vector<int64_t>& lengths = workload.steps.emplace_back();
    for (const Example& example : schedule.examples_of(step))
      lengths.push_back(input_length(example));
  }
  return workload;
}

Workload workload_of(const Recipe& recipe, const DecoderSpec& spec) {
  const int64_t length =
      spec.longest_row > 0 ? std::min(spec.longest_row, recipe.max_seq_len) : recipe.max_seq_len;
  const int64_t rows = std::min(global_batch_size(recipe), kLargestPart);
  return {{std::vector(rows, length)}, rows * length, length, length};
}

void Workload::add_evaluation(const Dataset& data) {
  for (const Example& example : data.examples) {
    longest_eval_row = std::max(longest_eval_row, input_length(example));
    data_bytes += bytes_of(example);
  }
}

}  // namespace proa
