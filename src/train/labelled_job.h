// What a job needs for labelled rows: classes, tags, numbers or transcripts.
#pragma once

#include "data/data_options.h"
#include "models/source.h"
#include "recipe/recipe.h"

namespace proa {

// Whether the recipe's data needs a classifier's head, and the model has none.
bool needs_new_head(const Recipe& recipe, const ModelSource& source);

// Returns a placeholder head, for planning before the labels are known.
HeadChoice stand_in_head(const ModelSource& source);

// The one output of a reward model, and a new head with it.
LabelSet reward_labels();
HeadChoice reward_head(const ModelSource& source, const fs::path& tokenizer_folder);

// The task that rows with these labels are for.
Task task_of(const LabelSurvey& labels, Medium medium);

// The model's `own` head if it suits these labels, and otherwise a new one.
HeadChoice head_for(const LabelSurvey& labels, const std::optional<HeadChoice>& own,
                    const Recipe& recipe, const ModelSource& source,
                    const fs::path& tokenizer_folder);

// Throws InputError for a key that the task cannot obey.
void check_task_keys(const Recipe& recipe, Task task);

// Returns the options for reading labelled rows for this model.
LabelledOptions labelled_options(const Recipe& recipe, const ModelSource& source,
                                 const ModelSpec& spec);

}  // namespace proa
