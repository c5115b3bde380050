// Computing and reading users' tensors.
#pragma once

#include "engine/compiler/options.h"
#include "proa/state.h"

namespace proa {

// The error for reading a tensor that has no value, because it is being traced.
class TraceError : public InputError {
 public:
  using InputError::InputError;
};

// Returns the options with which users' tensors are computed.
const CompileOptions& user_options();

// Moves later work on users' tensors to a device.
void set_user_device(Device& device);

// Runs each of users' programs, and may run one again from its start. Python's lets other threads
// and Ctrl-C in.
inline void (*run_users_program)(const std::function<void()>& run) = [](const auto& run) { run(); };

// Names the user's line for a TraceError. That takes longer than computing a small tensor.
using SourceLine = std::function<std::string()>;

// Computes a tensor, gathers it if it is sharded, and returns its bytes.
BufferPtr buffer_of(const Tensor& x, const SourceLine& line = {});

// Returns a buffer's contents on the host.
std::string_view bytes_in(const BufferPtr& buffer);

// Returns a new variable with the type and the placement of `like`.
Variable variable_like(const Tensor& like);

// Tells whether two tensors have the same annotations.
bool have_same_placement(const Tensor& a, const Tensor& b);

// Returns leaves with these values, each of which has the placement of its counterpart.
Tensors placed_like(const Tensors& values, const Tensors& counterparts);

}  // namespace proa
