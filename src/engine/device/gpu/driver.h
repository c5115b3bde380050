// The interface that hides all that differs between CUDA and OpenCL.
#pragma once

#include <span>
#include <string>

#include "engine/device/device.h"

namespace proa::gpu {

inline constexpr int64_t kGroupSize = 256;        // The items of a portable kernel's work-group.
inline constexpr const char* kEntryName = "run";  // The one kernel in each source.

// A failed allocation. Unlike other failures, it says nothing about the kernel that met it.
class OutOfMemory : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// A place in the device's memory. Offsets may be added to it.
using Address = uintptr_t;

// An argument of a kernel. A number lies in the low bytes; a structure lies on the host, at `bits`.
struct Parameter {
  enum class Kind { address, four_bytes, eight_bytes, structure } kind;
  uint64_t bits;
};

// The shape of a launch. Only a driver's own kernels change the defaults.
struct Geometry {
  int64_t groups;
  int64_t items = kGroupSize;
  int64_t shared_bytes = 0;  // For DYNAMIC_SHARED.
  // This many should fit on one processor at a time; 0 leaves it open.
  int64_t resident_groups = 0;
};

// out = scale a b + addend, for a batch of dense row-major matrices that follow one another.
struct Gemm {
  int64_t rows, columns, depth, batch;  // None is 0.
  bool a_transposed;                    // a is stored as [depth, rows].
  bool b_transposed;                    // b is stored as [columns, depth].
  DType operands;                       // float32, or a type that the driver multiplies.
  DType result;                         // float32, that of the operands, or i32 for i8.
  Address a, b, out;
  Address addend = 0;  // None, `out` itself, or with Hardware::has_own_addend any matrix like it.
  float scale = 1;

  // CUDA's own routines may give E4M3 operands, as u8 with the depth last, and float32 scales.
  // Those are [depth / 128, rows or columns], or in blocks [columns / 128, depth / 128 rounded up
  // to 4].
  Address a_scales = 0, b_scales = 0;
  bool b_in_blocks = false;

  int64_t moved_bytes() const {
    return batch * ((rows + columns) * depth * size_of(operands) +
                    (addend != 0 ? 2 : 1) * rows * columns * size_of(result));
  }
};

struct Offer;

// What the shared code may know about a GPU and its driver.
struct Hardware {
  std::string description;
  std::string software;  // With the description, it decides whether a compiled kernel is reused.
  Rates rates;
  bool has_float64;
  std::vector<DType> narrow_operands;  // The 16-bit types that its library multiplies.
  bool has_int8 = false;  // It multiplies i8 matrices into i32, with the depth last in both.
  int64_t largest_allocation = INT64_MAX;
  bool has_own_addend = false;
  // A kernel's structure parameter may be this large; 0 means that it cannot take one.
  int64_t parameter_bytes = 0;

  // The driver's own kernels, best first, and what they may know about the card.
  std::vector<const Offer*> offers;
  int capability = 0;  // 90 for sm_90.
  int64_t processors = 0;
  int64_t shared_bytes = 0;  // The most for one group.
  bool runs_kernels = true;  // If not, it only plans or records, and offers are taken on trust.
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
  virtual void queue_download(std::byte* to, Address from, int64_t size) = 0;
  virtual void wait() = 0;

  // compile() turns a whole source into bytes that can be cached, and load() turns those into a
  // kernel.
  virtual std::string compile(const std::string& source) = 0;
  virtual std::string compile_options() const { return ""; }
  virtual void* load(const std::string& binary, int64_t shared_bytes) = 0;

  // `moved_bytes` is for a driver that keeps count.
  virtual void queue_launch(void* kernel, const Geometry& geometry,
                            std::span<const Parameter> parameters, int64_t moved_bytes) = 0;
  virtual void queue_gemm(const Gemm& gemm) = 0;

  // Has one of the driver's own routines call a library.
  virtual void queue_call(const std::function<void(Driver&)>& call, int64_t /*moved_bytes*/) {
    call(*this);
  }

  // Records launches, as Device::record() does.
  virtual std::function<void()> record(const std::function<void()>& /*launches*/) { return {}; }
};

}  // namespace proa::gpu
