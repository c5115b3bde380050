#include "device/gpu/cuda/driver.h"

#include "core/strings.h"
#include "device/gpu/cuda/compiler.h"
#include "device/gpu/cuda/products.h"

namespace proa::cuda {
namespace {

using gpu::Address;

// Like the device, it lasts as long as the process.
class Driver final : public gpu::Driver, public Streams {
 public:
  Driver(int device, gpu::Hardware hardware)
      : device_(device),
        hardware_(std::move(hardware)),
        architecture_(architecture_for(capability_of(device))) {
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
    watched([&] {
      cu().cuCtxSetCurrent(context_);
      cu().cuStreamSynchronize(stream_);
      cu().cuMemFree_v2(address);
    });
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

  std::string bus_id() override {
    std::array<char, 32> text{};
    call("describe a device", cu().cuDeviceGetPCIBusId, text.data(), text.size(), device_);
    return text.data();
  }

  Handle main() const override { return stream_; }

  Handle new_stream() override {
    Handle stream = nullptr;
    call("make a stream", cu().cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
  }

  Handle new_event() override {
    Handle event = nullptr;
    call("make an event", cu().cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    return event;
  }

  void record(Handle event, Handle stream) override {
    call("order two streams", cu().cuEventRecord, event, stream);
  }

  void await(Handle stream, Handle event) override {
    call("order two streams", cu().cuStreamWaitEvent, stream, event, 0);
  }

  bool has_passed(Handle event) override {
    int status = 0;
    guarded("ask after an event", [&] {
      status = cu().cuEventQuery(event);
      if (status != CUDA_ERROR_NOT_READY) cu().check(status, "ask after an event");
    });
    return status == 0;
  }

  void copy(std::byte* to, const std::byte* from, int64_t size) override {
    call("copy on the device", cu().cuMemcpyDtoDAsync_v2, reinterpret_cast<Address>(to),
         reinterpret_cast<Address>(from), size, stream_);
  }

  void in_context(const Work& work) override { guarded("talk to other devices", work); }
  void watch_calls(std::function<void(const Work&)> watch) override { watch_ = std::move(watch); }

 private:
  template <class Call>
  void watched(const Call& work) const {
    watch_ ? watch_(std::cref(work)) : work();
  }

  template <class Function, class... Args>
  void call(std::string_view action, Function function, Args... args) const {
    guarded(action, [&] { cu().check(function(args...), action); });
  }

  // The current context belongs to the thread, which may be new or may last have used another GPU.
  // A fault in queued work surfaces in some later call, and from then on the stream fails for good.
  template <class Call>
  void guarded(std::string_view action, const Call& work) const {
    watched([&] {
      try {
        cu().check(cu().cuCtxSetCurrent(context_), action);
        work();
      } catch (const DeviceError&) {
        if (stream_ == nullptr) throw;
        cu().check(cu().cuStreamSynchronize(stream_),
                   fmt::format("{}: the device was lost", action));
        throw;
      }
    });
  }

  int device_;
  gpu::Hardware hardware_;
  int architecture_;
  Handle context_ = nullptr;
  Handle stream_ = nullptr;
  std::optional<Products> products_;
  std::vector<void*> values_;
  std::function<void(const Work&)> watch_;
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
