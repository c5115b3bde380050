#include "device/gpu/cuda/driver.h"

#include "core/strings.h"
#include "device/gpu/cuda/compiler.h"
#include "device/gpu/cuda/products.h"

namespace proa::cuda {
namespace {

using gpu::Address;

// Like the device, it lasts as long as the process.
class Driver final : public gpu::Driver {
 public:
  Driver(int device, gpu::Hardware hardware)
      : hardware_(std::move(hardware)), architecture_(architecture_for(capability_of(device))) {
    cu().check(cu().cuDevicePrimaryCtxRetain(&context_, device), "open the device");
    call("open the device", cu().cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    products_.emplace(stream_);
  }

  const gpu::Hardware& hardware() const override { return hardware_; }
  std::string_view prelude() const override { return cuda::prelude(); }

  int64_t free_memory() override {
    size_t free = 0;
    size_t total = 0;
    call("measure the device's memory", cu().cuMemGetInfo_v2, &free, &total);
    return static_cast<int64_t>(free);
  }

  Address allocate(int64_t size) override {
    DevicePointer address = 0;
    call("allocate " + format_bytes(size), cu().cuMemAlloc_v2, &address, size);
    return address;
  }

  // cuMemFree need not wait for the stream. A fault found here is found again by the next call.
  void release(Address address) noexcept override {
    cu().cuCtxSetCurrent(context_);
    cu().cuStreamSynchronize(stream_);
    cu().cuMemFree_v2(address);
  }

  std::byte* allocate_pinned(int64_t size) override {
    void* memory = nullptr;
    call("pin memory", cu().cuMemHostAlloc, &memory, size, 0);
    return static_cast<std::byte*>(memory);
  }

  void queue_upload(Address to, const std::byte* pinned, int64_t size) override {
    call("copy to the device", cu().cuMemcpyHtoDAsync_v2, to, pinned, size, stream_);
  }

  void download(std::byte* to, Address from, int64_t size) override {
    call("read from the device", cu().cuMemcpyDtoHAsync_v2, to, from, size, stream_);
    wait();
  }

  void wait() override { call("finish the device's work", cu().cuStreamSynchronize, stream_); }

  std::string compile(const std::string& source) override {
    return cuda::compile(source, architecture_);
  }

  void* load(const std::string& binary) override {
    Handle module = nullptr;
    Handle kernel = nullptr;
    call("load a kernel", cu().cuModuleLoadData, &module, binary.data());
    call("load a kernel", cu().cuModuleGetFunction, &kernel, module, gpu::kEntryName);
    return kernel;
  }

  // The driver knows each parameter's size, and copies that many of the low bytes.
  void queue_launch(void* kernel, int64_t groups,
                    std::span<const gpu::Parameter> parameters) override {
    values_.clear();
    for (const auto& parameter : parameters) {
      values_.push_back(const_cast<uint64_t*>(&parameter.bits));
    }
    call("launch a kernel", cu().cuLaunchKernel, kernel, groups, 1, 1, gpu::kGroupSize, 1, 1, 0,
         stream_, values_.data(), nullptr);
  }

  void queue_gemm(const gpu::Gemm& gemm) override {
    guarded("multiply matrices", [&] { products_->queue(gemm); });
  }

 private:
  template <class Function, class... Args>
  void call(std::string_view action, Function function, Args... args) const {
    guarded(action, [&] { cu().check(function(args...), action); });
  }

  // The current context belongs to the thread, which may be new or may last have used another GPU.
  // A fault in queued work surfaces in some later call, and from then on the stream fails for good.
  template <class Work>
  void guarded(std::string_view action, const Work& work) const {
    try {
      cu().check(cu().cuCtxSetCurrent(context_), action);
      work();
    } catch (const DeviceError&) {
      if (stream_ == nullptr) throw;
      cu().check(cu().cuStreamSynchronize(stream_), fmt::format("{}: the device was lost", action));
      throw;
    }
  }

  gpu::Hardware hardware_;
  int architecture_;
  Handle context_ = nullptr;
  Handle stream_ = nullptr;
  std::optional<Products> products_;
  std::vector<void*> values_;
};

}  // namespace

int capability_of(int device) {
  const auto attribute = [&](int name) {
    int value = 0;
    cu().check(cu().cuDeviceGetAttribute(&value, name, device), "describe a device");
    return value;
  };
  return 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::unique_ptr<gpu::Driver> make_driver(int device, gpu::Hardware hardware) {
  return std::make_unique<Driver>(device, std::move(hardware));
}

}  // namespace proa::cuda
