#include "train/rollout.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "core/terminal.h"

namespace proa {
namespace {

constexpr double kDeviationFloor = 1e-4;  // TRL's.

using Totals = std::span<const std::optional<double>>;

// A completion that no reward applies to has no advantage.
std::vector<double> advantages_of(Totals totals, int64_t count, RewardScaling scaling) {
  const double of_batch = spread_of(totals).deviation;
  std::vector<double> advantages;
  for (; !totals.empty(); totals = totals.subspan(count)) {
    const auto [mean, of_group] = spread_of(totals.first(count));
    const double deviation = scaling == RewardScaling::group ? of_group : of_batch;
    const double scale = scaling == RewardScaling::none ? 1 : deviation + kDeviationFloor;
    for (const std::optional<double>& total : totals.first(count))
      advantages.push_back((total.value_or(mean) - mean) / scale);
  }
  return advantages;
}

Metrics metrics_of(std::span<const Reply> replies, const Rewards::Earned& earned, int64_t count) {
  const auto size = static_cast<double>(replies.size());
  double tokens = 0;
  double flat = 0;
  for (const Reply& reply : replies) tokens += static_cast<double>(reply.ids.size());
  for (Totals rest = earned.totals; !rest.empty(); rest = rest.subspan(count))
    flat += spread_of(rest.first(count)).deviation == 0 ? count : 0;
  const auto [mean, deviation] = spread_of(earned.totals);
  Metrics metrics{{"reward", mean}, {"reward_std", deviation}};
  if (count > 1) metrics.emplace_back("frac_reward_zero_std", flat / size);
  metrics.insert(metrics.end(), earned.means.begin(), earned.means.end());
  metrics.emplace_back("completions/mean_length", tokens / size);
  metrics.emplace_back("completions/clipped_ratio",
                       std::ranges::count(replies, false, &Reply::is_finished) / size);
  return metrics;
}

// All the completions, or else the first group's best and worst.
Json samples_of(std::span<const Reply> replies, Totals totals, std::span<const double> advantages,
                int64_t count, bool logs_all) {
  const auto [worst, best] = std::ranges::minmax_element(advantages.first(count));
  Json samples = Json::array();
  for (int64_t i = 0; i < std::ssize(replies); ++i) {
    if (!logs_all && i != worst - advantages.begin() && i != best - advantages.begin()) continue;
    Json& sample = samples.emplace_back(Json{{"place", replies[i].place},
                                             {"completion", replies[i].text},
                                             {"reward", totals[i] ? Json(*totals[i]) : Json()},
                                             {"advantage", advantages[i]}});
    if (logs_all) sample["completion_ids"] = replies[i].ids;
  }
  return samples;
}

}  // namespace

Rollout roll_out(const Recipe& recipe, Generator& generator, const Rewards& rewards,
                 std::span<const Example> prompts, int64_t count, uint64_t key) {
  std::vector<Reply> replies = generator.answer(prompts, count, sampling_of(recipe), key).value();
  const Rewards::Earned earned = rewards.of(replies, count);
  const std::vector<double> advantages = advantages_of(earned.totals, count, recipe.scale_rewards);
  Rollout rollout{.count = std::ssize(replies)};
  Score& report = rollout.report;
  report.metrics = metrics_of(replies, earned, count);
  report.samples = std::make_shared<const Json>(
      samples_of(replies, earned.totals, advantages, count, recipe.log_completions));
  report.table = printable(fmt::format("  reward {:.4f}  sample {:.160}", report.metrics[0].second,
                                       to_json_line(replies[0].text)));
  for (int64_t i = 0; i < rollout.count; ++i) {
    const bool counts = replies[i].is_finished || !recipe.mask_truncated_completions;
    if (counts) rollout.tokens += std::ssize(replies[i].ids);
    if (counts && (advantages[i] != 0 || recipe.beta > 0)) {
      rollout.completions.push_back({i / count, std::move(replies[i].ids), advantages[i]});
    } else {
      report.tokens += last_reply_start(prompts[i / count]) + std::ssize(replies[i].ids);
    }
  }
  return rollout;
}

Json to_record(const Rollout& rollout) {
  Json completions = Json::array();
  for (const auto& [prompt, ids, advantage] : rollout.completions)
    completions.push_back({{"prompt", prompt}, {"ids", ids}, {"advantage", advantage}});
  return {{"completions", completions},
          {"count", rollout.count},
          {"tokens", rollout.tokens},
          {"tokens_left_out", rollout.report.tokens},
          {"metrics", rollout.report.metrics}};
}

Rollout rollout_in(const Json& record) {
  Rollout rollout{.count = record.at("count"), .tokens = record.at("tokens")};
  rollout.report.tokens = record.at("tokens_left_out");
  rollout.report.metrics = record.at("metrics").get<Metrics>();
  for (const Json& each : record.at("completions"))
    rollout.completions.push_back(
        {each.at("prompt"), each.at("ids").get<std::vector<int32_t>>(), each.at("advantage")});
  return rollout;
}

}  // namespace proa
