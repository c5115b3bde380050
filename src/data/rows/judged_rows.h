// Reads the rows of reward models and of KTO, which say how good their replies are.
#pragma once

#include "data/rows/row_formats.h"

namespace proa {

// One or two replies, each after its prompt.
struct JudgedRow {
  Sample sample;
  std::vector<float> targets;  // For each reply 1 if it is good, or for a reward model the margin.
};

// A chosen and a rejected reply, which need no prompt, and an optional `margin`. `formats` are
// among pair_formats().
JudgedRow parse_reward_pair(const RowValue& row, std::span<const RowFormat> formats);

// Whether a table with these columns holds rows for parse_unpaired().
bool fits_unpaired(std::span<const std::string> columns);

// A reply that `label` or `kto_tag` marks as good or bad, or a pair, which is one of each. `type`
// is the dataset's.
JudgedRow parse_unpaired(const RowValue& row, std::string_view type, bool reads_images);

// A row in any of reply_formats(), whose last reply is meant, whatever marks it has.
Sequence parse_dialogue(const RowValue& row, std::string_view type = "", bool reads_images = false);

}  // namespace proa
