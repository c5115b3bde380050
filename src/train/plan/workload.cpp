#include "train/plan/workload.h"

#include <algorithm>
#include <numeric>

namespace proa {
namespace {

constexpr int64_t kSampledSteps = 32;
constexpr int64_t kBytesPerToken = 8;  // Of a step's examples.

}  // namespace

Workload workload_of(const Recipe& recipe, Sampler& sampler, const ModelSpec& spec) {
  const int64_t reply = learns_from_samples(recipe) ? recipe.max_completion_length - 1 : 0;
  const int64_t added = media_tokens(spec) + reply;
  const int64_t copies = sampler.examples_per_row();
  const Dataset& data = sampler.data();
  const Dataset::Survey& survey = data.survey();
  std::vector<int64_t> longest(std::min(data.size(), sampler.batch_size()));
  std::ranges::partial_sort_copy(survey.row_inputs, longest, std::greater());
  Workload workload{
      .largest_batch =
          copies * (std::max(survey.longest_input, std::reduce(longest.begin(), longest.end())) +
                    added * std::ssize(longest)),
      .longest_row = survey.longest_input + added,
      .typical_row = survey.typical_input + reply,
      .image_share = survey.most_image_share};
  workload.data_bytes = data.index_bytes() + data.size() * static_cast<int64_t>(sizeof(int64_t)) +
                        workload.largest_batch * kBytesPerToken;
  if (copies > 1) workload.shared.resize(kSampledSteps);
  // The sample does not depend on the run's length, so a longer run repeats a shorter one's steps.
  for (int64_t step = 1; step <= kSampledSteps; ++step) {
    std::vector<int64_t>& lengths = workload.steps.emplace_back();
    for (const Example& example : sampler.examples_of(step)) {
      lengths.insert(lengths.end(), copies, input_length(example) + added);
      if (copies > 1) {
        std::vector<int32_t>& shared = workload.shared[step - 1];
        shared.push_back(0);
        shared.insert(shared.end(), copies - 1,
                      example.images.empty() ? prompt_length(example) - 1 : 0);
      }
      std::vector<int64_t>& labels = workload.first_labels;
      if (step == 1) labels.insert(labels.end(), copies, trained_tokens(example) + reply);
    }
  }
  if (learns_from_samples(recipe)) workload.add_prompts(data, sampler.most_examples());
  return workload;
}

Workload workload_of(const Recipe& recipe, const ModelSpec& spec) {
  const int64_t text =
      spec.longest_row > 0 ? std::min(spec.longest_row, recipe.max_seq_len) : recipe.max_seq_len;
  const int64_t length = (spec.takes_tokens() ? text : 1) + media_tokens(spec);
  const int64_t own_rows = recipe.per_device_train_batch_size * recipe.gradient_accumulation_steps;
  const int64_t rows = std::min(own_rows, kLargestMicroBatch) * data_ranks(recipe);
  Workload workload{{std::vector(rows, length)}, rows * length, length, length};
  if (learns_from_samples(recipe)) workload.generation = {length, rows};
  return workload;
}

void Workload::add_prompts(const Dataset& prompts, int64_t count) {
  if (prompts.size() == 0) return;
  generation.longest_prompt = std::max(generation.longest_prompt, prompts.survey().longest_input);
  generation.most_replies = std::max(generation.most_replies, count);
}

void Workload::add_evaluation(const Recipe& recipe, const Dataset& data, const ModelSpec& spec) {
  if (data.size() == 0) return;
  const int64_t reply = learns_from_samples(recipe) ? recipe.max_completion_length - 1 : 0;
  longest_eval_row =
      std::max(longest_eval_row, data.survey().longest_input + media_tokens(spec) + reply);
  if (learns_from_samples(recipe)) add_prompts(data, data.size());
  image_share = std::max(image_share, data.survey().most_image_share);
  data_bytes += data.index_bytes();
}

}  // namespace proa
