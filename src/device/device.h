#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "core/buffer.h"
#include "graph/op.h"

namespace proa {

// One use of an op, with all that is known before it runs.
struct Call {
  const Op& op;
  const Attributes& attributes;
  Types inputs;
  Types outputs;
};

// Where the dense row-major operands of one launch lie.
struct Arguments {
  std::byte* const* inputs;
  std::byte* const* outputs;
  std::byte* scratch;

  template <class T = std::byte>
  const T* in(size_t index) const {
    return reinterpret_cast<const T*>(inputs[index]);
  }
  template <class T = std::byte>
  T* out(size_t index) const {
    return reinterpret_cast<T*>(outputs[index]);
  }
};

// An output that may be written over an input of the same size.
struct InPlace {
  int input;
  int output;
};

struct Kernel {
  std::function<void(const Arguments&)> run;  // Does not allocate once warm.
  std::vector<InPlace> in_place;
  int64_t scratch_bytes = 0;
};

// Rough rates, by which the compiler compares plans. They are constants and not measurements, so
// that a plan, and with it the order of each sum, is the same on every run.
struct Rates {
  double flops_per_second;
  double bytes_per_second;
  double seconds_per_launch;
};

// Something that runs ops.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string_view name() const = 0;
  virtual Rates rates() const = 0;

  // Nothing if the device has no kernel for this call; the op's decomposition is then used.
  virtual std::optional<Kernel> prepare(const Call& call) const = 0;

  // Holds the temporaries of whichever program is running. All programs share it.
  Workspace arena;
  std::mutex arena_mutex;
};

Device& cpu();

}  // namespace proa
