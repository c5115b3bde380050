#include "data/sample.h"

#include "core/error.h"

namespace proa {

std::vector<Example> sample_of(const Dataset& data, int64_t tokens) {
  std::vector<Example> rows;
  if (data.size() == 0) throw InputError("the data has no rows to measure the model on");
  const double step = std::max(1.0 * data.tokens() / tokens, 1.0);
  for (int64_t taken = 0; taken * step < data.size(); ++taken) {
    const auto index = static_cast<int64_t>(taken * step);
    for (const Example& example : data.examples_of({&index, 1})) {
      if (tokens < 2) return rows;
      if (example.target == Target::next_token) {
        if (example.row_targets == std::vector{0.0F}) continue;
        const Example whole = example.is_pair() ? rows_of(example)[0] : example;
        append(rows.emplace_back(), whole, 0, std::min(tokens, std::ssize(whole.ids)));
      } else {
        rows.push_back(example);
      }
      tokens -= std::ssize(rows.back().ids);
    }
  }
  return rows;
}

std::span<const Example* const> with_labels(std::span<const Example* const> rows, int64_t labels) {
  size_t count = 0;
  while (count < rows.size() && labels > 0) labels -= trained_tokens(*rows[count++]);
  return rows.first(count);
}

}  // namespace proa
