#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace proa::jinja {

// `line` follows the work, so that it gives the place of a Fault.
Block parse(std::string_view source, int& line);

}  // namespace proa::jinja
