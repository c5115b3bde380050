#include "train/scoring.h"

#include <numeric>

#include "core/clock.h"
#include "core/log.h"
#include "models/sharding.h"
#include "train/compile_options.h"
#include "train/job.h"

namespace proa {
namespace {

constexpr int64_t kRowsAtOnce = 1024;

// Calls `visit` with each chunk's first row and examples, for as long as it returns true.
void for_each_chunk(Objective& objective, const ObjectiveKind& kind, const Dataset& data,
                    const std::function<bool(int64_t first, int64_t rows, Rows examples)>& visit) {
  const int64_t chunk = kind.scores_in_chunks ? kRowsAtOnce : data.size();
  for (int64_t first = 0; first < data.size(); first += chunk) {
    std::vector<int64_t> rows(std::min(chunk, data.size() - first));
    std::iota(rows.begin(), rows.end(), first);
    const std::vector<Example> examples = objective.examples_for(0, data.examples_of(rows));
    if (!visit(first, std::ssize(rows), pointers_to(examples))) break;
  }
  show_status("");
}

}  // namespace

std::optional<Score> score_all(BatchRunner& runner, const ObjectiveKind& kind, const Dataset& data,
                               const std::function<bool()>& should_stop,
                               const std::function<void(const Score&)>& visit) {
  std::optional<Score> total = Score();
  for_each_chunk(runner.objective(), kind, data, [&](int64_t first, int64_t rows, Rows examples) {
    std::optional<Score> score = runner.run(examples, 0, [&](double done) {
      show_status(fmt::format("evaluating: {:.0f}%", 100 * (first + done * rows) / data.size()));
      return should_stop && should_stop();
    });
    if (score) {
      if (visit) visit(*score);
      score->row_report = nullptr;
      score->tokens += total->tokens;
      score->trained_tokens += total->trained_tokens;
      const double earlier =
          1.0 * total->trained_tokens / std::max<int64_t>(score->trained_tokens, 1);
      score->loss += (total->loss - score->loss) * earlier;
    }
    total = std::move(score);
    return total.has_value();
  });
  return total;
}

void precompute_companion(BatchRunner& companion, const ObjectiveKind& kind, const Dataset& data) {
  show_status("scoring the reference");
  for_each_chunk(companion.objective(), kind, data, [&](int64_t, int64_t, Rows examples) {
    companion.run_companion(examples);
    return true;
  });
}

std::vector<double> precompute_companion(BatchRunner& companion, Sampler& sampler, int64_t first,
                                         int64_t last) {
  std::vector<double> seconds(last);
  if (first <= last) inform("scoring the reference for {} steps", last + 1 - first);
  for (int64_t step = first; step <= last; ++step) {
    show_status(fmt::format("scoring the reference: step {}/{}", step, last));
    const Stopwatch watch;
    const std::vector<Example> examples = sampler.examples_of(step);
    companion.run_companion(pointers_to(examples));
    seconds[step - 1] = watch.seconds();
  }
  show_status("");
  return seconds;
}

void with_companion(const ModelSource& source, const Recipe& recipe, Objective& objective,
                    int64_t micro_batch_tokens, const AttentionPattern& pattern,
                    ProcessGroup& group, const std::function<void(BatchRunner&)>& use) {
  inform("the reference is {}{}", source.name,
         source.adapter.empty() ? ", without an adapter" : "");
  Model model(source, weights_of(recipe));
  CompileOptions options = compile_options(recipe, model);
  options.working_copies.clear();  // They would serve only this one pass over the data.
  parallelize(model, nullptr, group);
  model.initialize(recipe.seed);
  BatchRunner runner(model.network, objective, std::nullopt, options, micro_batch_tokens, pattern,
                     group);
  use(runner);
}

}  // namespace proa
