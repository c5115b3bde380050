// A scorer that is a service of the user's.
#pragma once

#include "score/scorer.h"

namespace proa {

// The arguments that TRL gives a reward function: prompts, completions, completion_ids and each of
// the rows' other columns, as lists. There is also `reference`, if a row has one.
Json reward_arguments(std::span<const Reply> replies);

// An address without its user, password and query, for logs and reports.
std::string without_secrets(std::string address);

// Posts those arguments to the address, and follows no redirect. Its name has no secrets.
Scorer remote_scorer(const std::string& address, double timeout_seconds);

}  // namespace proa
