#include "device/gpu/cuda/compiler.h"

#include <algorithm>

#include "device/device.h"
#include "device/gpu/cuda/api.h"

namespace proa::cuda {
namespace {

// No pointer is __restrict__, since a result may be written over an operand.
constexpr std::string_view kPrelude = R"(
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64;
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
#define KERNEL extern "C" __global__ void __launch_bounds__(GROUP_SIZE)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL __shared__
#define ALIGNED(n) __align__(n)
#define BUFFER(x) x##_type* const x
#define BIND(x)
#define GROUP ((i64)blockIdx.x)
#define ITEM ((int)threadIdx.x)
#define BARRIER() __syncthreads()
#define bits_of __float_as_uint
#define float_of __uint_as_float
FUNCTION float from_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
FUNCTION u16 f16_bits(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
// The shuffle stays outside COMBINE, which may branch.
#define REDUCE_WARP(COMBINE, value)                                     \
  for (int distance = 16; distance > 0; distance /= 2) {                \
    const auto further = __shfl_down_sync(0xFFFFFFFF, value, distance); \
    value = COMBINE(value, further);                                    \
  }                                                                     \
  BARRIER()
)";

constexpr std::string_view kCompiling = "compile a kernel";

class Program {
 public:
  explicit Program(const std::string& source) {
    nvrtc().check(
        nvrtc().nvrtcCreateProgram(&handle_, source.c_str(), "kernel.cu", 0, nullptr, nullptr),
        kCompiling);
  }
  ~Program() { nvrtc().nvrtcDestroyProgram(&handle_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  std::string compile(int architecture) const {
    const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
    const std::array options{target.c_str(), "--disable-warnings"};
    const int status = nvrtc().nvrtcCompileProgram(handle_, options.size(), options.data());
    if (status == 0) return read(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN);
    const std::string log = read(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog);
    throw DeviceError("cannot {}: {}: {:.2000}", kCompiling, nvrtc().nvrtcGetErrorString(status),
                      log.c_str());
  }

 private:
  std::string read(int (*get_size)(Handle, size_t*), int (*get)(Handle, char*)) const {
    size_t size = 0;
    nvrtc().check(get_size(handle_, &size), kCompiling);
    std::string bytes(size, '\0');
    nvrtc().check(get(handle_, bytes.data()), kCompiling);
    return bytes;
  }

  Handle handle_ = nullptr;
};

}  // namespace

std::string_view prelude() {
  return kPrelude;
}

int architecture_for(int capability) {
  int count = 0;
  nvrtc().check(nvrtc().nvrtcGetNumSupportedArchs(&count), "list the architectures");
  std::vector<int> known(count);
  nvrtc().check(nvrtc().nvrtcGetSupportedArchs(known.data()), "list the architectures");
  for (int older = capability; older >= capability / 10 * 10; --older) {
    if (std::ranges::count(known, older) > 0) return older;
  }
  throw DeviceError("NVRTC {} cannot compile for sm_{}; set CUDA_HOME to {} toolkit",
                    compiler_version(), capability,
                    capability < std::ranges::min(known) ? "an older" : "a newer");
}

std::string compile(const std::string& source, int architecture) {
  return Program(source).compile(architecture);
}

}  // namespace proa::cuda
