#pragma once

#include "device/device.h"

namespace proa {

// Opens the device that the key `device` names. "auto" takes the first accelerator that passes a
// quick check against the CPU, or else the CPU, and says which. A pass is remembered on disk.
Device& choose_device(std::string_view name);

}  // namespace proa
