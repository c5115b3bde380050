#pragma once

#include <string>
#include <string_view>

// From the shared dialect to machine code. An architecture is a number: 90 for sm_90.
namespace proa::cuda {

std::string_view prelude();

// The newest architecture that NVRTC knows whose code runs on a device of this compute capability.
// Throws DeviceError if there is none.
int architecture_for(int capability);

// A cubin. Unlike PTX, it also loads under a driver that is a minor version older than NVRTC.
std::string compile(const std::string& source, int architecture);

}  // namespace proa::cuda
