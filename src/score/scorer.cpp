#include "score/scorer.h"

#include "core/error.h"

namespace proa {

bool is_scorer(std::string_view /*name*/) {
  return false;
}

Scorer make_scorer(const std::string& name, const ScorerSettings& /*settings*/) {
  throw InputError("there is no scorer {}", name);
}

std::vector<std::optional<double>> run_scorer(const Scorer& scorer,
                                              std::span<const Reply> replies) {
  return scorer.score(replies);
}

}  // namespace proa
