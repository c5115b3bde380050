#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "device/gpu/dialect.h"

namespace proa::gpu {

// What a kernel can find wrong with its data.
enum class Fault { none, gather, scatter, scatter_add, group_rows, log_prob, reach };

// A driver with what every driver needs around it: memory that starts as zeros, uploads that do not
// wait, and kernels that are compiled when first launched and then cached on disk.
class Queue final : public DeviceMemory {
 public:
  explicit Queue(std::unique_ptr<Driver> driver) : driver_(std::move(driver)) {}

  Driver& driver() const { return *driver_; }

  std::shared_ptr<std::byte> allocate(int64_t size) override;
  void upload(std::byte* to, const std::byte* from, int64_t size) override;

  // Throws InputError if a kernel has reported a fault, since nothing after it can be trusted.
  void download(std::byte* to, const std::byte* from, int64_t size) override;

  void launch(const Shader& shader, int64_t groups, std::span<const Binding> bindings);

  // Indices that the host needs. They are remembered until something may have written over them, so
  // the products of an expert layer, forward and backward, wait for the device once.
  std::span<const int32_t> read_indices(Address address, int64_t count);
  void forget(Address address, int64_t size);

  // Three int64: a Fault, the value, and the bound that it broke.
  View fault();

 private:
  void* build(const Shader& shader, std::span<const Binding> bindings);
  void clear(Address address, int64_t size);
  void raise_fault();

  std::unique_ptr<Driver> driver_;
  std::unordered_map<uint64_t, void*> kernels_;  // By text, types and fixed numbers.
  std::vector<Parameter> parameters_;
  std::byte* staging_ = nullptr;  // A ring of pinned memory.
  int64_t staged_ = 0;
  std::map<Address, std::vector<int32_t>> known_;
  std::shared_ptr<std::byte> fault_;
};

// The host never reads through the pointers of a DeviceMemory, so they carry addresses.
inline Address address_of(const std::byte* pointer) {
  return reinterpret_cast<Address>(pointer);
}

}  // namespace proa::gpu
