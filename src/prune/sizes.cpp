#include "prune/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "engine/ops/movement.h"
#include "models/families/registry.h"
#include "models/vision/spec.h"
#include "prune/config.h"

namespace proa {
namespace {

using enum Units::Kind;

int64_t share_of(int64_t count, double share) {
  return std::max<int64_t>(std::lround(share * static_cast<double>(count)), 1);
}

// Returns the first layer's mixer or feed-forward of a type, or null.
template <class Kind, class Variant>
const Kind* first_of(const ModelSpec& spec, Variant LayerSpec::* member) {
  for (const LayerSpec& layer : spec.layers) {
    if (const Kind* found = std::get_if<Kind>(&(layer.*member))) return found;
  }
  return nullptr;
}

// A wide MLP keeps a multiple of 128 channels, which kernels and quantized formats work in.
UnitCount channels_for(const ModelSpec& spec, double share) {
  const auto* mlp = first_of<MlpSpec>(spec, &LayerSpec::feed_forward);
  if (mlp == nullptr)
    throw InputError("keep_mlp: every layer has experts in place of an MLP; set keep_experts");
  const int64_t step = mlp->width >= 1024 ? std::gcd<int64_t>(mlp->width, 128) : 1;
  return {step * share_of(mlp->width / step, share)};
}

// A router's groups all stay, and stay alike.
UnitCount experts_for(const ModelSpec& spec, double share) {
  const auto* mixture = first_of<ExpertsSpec>(spec, &LayerSpec::feed_forward);
  if (mixture == nullptr) throw InputError("keep_experts: the model has no experts; remove it");
  const RouterSpec& router = mixture->router;
  if (router.choice == RouterSpec::Choice::hashed)
    throw InputError("keep_experts: the model ties each token to its experts; remove it");
  const int64_t each = share_of(router.experts / router.groups, share);
  const int64_t least = std::max<int64_t>(ceil_div(router.active, router.kept_groups), 2);
  if (each < least) {
    throw InputError("keep_experts leaves {} of {} experts, but the router needs {}; raise it",
                     each * router.groups, router.experts, least * router.groups);
  }
  return {each * router.groups, router.groups};
}

UnitCount heads_of(const ModelSpec& spec) {
  if (const auto* latent = first_of<LatentAttentionSpec>(spec, &LayerSpec::mixer))
    return {latent->heads, latent->heads};
  const auto* attention = first_of<AttentionSpec>(spec, &LayerSpec::mixer);
  if (attention == nullptr || attention->qk_norm == QkNorm::all_heads)
    throw InputError("keep_heads: this model's heads depend on each other; remove it");
  return {attention->heads, attention->groups};
}

// Whole groups may go, and the same number of heads from each of the others. Of two ways to one
// number, that with more groups loses less.
UnitCount heads_for(const ModelSpec& spec, double share) {
  const UnitCount all = heads_of(spec);
  std::map<int64_t, int64_t> groups_for;
  for (int64_t groups = 1; groups <= all.groups; ++groups) {
    for (int64_t count = groups; count <= groups * (all.count / all.groups); count += groups) {
      if (spec.head_rule == HeadRule::none || count == all.count ||
          (spec.head_rule == HeadRule::count_divides_width && spec.width % count == 0))
        groups_for[count] = groups;
    }
  }
  const auto miss = [&](const auto& entry) { return std::fabs(entry.first - share * all.count); };
  const auto nearest = std::ranges::min_element(groups_for, {}, miss);
  if (miss(*nearest) < 1) return {nearest->first, nearest->second};
  std::vector<std::string> shares;
  shares.reserve(groups_for.size());
  for (const auto& [count, groups] : groups_for)
    shares.push_back(fmt::format("{:.3g}", 1.0 * count / all.count));
  throw InputError(
      "keep_heads is {}, but config.json can describe only these shares of {} heads: {}", share,
      all.count, fmt::join(shares, ", "));
}

}  // namespace

PrunedSizes sizes_for(const Config& config, const KeptShares& shares) {
  const ModelSpec spec = describe(config);
  const std::string family = config.text("model_type");
  if ((spec.vision && !spec.vision->processor.is_optional) || spec.encoder)
    throw InputError("a {} model reads images or sound; only models for text are pruned", family);
  PrunedSizes sizes{share_of(std::ssize(spec.layers), shares.layers)};
  const Shape first_layers = identity_axes(sizes.layers);
  bool drops_any = sizes.layers < std::ssize(spec.layers);
  const auto add = [&](Units::Kind kind, std::string_view key, double share, auto count_for) {
    if (share == 1) return;
    const UnitCount kept = count_for(spec, share);
    if (kept.count == count_for(spec, 1).count) return;
    sizes.units[kind] = kept;
    drops_any = true;
    if (can_describe(config, first_layers, sizes)) return;
    throw InputError("{}: the config.json of a {} model cannot describe fewer; remove the key", key,
                     family);
  };
  add(heads, "keep_heads", shares.heads, heads_for);
  add(channels, "keep_mlp", shares.channels, channels_for);
  add(experts, "keep_experts", shares.experts, experts_for);
  if (drops_any) return sizes;
  throw InputError(
      "nothing would be dropped; lower keep_layers, keep_mlp, keep_heads or keep_experts");
}

}  // namespace proa
