// Finds the teacher of a distillation, and checks that it reads and answers as the student does.
#pragma once

#include "models/model.h"
#include "recipe/recipe.h"

namespace proa {

// Finds or downloads the recipe's teacher. Throws InputError if it has another task, vocabulary,
// labels or kind of input than the student.
ModelSource locate_teacher(const Recipe& recipe, const Model& student, Weights weights);

// For each of the student's labels, the teacher's output that has its name.
std::vector<int32_t> teachers_outputs(const LabelSet& student, const LabelSet& teacher);

}  // namespace proa
