#include "data/mixing.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/random.h"

namespace proa {
namespace {

constexpr int64_t kMaxDraws = 100'000'000;

}  // namespace

std::vector<int32_t> draw_sources(std::span<const int64_t> sizes, std::span<const double> weights,
                                  MixUntil until, int64_t count) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<int32_t> active;
  for (int32_t source = 0; source < std::ssize(sizes); ++source) {
    if (weights[source] > 0) active.push_back(source);
  }
  std::vector<int32_t> draws;
  std::vector<int64_t> taken(sizes.size());
  const auto arrears = [&](int32_t source) {
    return weights[source] * static_cast<double>(draws.size() + 1) -
           total * static_cast<double>(taken[source]);
  };
  const int64_t must_use_up = until == MixUntil::any_used_up ? 1 : std::ssize(active);
  int64_t used_up = 0;
  while (until == MixUntil::count ? std::ssize(draws) < count : used_up < must_use_up) {
    if (std::ssize(draws) == kMaxDraws) {
      throw InputError("the mix has over {} rows an epoch; even out the weights", kMaxDraws);
    }
    const int32_t source = std::ranges::max(active, {}, arrears);
    draws.push_back(source);
    if (++taken[source] == sizes[source]) ++used_up;
  }
  return draws;
}

std::vector<int64_t> permutation(int64_t count, uint64_t key) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random_bits(key, i) % i]);
  return order;
}

}  // namespace proa
