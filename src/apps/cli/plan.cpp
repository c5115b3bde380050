// `proa plan`: predicts a run's memory and work, and compares parallel layouts.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "core/log.h"
#include "core/quiet.h"
#include "core/strings.h"
#include "models/layouts.h"
#include "train/plan/ranking.h"
#include "train/train.h"

namespace proa {
namespace {

constexpr size_t kListedLayouts = 8;

struct Report {
  Recipe layout;
  int64_t parameters = 0;
  int64_t trainable = 0;
  std::vector<Plan> plans;  // By place in the pipeline.
  std::vector<LayoutEstimate> ranked;
  Work work;  // Of a step, on the first rank.

  const Plan& largest() const {
    return *std::ranges::max_element(plans, {},
                                     [](const Plan& plan) { return plan.memory.total(); });
  }

  // On all the ranks that share a token.
  double flops_per_token() const {
    double total = 0;
    for (const Plan& plan : plans) total += plan.flops_per_token;
    return total * layout.tensor_model_parallel_size * layout.context_parallel_size;
  }

  // Of each kind, the most that any rank sends.
  Traffic traffic() const {
    Traffic most;
    for (const Plan& plan : plans) {
      for (const auto& [name, sent] : plan.traffic) {
        if (sent.bytes >= most[name].bytes) most[name] = sent;
      }
    }
    return most;
  }

  double bubble() const {
    return ProcessGroup(layout_of(layout), 0, nullptr)
        .pipeline(1)
        .idle_share(plans[0].micro_batches);
  }
};

int64_t count(const Parameters& parameters, bool (*counts)(const Parameter&)) {
  int64_t total = 0;
  for (const Parameter& each : parameters) total += counts(each) ? element_count(each.shape) : 0;
  return total;
}

std::vector<std::pair<std::string, int64_t>> kinds_of(const MemoryUse& memory) {
  return {{"weights", memory.weights},       {"gradients", memory.gradients},
          {"optimizer", memory.optimizer},   {"activations", memory.activations},
          {"generation", memory.generation}, {"other", memory.other}};
}

Json json_of(const MemoryUse& memory) {
  Json by_kind;
  for (const auto& [kind, bytes] : kinds_of(memory)) by_kind[kind] = bytes;
  return by_kind;
}

void add_ranks(Json& line, const Report& report) {
  line["layout"] = describe_layout(layout_of(report.layout));
  line["global_batch_size"] = global_batch_size(report.layout);
  line["bubble"] = report.bubble();
  for (const Plan& plan : report.plans) line["stages"].push_back(json_of(plan.memory));
  for (const auto& [name, sent] : report.traffic())
    line["traffic"][name] = {{"calls", sent.calls}, {"bytes", sent.bytes}};
  for (const LayoutEstimate& each : report.ranked) {
    line["layouts"].push_back(
        {{"layout", describe_layout(layout_of(each.layout))},
         {"keys", each.keys()},
         {"global_batch_size", global_batch_size(each.layout)},
         {"fits", each.fits},
         {"peak_memory", each.memory},
         {"sent_bytes", static_cast<int64_t>(each.sent)},
         {"bubble", each.bubble},
         {"relative_speed", each.tokens_per_second / report.ranked[0].tokens_per_second},
         {"micro_batch_tokens", each.strategy.micro_batch_tokens},
         {"recomputed_layers", each.strategy.recompute.blocks}});
  }
}

void print_plan_json(const Report& report) {
  const Plan& plan = report.largest();
  Json line{{"parameters", report.parameters},
            {"trainable_parameters", report.trainable},
            {"flops_per_token", report.flops_per_token()},
            {"launches", report.work.launches},
            {"moved_bytes", report.work.moved_bytes},
            {"peak_memory", plan.memory.total()},
            {"memory", json_of(plan.memory)},
            {"fits", plan.fits()},
            {"micro_batch_tokens", plan.strategy.micro_batch_tokens},
            {"recomputed_layers", plan.strategy.recompute.blocks},
            {"expert_chunks", plan.strategy.expert_chunks}};
  if (report.layout.nproc > 1) add_ranks(line, report);
  print_line(line);
}

void print_ranking(std::span<const LayoutEstimate> ranked) {
  fmt::print("\nthe best of {} layouts, estimated:\n", ranked.size());
  constexpr std::string_view kRow = "{:>2} {:>6} {:>11} {:>11} {:>7} {:>6}  {}\n";
  fmt::print(kRow, "", "speed", "memory", "sent", "bubble", "batch", "layout");
  for (size_t i = 0; i < std::min(ranked.size(), kListedLayouts); ++i) {
    const LayoutEstimate& each = ranked[i];
    const double speed = each.tokens_per_second / ranked[0].tokens_per_second;
    fmt::print(kRow, i + 1, each.fits ? fmt::format("{:.2f}", speed) : "no fit",
               format_bytes(each.memory), format_bytes(static_cast<int64_t>(each.sent)),
               fmt::format("{:.0f}%", 100 * each.bubble), global_batch_size(each.layout),
               describe_layout(layout_of(each.layout)));
    fmt::print("{:4}{}\n", "", each.keys());
  }
}

void print_plan(const Report& report, const ModelSpec& spec, const Device& device) {
  const Plan& plan = report.largest();
  const Recipe& layout = report.layout;
  const bool has_ranks = layout.nproc > 1;
  fmt::print("parameters     {} ({} trainable)\n", report.parameters, report.trainable);
  fmt::print("work           {:.3g} GFLOP a token\n", report.flops_per_token() / 1e9);
  if (has_ranks) {
    fmt::print("layout         {}; {} rows a step\n", describe_layout(layout_of(layout)),
               global_batch_size(layout));
  }
  fmt::print("strategy       {}\n", to_string(plan.strategy, spec));
  fmt::print("peak memory    {} of {}{}\n", format_bytes(plan.memory.total()),
             format_bytes(plan.budget), has_ranks ? ", on a rank" : "");
  for (const auto& [kind, bytes] : kinds_of(plan.memory))
    fmt::print("  {:<12} {}\n", kind, format_bytes(bytes));
  if (!has_ranks) return;
  if (report.plans.size() > 1) {
    fmt::print("pipeline       idle for {:.0f}% of a step of {} micro-batches\n",
               100 * report.bubble(), plan.micro_batches);
    for (size_t place = 0; place < report.plans.size(); ++place)
      fmt::print("  stage {:<6} {}\n", place, format_bytes(report.plans[place].memory.total()));
  }
  fmt::print("traffic        from a rank in a step, on links of {}/s\n",
             format_bytes(static_cast<int64_t>(link_speed(layout, device))));
  for (const auto& [name, sent] : report.traffic())
    fmt::print("  {:<24} {} in {} calls\n", name, format_bytes(sent.bytes), sent.calls);
  print_ranking(report.ranked);
}

}  // namespace

void run_plan(const RecipeOptions& options) {
  std::vector<std::string> given_keys;
  Recipe recipe = take_recipe(options.arguments, &given_keys);
  recipe = with_model_defaults(recipe, given_keys);
  if (recipe.parallel_auto) recipe = with_layout(recipe, {recipe.nproc});
  Job job(recipe, parts_to_plan_with(recipe));
  check_layout(layout_of(recipe), job.source.spec());
  Device& device = device_to_plan_for(recipe);
  Workload workload = expected_workload(job);
  Report report{recipe};
  {
    const DryRun first(job, recipe, 0, device);
    report.parameters = count(first.model->network.parameters,
                              [](const Parameter& each) { return !each.is_buffer; });
    report.trainable = count(tunable_parameters(*first.model),
                             [](const Parameter& each) { return each.trainable; });
  }
  if (recipe.nproc > 1) report.ranked = rank_layouts(job, device, workload);
  if (recipe.nproc > 1 && recipe.parallel_auto) {
    const Quiet quiet;
    report.layout = with_choice(recipe, report.ranked[0].choice());
    Job chosen(report.layout, parts_to_plan_with(recipe));
    workload = expected_workload(chosen);
  }
  report.plans = plan_ranks(job, report.layout, device, workload);
  if (options.json) {
    const Quiet quiet;
    DryRun first(job, report.layout, 0, device);
    report.work = work_of_a_step(report.plans[0].strategy, first.recipe, first.options,
                                 *first.model, first.optimizer, workload, first.group);
  }
  options.json ? print_plan_json(report) : print_plan(report, job.source.spec(), device);
  if (!report.largest().fits()) warn("{}", explain_misfit(report.largest(), recipe, workload));
}

}  // namespace proa
