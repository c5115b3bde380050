#include "models/head_runner.h"

#include <algorithm>
#include <cmath>

#include "core/threads.h"

namespace proa {
namespace {

// Attention with a bias holds a score for every two tokens of a batch.
constexpr int64_t kMostTokensWithBias = 512;

}  // namespace

int64_t longest_input(const Model& model) {
  constexpr std::string_view kKey = "max_position_embeddings";
  const int64_t positions = model.network.spec().longest_row;
  return positions > 0
             ? positions
             : model.config.size(kKey, model.config.object("text_config").size(kKey, 4096));
}

HeadRunner::Shaped::Shaped(const BatchShape& shape, HeadRunner& owner)
    : batch(owner.model_.network, shape, owner.media_buffers_),
      run(
          [this, &network = owner.model_.network] {
            const Tokens tokens = batch.tokens(false);
            const Tensor all = network.outputs(network(tokens), tokens);
            if (!outputs) outputs = Variable(all.type());
            return Updates{{outputs, all}};
          },
          owner.options_) {}

HeadRunner::Outputs HeadRunner::operator()(std::span<const Example> examples, int64_t batch_size,
                                           const std::function<std::vector<float>(size_t)>& media) {
  const ModelSpec& spec = model_.network.spec();
  const int64_t most_tokens = spec.attention_bias ? kMostTokensWithBias : INT64_MAX;
  Outputs outputs;
  for (size_t first = 0; first < examples.size(); first = outputs.size()) {
    int64_t rows = 0;
    int64_t tokens = 0;
    for (const Example& next : examples.subspan(first)) {
      if (rows == batch_size || (rows > 0 && tokens + std::ssize(next.ids) > most_tokens)) break;
      tokens += std::ssize(next.ids);
      ++rows;
    }
    const BatchShape shape = BatchShape::of(spec, padded_length(tokens), rows);
    programs_.trim();
    auto& [batch, results, run] = programs_.find(
        [&](const Shaped& each) { return each.batch.shape() == shape; }, shape, *this);
    batch.clear();
    std::vector<std::span<float>> places;
    for (int64_t row = 0; row < rows; ++row) {
      batch.add(examples[first + row], row, 0);
      if (spec.encoder) places.push_back(batch.media_of(row));
    }
    parallel_for(std::ssize(places),
                 [&](int64_t row) { std::ranges::copy(media(first + row), places[row].begin()); });
    run();

    auto next = results.data<const float>().begin();
    for (const Example& example : examples.subspan(first, rows)) {
      const int64_t count =
          spec.head.task == Task::token_classification ? std::ssize(example.ids) : 1;
      const auto begin = std::exchange(next, next + count * results.extent(1));
      if (!std::all_of(begin, next, [](float value) { return std::isfinite(value); }))
        throw Error("{}: the model's output is not finite; check its weights", model_.source.name);
      outputs.emplace_back(begin, next);
    }
  }
  return outputs;
}

}  // namespace proa
