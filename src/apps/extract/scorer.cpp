#include "apps/extract/scorer.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace proa {
namespace {

// Whether it is a relation, its label, and the path to it.
using Fact = std::tuple<bool, std::string, std::string>;

void add_facts(const Mentions& mentions, const std::string& path, std::set<Fact>& facts) {
  for (const auto& [label, range, relations] : mentions) {
    const std::string own = fmt::format("{} {} {} {}", path, label, range.begin, range.end);
    facts.emplace(!path.empty(), label, own);
    add_facts(relations, own, facts);
  }
}

}  // namespace

void ExtractionScorer::add(const Mentions& found, const Mentions& wanted) {
  std::set<Fact> ours;
  std::set<Fact> theirs;
  add_facts(found, "", ours);
  add_facts(wanted, "", theirs);
  const auto count = [&](const Fact& fact, int64_t Counts::* which) {
    for (const std::string& label : {std::string(), std::get<1>(fact)})
      ++(counts_[{std::get<0>(fact), label}].*which);
  };
  for (const Fact& fact : theirs) count(fact, &Counts::wanted);
  for (const Fact& fact : ours) {
    count(fact, &Counts::found);
    if (theirs.contains(fact)) count(fact, &Counts::right);
  }
}

std::vector<Json> ExtractionScorer::report() const {
  const auto share = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
  };
  std::vector<Json> lines;
  for (const auto& [key, counts] : counts_) {
    const auto [right, found, wanted] = counts;
    lines.push_back({{"kind", key.first ? "relations" : "entities"},
                     {"label", key.second.empty() ? Json() : Json(key.second)},
                     {"precision", share(right, found)},
                     {"recall", share(right, wanted)},
                     {"f1", share(2 * right, found + wanted)},
                     {"support", wanted}});
  }
  return lines;
}

}  // namespace proa
