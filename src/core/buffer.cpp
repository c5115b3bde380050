#include "core/buffer.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/shape.h"
#include "core/strings.h"

namespace proa {
namespace {

// From this size up, memory comes straight from the system: it goes back when freed.
constexpr int64_t kMapFrom = 1 << 18;

[[noreturn]] void fail_to_allocate(int64_t size) {
  throw Error("out of memory: cannot allocate {}", format_bytes(size));
}

}  // namespace

Buffer::Buffer(const void* data, int64_t size, std::shared_ptr<const void> owner)
    : data_(static_cast<std::byte*>(const_cast<void*>(data))),
      size_(size),
      owner_(std::move(owner)) {}

void Buffer::allocate() {
  const int64_t size = round_up(size_ + 1, kCacheLine);
  void* memory = nullptr;
  if (size < kMapFrom) {
    memory = std::aligned_alloc(kCacheLine, size);
    if (memory == nullptr) fail_to_allocate(size);
    std::memset(memory, 0, size);
    owner_ = std::shared_ptr<void>(memory, std::free);
  } else {
    memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) fail_to_allocate(size);
    madvise(memory, size, MADV_HUGEPAGE);
    // A page that is read before it is written would fault twice, and end up small.
    madvise(memory, size, MADV_POPULATE_WRITE);
    owner_ = std::shared_ptr<void>(memory, [size](void* mapping) { munmap(mapping, size); });
  }
  data_ = static_cast<std::byte*>(memory);
  if (fill_) fill_(data_);
}

}  // namespace proa
