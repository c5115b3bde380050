#pragma once

#include "train/job.h"

namespace proa {

// Reports what is allowed but will probably not do what the user meant.
void warn_about_setup(Job& job, const Model& model, const Dataset& data);

}  // namespace proa
