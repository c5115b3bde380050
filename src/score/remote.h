// A scorer that is a service of the user's.
#pragma once

#include "score/scorer.h"

namespace proa {

// The arguments that TRL gives a reward function: prompts, completions, completion_ids and each of
// the rows' other columns, as lists. There is also `reference`, if a row has one.
Json reward_arguments(std::span<const Reply> replies);

// Posts those arguments to the address, and follows no redirect. The scorer's name leaves out the
// address's password and query, since it goes into logs and reports.
Scorer remote_scorer(const std::string& address, double timeout_seconds);

}  // namespace proa
