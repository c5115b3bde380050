// A run's identity, which decides whether a command may resume a stored run.
#pragma once

#include <map>
#include <string>

#include "engine/distributed/process_group.h"
#include "train/job.h"

namespace proa {

// What makes a run the same run: its model, data, objective, optimizer and global batch. It holds
// no path, so files may move; and not the number of steps, so a run may be extended. The entries'
// names are part of the stored format: recipe keys, or else snake_case names.
using Identity = std::map<std::string, std::string>;

// The entry that lists the modules which an adapter holds whole.
inline constexpr const char* kWholeModules = "adapter_whole_modules";
// The entry of a run whose new tokens train only their own rows.
inline constexpr const char* kTrainedRows = "new_token_rows";

// The identity of a run that trains this model on this data.
Identity identity_of(const Recipe& recipe, const Model& model, const Dataset& data);

// Names one difference, such as "learning_rate was 0.001 and is now 0.01". Empty for the same run.
std::string describe_difference(const Identity& earlier, const Identity& now);

// How a new run differs from the one whose checkpoint it starts from. Each text names one
// difference of its kind, or is empty.
struct Departure {
  std::string of_state;  // The checkpoint's weights or optimizer state do not fit the new run.
  std::string of_rows;   // Its steps draw other rows.
  std::string of_update;
};
Departure departure_of(const Identity& earlier, const Identity& now);

// Hosts may have different files under one name. All ranks call this, and throw InputError unless
// they found the same.
void require_agreement(const ProcessGroup& group, const Identity& own);

}  // namespace proa
