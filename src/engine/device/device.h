// The interface between the compiler and a device.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "core/error.h"
#include "engine/graph/op.h"

namespace proa {

// One use of an op, with all that is known before it runs.
struct Call {
  const Op& op;
  const Attributes& attributes;
  Types inputs;
  Types outputs;
};

// Where the dense row-major operands of one launch lie, in the device's memory.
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

// The launches and memory traffic of a kernel. A call of a library counts as a launch.
struct Work {
  int64_t launches = 0;
  int64_t moved_bytes = 0;  // Each operand of a launch counts once, as if caches kept it.
};

// A device's code for one call.
struct Kernel {
  // It may return with work still queued. On the CPU, it never allocates.
  std::function<void(const Arguments&)> run;
  std::vector<InPlace> in_place;
  int64_t scratch_bytes = 0;

  // The rest is for devices that queue launches. The addresses that these two take need only be
  // equal where the real ones are. Without `count`, a kernel is one pass over its operands.
  std::function<Work(const Arguments&)> count;
  std::function<void(const Arguments&)> load;  // Compiles and loads all that `run` launches.
  bool is_replayable = false;                  // The same addresses always give the same launches.
  uint64_t fusion_key = 0;  // Unless it is 0, kernels that agree in it can share their launches.
};

// Returns the index of the input that the compiler appended to be accumulated, or -1.
int addend_index(const Call& call);

// Returns the index of the input that holds one product's weight in 8-bit integers, or -1.
int int8_index(const Call& call, int64_t product);

// Lets the accumulated output overwrite the addend.
std::vector<InPlace> over_addend(const Call& call);

// Returns a call as a fused region of one step.
Graph body_of(const Call& call);

// Rough rates, by which the compiler compares plans. They are constants and not measurements, so
// that a plan, and with it the order of each sum, is the same on every run.
struct Rates {
  double flops_per_second;  // This is the rate in float32.
  double bytes_per_second;
  double seconds_per_launch;
  double bf16_flops_per_second = 0;  // 0 unless it multiplies that type faster.
  double f16_flops_per_second = 0;

  double flops_in(DType operands) const;
};

// The inputs and outputs of a call that may be stored in 16 bits in place of float32, as bit masks.
struct Convertible {
  uint32_t inputs = 0;
  uint32_t outputs = 0;
};

// How a device stores frozen weights for products in 8-bit integers.
struct Int8Form {
  int64_t bytes;
  std::function<void(const std::byte* weights, std::byte* copy)> convert;  // On the host.
};

// How an op runs on a device that has no kernel for it.
enum class Fallback { decomposition, host };

// A processor that runs ops, with its memory.
class Device {
 public:
  // `own_memory` is null for a device that works in the host's.
  Device(std::string device_name, DeviceMemory* own_memory)
      : name(std::move(device_name)), memory(own_memory), arena(own_memory) {}
  virtual ~Device() = default;

  // Describes the device for people, as in "NVIDIA H100 (79.19 GiB)".
  virtual std::string description() const = 0;
  virtual Rates rates() const = 0;

  // Whether it works in the host's memory, as the CPU does.
  bool uses_host_memory() const { return memory == nullptr; }

  // Returns the bytes that a job may plan to use.
  virtual int64_t available_memory() = 0;

  // Returns the most bytes that one buffer, such as the arena, may hold.
  virtual int64_t largest_allocation() { return INT64_MAX; }

  // Returns the kernel for a call, or nothing if the device has none.
  virtual std::optional<Kernel> prepare(const Call& call) = 0;

  // Tells whether the device's kernels take the calls that a compiler pass makes.
  virtual bool takes_pass(std::string_view pass) const = 0;

  // Tells which operands a call's kernel converts as it loads and stores them.
  virtual Convertible convertible(const Call& /*call*/) const { return {~0U, ~0U}; }

  // Describes the copy of a matrix or a stack of them, each [in, out] or, if transposed, [out, in].
  // Returns nothing if the device has no products in 8-bit integers.
  virtual std::optional<Int8Form> int8_form(const TensorType& /*weights*/,
                                            bool /*transposed*/) const {
    return std::nullopt;
  }

  // Gives a function that queues, at once, all that `launches` would; that is not run. Gives
  // nothing if the device cannot record. Every kernel must be replayable, and have run before.
  virtual std::function<void()> record(const std::function<void()>& /*launches*/) { return {}; }

  // Returns when all queued work is done.
  virtual void wait() {}

  const std::string name;  // As in the key `device`: "cuda:0".
  DeviceMemory* const memory;

  // Holds the temporaries of whichever program is running. All programs share it.
  Workspace arena;
  std::mutex arena_mutex;

  // The fallback that each op has needed, in the programs compiled so far.
  std::map<std::string_view, Fallback> fallbacks;
};

// Returns the host's own device.
Device& cpu();

}  // namespace proa
