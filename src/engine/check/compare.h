// Compares a device's results with the CPU's.
#pragma once

#include "engine/check/op_table.h"
#include "engine/device/device.h"

namespace proa {

// A description of what is wrong, or nothing if all is well.
using Finding = std::optional<std::string>;

// Returns how far a device may be from the CPU, as a share of the largest value.
double tolerance_for(DType precision);

// Describes the first element that is out of tolerance. `what` names the tensor.
Finding compare(std::string_view what, const std::vector<double>& on_device,
                const std::vector<double>& on_cpu, double tolerance);

// Tells whether a case's results depend on the precision of products.
bool has_products(const OpCase& op_case);

// Runs a case and its gradients on a device and on the CPU, and compares them.
Finding check_op(Device& device, const OpCase& op_case, DType precision);

// Does the same for a frozen layer and head in 8-bit integers, if the device has those.
Finding check_int8(Device& device, DType precision);

}  // namespace proa
