#pragma once

#include <memory>

#include "device/gpu/driver.h"

namespace proa::cuda {

// 90 for sm_90.
int capability_of(int device);

std::unique_ptr<gpu::Driver> make_driver(int device, gpu::Hardware hardware);

}  // namespace proa::cuda
