#pragma once

#include <span>
#include <string>

#include "core/json.h"

namespace proa {

// An SVG picture of `loss` and `eval_loss` against `step`, from the lines of metrics.jsonl.
std::string loss_plot(std::span<const Json> metrics);

}  // namespace proa
