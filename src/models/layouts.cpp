#include "models/layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "core/error.h"
#include "core/strings.h"

namespace proa {
namespace {

struct Size {
  std::string_view key;
  int64_t ParallelLayout::* member;
};

constexpr std::array<Size, 5> kSizes{{
    {"tensor_model_parallel_size", &ParallelLayout::tensor},
    {"pipeline_model_parallel_size", &ParallelLayout::pipeline},
    {"virtual_pipeline_model_parallel_size", &ParallelLayout::virtual_stages},
    {"context_parallel_size", &ParallelLayout::context},
    {"expert_model_parallel_size", &ParallelLayout::experts},
}};

// What the tensor ranks split in a sublayer, with its name.
using Counts = std::map<int64_t, std::string_view>;

Counts counts_in(const AttentionSpec& spec, bool is_joined) {
  if (spec.groups == 1 && !is_joined) return {{spec.heads, "attention heads"}};
  return {{spec.heads, "attention heads"}, {spec.groups, "key and value heads"}};
}

Counts counts_in(const LatentAttentionSpec& spec, bool /*is_joined*/) {
  return {{spec.heads, "attention heads"}};
}

Counts counts_in(const CompressedAttentionSpec& spec, bool /*is_joined*/) {
  return {{spec.output_groups, "groups of attention heads"}};
}

Counts counts_in(const DeltaNetSpec& spec, bool /*is_joined*/) {
  return {{spec.key_heads, "linear attention heads"}};
}

Counts counts_in(const ShortConvSpec& /*spec*/, bool /*is_joined*/) {
  return {};
}

Counts counts_in(const MlpSpec& spec, bool /*is_joined*/) {
  return {{spec.width, "MLP channels"}};
}

Counts counts_in(const ExpertsSpec& spec, bool /*is_joined*/) {
  return {{spec.expert.width, "channels of an expert"},
          {spec.shared_width, "channels of the shared expert"},
          {spec.image_width, "channels of an expert for images"}};
}

Shape divisors(int64_t number) {
  Shape all;
  for (int64_t each = 1; each <= number; ++each) {
    if (number % each == 0) all.push_back(each);
  }
  return all;
}

double distance(const ParallelLayout& a, const ParallelLayout& b) {
  double total = 0;
  for (const auto& [key, size] : kSizes) {
    if (a.*size != b.*size) total += 1 + std::fabs(std::log2(1.0 * (a.*size) / (b.*size)));
  }
  return total;
}

// The overrides that turn one into the other.
std::string changes(const ParallelLayout& from, const ParallelLayout& to) {
  std::vector<std::string> words;
  for (const auto& [key, size] : kSizes) {
    if (from.*size != to.*size) words.push_back(fmt::format("{}={}", key, to.*size));
  }
  if (from.ranks != to.ranks) words.push_back(fmt::format("nproc={}", to.ranks));
  return fmt::format("\"{}\"", fmt::join(words, " "));
}

}  // namespace

std::string layout_fault(const ParallelLayout& layout, const ModelSpec& spec) {
  const int64_t tensor = layout.tensor;
  const int64_t pipeline = layout.pipeline;
  const int64_t experts = layout.experts;
  const int64_t stages = pipeline * layout.virtual_stages;
  if (layout.ranks % (tensor * pipeline * layout.context) != 0) {
    return fmt::format(
        "tensor {} x pipeline {} x context {} does not divide the {} rank(s) (nproc)", tensor,
        pipeline, layout.context, layout.ranks);
  }
  if (layout.data() % experts != 0) {
    return fmt::format("expert_model_parallel_size {} does not divide the {} data rank(s)", experts,
                       layout.data());
  }
  if (spec.head.task != Task::text_generation && tensor * pipeline * layout.context * experts > 1)
    return fmt::format("a model for {} takes only data ranks and ZeRO", name_of(spec.head.task));
  if (pipeline > 1 && stages > std::ssize(spec.layers)) {
    return fmt::format("the pipeline has {} stages, but the model has {} layers", stages,
                       spec.layers.size());
  }
  if (spec.vision && layout.context > 1)
    return "context_parallel_size is not implemented for a vision-language model";
  bool has_experts = false;
  for (const LayerSpec& layer : spec.layers) {
    const auto counts_of = [&](const auto& kind) {
      return counts_in(kind, spec.names.attention_inputs.size() == 1);
    };
    Counts counts = std::visit(counts_of, layer.mixer);
    counts.merge(std::visit(counts_of, layer.feed_forward));
    for (const auto& [count, what] : counts) {
      if (count % tensor == 0) continue;
      return fmt::format("tensor_model_parallel_size {} does not divide the {} {}", tensor, count,
                         what);
    }
    const auto* routed = std::get_if<ExpertsSpec>(&layer.feed_forward);
    has_experts |= routed != nullptr;
    if (routed == nullptr || routed->router.experts % experts == 0) continue;
    return fmt::format("expert_model_parallel_size {} does not divide the {} experts", experts,
                       routed->router.experts);
  }
  if (experts > 1 && !has_experts)
    return fmt::format("expert_model_parallel_size is {}, but the model has no experts", experts);
  return "";
}

std::vector<ParallelLayout> possible_layouts(const ParallelLayout& layout, const ModelSpec& spec) {
  std::vector<ParallelLayout> found;
  ParallelLayout next = layout;
  for (const int64_t tensor : divisors(layout.ranks)) {
    for (const int64_t pipeline : divisors(layout.ranks / tensor)) {
      for (const int64_t context : divisors(layout.ranks / tensor / pipeline)) {
        for (const int64_t experts : divisors(layout.ranks / tensor / pipeline / context)) {
          next.tensor = tensor;
          next.pipeline = pipeline;
          next.virtual_stages =
              std::clamp<int64_t>(std::ssize(spec.layers) / pipeline, 1, layout.virtual_stages);
          next.context = context;
          next.experts = experts;
          if (layout_fault(next, spec).empty()) found.push_back(next);
        }
      }
    }
  }
  return found;
}

void check_layout(const ParallelLayout& layout, const ModelSpec& spec) {
  const std::string fault = layout_fault(layout, spec);
  if (fault.empty()) return;
  std::vector<ParallelLayout> near = possible_layouts(layout, spec);
  std::ranges::stable_sort(near, {},
                           [&](const ParallelLayout& other) { return distance(layout, other); });
  near.resize(std::min<size_t>(near.size(), 3));
  ParallelLayout larger = layout;
  // A recipe's expert size may count tensor and context ranks too.
  larger.ranks = round_up(
      layout.ranks, layout.pipeline * std::lcm(layout.tensor * layout.context, layout.experts));
  ParallelLayout fitted = larger;
  fitted.experts = std::gcd(layout.experts, larger.data());
  if (layout_fault(fitted, spec).empty()) near.insert(near.begin(), larger);
  std::vector<std::string> remedies;
  remedies.reserve(near.size());
  for (const ParallelLayout& other : near) remedies.push_back(changes(layout, other));
  throw InputError("{}; the nearest layouts that divide are {}", fault,
                   list_choices(std::vector<std::string_view>(remedies.begin(), remedies.end())));
}

std::string layout_keys(const ParallelLayout& layout) {
  std::vector<std::string> words;
  for (const auto& [key, size] : kSizes) {
    if (layout.*size > 1) words.push_back(fmt::format("{}={}", key, layout.*size));
  }
  if (layout.splits_sequence) words.emplace_back("sequence_parallel=true");
  if (layout.sharding != Sharding::none)
    words.push_back(fmt::format("sharding=stage{}", static_cast<int>(layout.sharding)));
  return fmt::format("{}", fmt::join(words, " "));
}

std::string describe_layout(const ParallelLayout& layout) {
  std::vector<std::string> factors;
  for (const auto& [name, size] : {std::pair("data", layout.data()),
                                   {"tensor", layout.tensor},
                                   {"context", layout.context},
                                   {"pipeline", layout.pipeline}}) {
    if (size > 1) factors.push_back(fmt::format("{} {}", name, size));
  }
  std::string text = factors.empty() ? "one rank" : fmt::format("{}", fmt::join(factors, " x "));
  if (layout.pipeline > 1 && layout.virtual_stages > 1)
    text += fmt::format(", interleaved {} times", layout.virtual_stages);
  if (layout.tensor > 1 && layout.splits_sequence) text += ", by sequence";
  if (layout.experts > 1) text += fmt::format(", experts over {}", layout.experts);
  if (layout.data() > 1 && layout.sharding != Sharding::none)
    text += fmt::format(", ZeRO stage {}", static_cast<int>(layout.sharding));
  return text;
}

}  // namespace proa
