#include "train/scoring.h"

#include <algorithm>
#include <numeric>

#include "core/log.h"

namespace proa {
namespace {

constexpr int64_t kRowsAtOnce = 1024;

}  // namespace

std::optional<Score> score_all(Engine& engine, const Dataset& data,
                               const std::function<bool()>& should_stop) {
  // A preference loss may couple all its pairs. A mean over tokens can be taken in turns.
  const int64_t turn = engine.objective().takes_pairs() ? data.size() : kRowsAtOnce;
  std::optional<Score> total = Score();
  for (int64_t first = 0; total && first < data.size(); first += turn) {
    std::vector<int64_t> rows(std::min(turn, data.size() - first));
    std::iota(rows.begin(), rows.end(), first);
    const std::vector<Example> examples = data.examples_of(rows);
    std::optional<Score> score = engine.run(pointers_to(examples), 0, [&](double done) {
      show_status(
          fmt::format("evaluating: {:.0f}%", 100 * (first + done * rows.size()) / data.size()));
      return should_stop && should_stop();
    });
    if (score) {
      score->tokens += total->tokens;
      score->trained_tokens += total->trained_tokens;
      score->loss += (total->loss - score->loss) * total->trained_tokens / score->trained_tokens;
    }
    total = std::move(score);
  }
  show_status("");
  return total;
}

}  // namespace proa
