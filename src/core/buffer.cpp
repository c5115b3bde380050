#include "core/buffer.h"

#include <utility>

#include "core/host_memory.h"

namespace proa {
namespace {

// A smaller host copy is kept when a device writes, because results are read again and again.
constexpr int64_t kTrimFrom = 2 << 20;

}  // namespace

Buffer::Buffer(const void* data, int64_t size, const std::shared_ptr<const void>& owner)
    : size_(size), host_(owner, static_cast<std::byte*>(const_cast<void*>(data))) {}

Buffer Buffer::borrowed(DeviceMemory* memory, std::byte* data, int64_t size) {
  Buffer buffer(data, size, nullptr);
  if (memory == nullptr) return buffer;
  buffer.replica_ = std::move(buffer.host_);
  buffer.memory_ = memory;
  buffer.written_last_ = Copy::replica;
  return buffer;
}

std::byte* Buffer::bring_to_host(Access access) {
  if (!host_) {
    host_ = allocate_on_host(size_);
    if (fill_) std::exchange(fill_, nullptr)(host_.get());
  }
  if (written_last_ == Copy::replica && !in_step_) {
    memory_->download(host_.get(), replica_.get(), size_);
    in_step_ = true;
  }
  if (access == Access::write) {
    written_last_ = Copy::host;
    in_step_ = false;
  }
  return host_.get();
}

std::byte* Buffer::bring_to(DeviceMemory& memory, Access access) {
  if (memory_ != &memory) {
    const bool has_contents = host_ || fill_ || replica_;
    if (has_contents) bring_to_host(Access::write);
    replica_ = memory.allocate(size_);
    memory_ = &memory;
    if (!has_contents) written_last_ = Copy::replica;
  }
  if (written_last_ == Copy::host && !in_step_) {
    memory.upload(replica_.get(), host_.get(), size_);
    in_step_ = true;
  }
  if (access == Access::write) {
    written_last_ = Copy::replica;
    in_step_ = false;
    if (size_ >= kTrimFrom) trim();
  }
  return replica_.get();
}

void Buffer::prefetch() const {
  if (written_last_ == Copy::replica && !in_step_) memory_->prefetch(replica_.get(), size_);
}

void Buffer::trim() {
  if (written_last_ == Copy::host) return;
  host_.reset();
  in_step_ = false;
}

}  // namespace proa
