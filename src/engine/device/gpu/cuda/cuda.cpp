#include "engine/device/gpu/cuda/cuda.h"

#include "core/strings.h"
#include "engine/device/gpu/absent.h"
#include "engine/device/gpu/cuda/api.h"
#include "engine/device/gpu/cuda/driver.h"
#include "engine/device/gpu/cuda/kernels/offers.h"
#include "engine/device/gpu/cuda/rates.h"
#include "engine/device/gpu/gpu.h"

namespace proa {
namespace {

using cuda::cu;

// The first generations whose tensor cores take each type.
constexpr int kFirstWithF16 = 70;
constexpr int kFirstWithBf16 = 80;

constexpr int64_t kAssumedMemory = int64_t{80} << 30;

// A structure stays in the parameters' own memory from Volta on. CUDA 12.1 raised their limit.
int64_t parameter_bytes(int capability) {
  if (capability < kFirstWithF16) return 0;
  return cuda::driver_version() == "12.0" || cuda::compiler_version() == "12.0" ? 4096 : 32764;
}

FoundDevice describe(int ordinal, const std::string& software) {
  int device = 0;
  std::array<char, 256> model{};
  size_t memory = 0;
  cu().check(cu().cuDeviceGet(&device, ordinal), "describe a device");
  cu().check(cu().cuDeviceGetName(model.data(), model.size() - 1, device), "describe a device");
  cu().check(cu().cuDeviceTotalMem_v2(&memory, device), "describe a device");
  const int capability = cuda::capability_of(device);
  const auto attribute = [&](int name) { return cuda::attribute_of(device, name); };
  const cuda::Card card{model.data(),
                        capability,
                        attribute(cuda::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                        attribute(cuda::CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
                        attribute(cuda::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
                        attribute(cuda::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)};
  std::vector<DType> narrow;
  if (capability >= kFirstWithF16) narrow.push_back(DType::f16);
  if (capability >= kFirstWithBf16) narrow.push_back(DType::bf16);
  gpu::Hardware hardware{
      .description = fmt::format("{}, sm_{}, {}", model.data(), capability, format_bytes(memory)),
      .software = software,
      .rates = cuda::rates_of(card),
      .has_float64 = true,
      .narrow_operands = narrow,
      .has_int8 = capability >= kFirstWithBf16,
      .has_own_addend = true,
      .parameter_bytes = parameter_bytes(capability),
      .capability = capability,
      .processors = card.processors,
      .shared_bytes = attribute(cuda::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  hardware.offers = cuda::offers_for(capability);
  return {hardware.description, software, true, [=](const std::string& name) {
            return gpu::make_device(name, cuda::make_driver(device, hardware));
          }};
}

std::vector<FoundDevice> find_devices() {
  int count = 0;
  cu().check(cu().cuDeviceGetCount(&count), "list the devices");
  if (count == 0) throw MissingDriver("the NVIDIA driver has no device");
  const std::string software =
      fmt::format("CUDA driver {}, NVRTC {}, cuBLASLt {}", cuda::driver_version(),
                  cuda::compiler_version(), cuda::blas().cublasLtGetVersion());
  std::vector<FoundDevice> found;
  found.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) found.push_back(describe(ordinal, software));
  return found;
}

}  // namespace

gpu::Hardware assumed_cuda_hardware() {
  const cuda::Card card{"an H100", 90, 132, 1'980'000, 2'619'000, 5120};
  return {.description = fmt::format("{} ({})", card.model, format_bytes(kAssumedMemory)),
          .rates = cuda::rates_of(card),
          .has_float64 = true,
          .narrow_operands = {DType::f16, DType::bf16},
          .has_int8 = true,
          .has_own_addend = true,
          .parameter_bytes = 32764,
          .offers = cuda::offers_for(card.capability),
          .capability = card.capability,
          .processors = card.processors,
          .shared_bytes = 227 << 10,
          .runs_kernels = false};
}

Device& assumed_cuda_device() {
  static Device* const device =
      gpu::make_absent_device("cuda", assumed_cuda_hardware(), kAssumedMemory).release();
  return *device;
}

Backend cuda_backend() {
  return {"cuda", find_devices};
}

}  // namespace proa
