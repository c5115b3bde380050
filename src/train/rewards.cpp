#include "train/rewards.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "train/reward_model.h"

namespace proa {
namespace {

Scorer reward_named(const std::string& name, const Recipe& recipe, const RunContext& context) {
  const auto given = std::ranges::find(context.rewards, name, &Scorer::name);
  if (given != context.rewards.end()) return *given;
  if (std::error_code absent;
      !is_scorer(name) && (fs::is_directory(name, absent) || name.find('/') != name.npos))
    return reward_model(name, *context.options);
  return make_scorer(name, scorer_settings(recipe, context.generator->chat()));
}

}  // namespace

Rewards::Rewards(const Recipe& recipe, const RunContext& context)
    : group_(*context.group), weights_(recipe.reward_weights) {
  for (const std::string& name : recipe.reward_funcs)
    scorers_.push_back(reward_named(name, recipe, context));
  weights_.resize(scorers_.size(), 1);
  if (std::ranges::none_of(scorers_, [](const Scorer& each) { return bool(each.check); })) return;
  for (const Dataset* data : context.data) {
    for (int64_t row = 0; row < data->size(); ++row) {
      const Example prompt = data->examples_of({&row, 1}).at(0);
      const Json facts = Json::parse(prompt.facts);
      for (const Scorer& scorer : scorers_) check_row(scorer, facts, prompt.place);
    }
  }
}

Rewards::Columns Rewards::on_all_ranks(std::span<const Reply> replies, int64_t together) const {
  const auto first_of = [&](int rank) {
    return std::ssize(replies) / together * rank / group_.size() * together;
  };
  const std::span own =
      replies.first(first_of(group_.mesh.rank + 1)).subspan(first_of(group_.mesh.rank));
  Json message = Json::array();
  std::exception_ptr failure;
  try {
    for (const Scorer& scorer : scorers_) {
      Json& column = message.emplace_back(Json::array());
      if (own.empty()) continue;
      for (const std::optional<double>& score : run_scorer(scorer, own))
        column.push_back(score ? Json(*score) : Json());
    }
  } catch (const std::exception& error) {
    failure = std::current_exception();
    message = error.what();
  }

  Columns columns(scorers_.size());
  for (const std::string& text : group_.share(to_json_line(message))) {
    const Json part = Json::parse(text);
    if (part.is_string()) {
      try {
        std::rethrow_exception(
            failure ? failure : std::make_exception_ptr(Error("{}", part.get<std::string>())));
      } catch (const std::exception& error) {
        std::throw_with_nested(StepError("{}", error.what()));
      }
    }
    for (size_t i = 0; i < columns.size(); ++i) {
      for (const Json& score : part[i])
        columns[i].push_back(score.is_null() ? std::nullopt : std::optional(score.get<double>()));
    }
  }
  return columns;
}

Rewards::Earned Rewards::of(std::span<const Reply> replies, int64_t together) const {
  const Columns columns = on_all_ranks(replies, together);
  Earned earned{std::vector<std::optional<double>>(replies.size())};
  for (size_t i = 0; i < columns.size(); ++i) {
    for (size_t reply = 0; reply < replies.size(); ++reply) {
      if (const std::optional<double>& score = columns[i][reply])
        earned.totals[reply] = earned.totals[reply].value_or(0) + weights_[i] * *score;
    }
    if (std::ranges::any_of(columns[i], &std::optional<double>::has_value))
      earned.means.emplace_back(fmt::format("rewards/{}/mean", scorers_[i].name),
                                spread_of(columns[i]).mean);
  }
  for (size_t reply = 0; reply < replies.size(); ++reply) {
    if (!std::isfinite(earned.totals[reply].value_or(0)))
      throw StepError("{}: the weighted sum of the rewards is not finite", replies[reply].place);
  }
  return earned;
}

// Welford's method, which gives equal values exactly their own mean, and so no advantage.
Spread spread_of(std::span<const std::optional<double>> values) {
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (const std::optional<double>& value : values) {
    if (!value) continue;
    const double gap = *value - mean;
    mean += gap / ++count;
    squares += gap * (*value - mean);
  }
  return {mean, count > 1 ? std::sqrt(squares / (count - 1)) : 0};
}

}  // namespace proa
