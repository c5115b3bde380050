#pragma once

#include "core/json.h"

// Shapes are static, so a program's description is made general afterwards: an integer that differs
// between batch sizes becomes {"per_row": a, "plus": b}.
namespace proa {

// Throws InputError if the two differ in any other way.
Json generalized(const Json& one, int64_t one_batch, const Json& other, int64_t other_batch);

Json at_batch(const Json& general, int64_t batch);

}  // namespace proa
