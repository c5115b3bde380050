#pragma once

#include <span>
#include <string>

#include "device/device.h"

// All that differs between CUDA and OpenCL.
namespace proa::gpu {

inline constexpr int64_t kGroupSize = 256;        // The items of every work-group.
inline constexpr const char* kEntryName = "run";  // The one kernel in each source.

// A place in the device's memory. Offsets may be added to it.
using Address = uintptr_t;

// An argument of a kernel. A number lies in the low bytes.
struct Parameter {
  enum class Kind { address, four_bytes, eight_bytes } kind;
  uint64_t bits;
};

// out = a b, or out += a b, for a batch of dense row-major matrices that follow one another.
struct Gemm {
  int64_t rows, columns, depth, batch;  // None is 0.
  bool a_transposed;                    // a is stored as [depth, rows].
  bool b_transposed;                    // b is stored as [columns, depth].
  bool accumulates;                     // If not, `out` may hold anything.
  DType operands;                       // float32, or a type that the driver multiplies.
  DType result;                         // float32, or that of the operands. Sums are float32.
  Address a, b, out;
};

struct Hardware {
  std::string description;
  std::string software;  // With the description, it decides whether a compiled kernel is reused.
  Rates rates;
  bool has_float64;
  std::vector<DType> narrow_operands;  // The 16-bit types that its library multiplies.
};

// One queue on one device. Work is done in the order of the calls, and failures throw DeviceError.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual const Hardware& hardware() const = 0;
  virtual int64_t free_memory() = 0;

  // Spells the macros that dialect.h lists.
  virtual std::string_view prelude() const = 0;

  virtual Address allocate(int64_t size) = 0;
  virtual void release(Address address) noexcept = 0;  // Queued work may still be using it.

  // Page-locked host memory that lasts as long as the driver.
  virtual std::byte* allocate_pinned(int64_t size) = 0;

  virtual void queue_upload(Address to, const std::byte* pinned, int64_t size) = 0;
  virtual void download(std::byte* to, Address from, int64_t size) = 0;
  virtual void wait() = 0;

  // From a whole source to bytes that can be stored, and from those to a kernel.
  virtual std::string compile(const std::string& source) = 0;
  virtual void* load(const std::string& binary) = 0;

  virtual void queue_launch(void* kernel, int64_t groups,
                            std::span<const Parameter> parameters) = 0;
  virtual void queue_gemm(const Gemm& gemm) = 0;
};

}  // namespace proa::gpu
