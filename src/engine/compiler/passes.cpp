#include "engine/compiler/passes.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/error.h"
#include "core/host.h"
#include "core/strings.h"

namespace proa {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Graph&, const CompileOptions&);
};

constexpr auto kPipeline = std::to_array<Pass>({
    {"simplify", pass::simplify},
    {"fold_constants", pass::fold_constants},
    {"share_subexpressions", pass::share_subexpressions},
    {"dead_code", pass::remove_dead_code},  // The next ones count uses.
    {"merge_forward", pass::merge_forward},
    {"fold_scales", pass::fold_scales},
    {"accumulate", pass::accumulate},
    {"join_products", pass::join_products},
    {"join_low_rank", pass::join_low_rank},
    {"join_rotations", pass::join_rotations},
    {"narrow", pass::narrow},
    {"recompute_elementwise", pass::recompute_elementwise},
    {"recompute", pass::recompute},
    {"int8", pass::int8},
    {"join_casts", pass::join_casts},
    {"fuse", pass::fuse},
    {"dead_code", pass::remove_dead_code},
    {"fuse_horizontally", pass::fuse_horizontally},
    {"in_place", nullptr},  // These two are parts of memory planning.
    {"reuse_memory", nullptr},
});

thread_local int program_number = 0;
thread_local int stage_number = 0;

void check_pass_names(const CompileOptions& options) {
  for (const std::string& name : options.disabled_passes) {
    if (std::ranges::find(kPipeline, name, &Pass::name) == kPipeline.end()) {
      throw InputError("disable_passes: there is no pass \"{}\"; expected {}", name,
                       list_choices(pass_names()));
    }
  }
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPipeline) {
    if (std::ranges::find(names, pass.name) == names.end()) names.push_back(pass.name);
  }
  return names;
}

bool is_enabled(const CompileOptions& options, std::string_view pass_name) {
  return options.device->takes_pass(pass_name) &&
         std::ranges::find(options.disabled_passes, pass_name) == options.disabled_passes.end();
}

bool stores_narrow(const CompileOptions& options) {
  const bool has_kernels = options.precision == DType::bf16 ||
                           (options.precision == DType::f16 && !options.device->uses_host_memory());
  return has_kernels && is_enabled(options, "narrow");
}

void optimize(Graph& graph, const CompileOptions& options) {
  check_pass_names(options);
  static std::atomic<int> programs = 0;
  program_number = ++programs;
  stage_number = 0;
  const auto as_text = [&] { return to_string(graph); };
  dump("lower", as_text);
  for (const Pass& pass : kPipeline) {
    if (pass.run == nullptr || !is_enabled(options, pass.name)) continue;
    pass.run(graph, options);
    dump(pass.name, as_text);
  }
}

void dump(std::string_view stage, const std::function<std::string()>& text) {
  const auto folder = environment("PROA_DUMP");
  if (!folder) return;
  fs::create_directories(*folder);
  const auto name = fmt::format("{:03}-{:02}-{}.txt", program_number, stage_number++, stage);
  write_file(fs::path(*folder) / name, text());
}

}  // namespace proa
