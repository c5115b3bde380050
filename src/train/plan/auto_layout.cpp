#include "train/plan/auto_layout.h"

#include <algorithm>

#include "core/quiet.h"
#include "engine/check/choose.h"
#include "models/layouts.h"
#include "train/plan/ranking.h"

namespace proa {
namespace {

// The recipe of the run that the same command would go on with.
std::optional<Recipe> earlier_run(const Recipe& recipe) {
  const fs::path checkpoint = recipe.resume_from_checkpoint;
  if (recipe.overwrite_output_dir && checkpoint.empty()) return std::nullopt;
  const std::string file =
      (checkpoint.empty() ? fs::path(recipe.output_dir) : checkpoint / "..") / "recipe.yaml";
  std::error_code absent;
  if (!fs::exists(file, absent)) return std::nullopt;
  const Quiet quiet;
  return parse_recipe({&file, 1});
}

// Chooses a layout. A resumed run must keep its global batch size.
LayoutChoice choose_layout(const Recipe& recipe) {
  Job job(with_layout(recipe, {recipe.nproc}), parts_to_plan_with(recipe));
  const std::optional<Recipe> earlier = earlier_run(recipe);
  const auto can_resume = [&](const Recipe& layout) {
    return earlier && global_batch_size(layout) == global_batch_size(*earlier);
  };
  if (earlier && earlier->nproc == recipe.nproc &&
      can_resume(with_layout(recipe, layout_of(*earlier)))) {
    check_layout(layout_of(*earlier), job.source.spec());
    return {layout_of(*earlier)};
  }
  const Quiet quiet;  // The trainer logs the same messages later.
  const Workload workload = expected_workload(job);
  const std::vector<LayoutEstimate> ranked =
      rank_layouts(job, choose_device(recipe.device), workload);
  const auto same = std::ranges::find_if(ranked, can_resume, &LayoutEstimate::layout);
  return (same != ranked.end() ? *same : ranked[0]).choice();
}

}  // namespace

Recipe with_chosen_layout(const Recipe& recipe, Group* world) {
  if (!recipe.parallel_auto) return recipe;
  if (world == nullptr) return with_layout(recipe, {});
  const LayoutChoice own = world->rank() == 0 ? choose_layout(recipe) : LayoutChoice();
  return with_choice(recipe, element<LayoutChoice>(share(*world, stored_bytes(own))[0]));
}

}  // namespace proa
