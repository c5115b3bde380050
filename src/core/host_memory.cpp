#include "core/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <span>

#include "core/error.h"
#include "core/shape.h"
#include "core/strings.h"

namespace proa {
namespace {

// From this size up, memory comes straight from the system.
constexpr int64_t kMapFrom = 1 << 18;

// The most memory that waits for reuse, and the most that still does whenever more is mapped. Reuse
// therefore adds little to the peak of a job that is growing.
constexpr int64_t kMostSpareBytes = 256 << 20;
constexpr int64_t kSpareBytesWhileGrowing = 32 << 20;

using Mapping = std::span<std::byte>;

[[noreturn]] void fail_to_allocate(int64_t size) {
  throw Error("out of memory: cannot allocate {}", format_bytes(size));
}

// The mappings that wait for reuse, the most recently freed first.
class SpareMappings {
 public:
  // Returns one that holds `size` bytes with at most a quarter more, or else an empty one.
  Mapping take(size_t size) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(mappings_, [&](Mapping each) {
      return each.size() >= size && each.size() <= size + size / 4;
    });
    if (found == mappings_.end()) return {};
    const Mapping mapping = *found;
    mappings_.erase(found);
    bytes_ -= mapping.size();
    return mapping;
  }

  void add(Mapping mapping) {
    const std::lock_guard lock(mutex_);
    mappings_.push_front(mapping);
    bytes_ += mapping.size();
    unmap_beyond(kMostSpareBytes);
  }

  void make_room() {
    const std::lock_guard lock(mutex_);
    unmap_beyond(kSpareBytesWhileGrowing);
  }

 private:
  void unmap_beyond(size_t most_bytes) {
    for (; bytes_ > most_bytes; mappings_.pop_back()) {
      munmap(mappings_.back().data(), mappings_.back().size());
      bytes_ -= mappings_.back().size();
    }
  }

  std::mutex mutex_;
  std::deque<Mapping> mappings_;
  size_t bytes_ = 0;
};

SpareMappings& spare_mappings() {
  static SpareMappings& spare = *new SpareMappings;  // Never destroyed: tensors outlive main.
  return spare;
}

Mapping map_pages(int64_t size) {
  spare_mappings().make_room();
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_to_allocate(size);
  madvise(memory, size, MADV_HUGEPAGE);
  // A page that is read before it is written would fault twice, and end up small.
  madvise(memory, size, MADV_POPULATE_WRITE);
  return {static_cast<std::byte*>(memory), static_cast<size_t>(size)};
}

// This aligns by itself, because aligned_alloc passes by the allocator's cache of small blocks.
std::shared_ptr<std::byte> allocate_on_heap(size_t size) {
  size_t space = size + kCacheLine;
  void* const memory = std::malloc(space);
  if (memory == nullptr) fail_to_allocate(static_cast<int64_t>(size));
  void* aligned = memory;
  std::align(kCacheLine, size, aligned, space);
  return {static_cast<std::byte*>(aligned), [memory](void* /*aligned*/) { std::free(memory); }};
}

int64_t in_whole_lines(int64_t size) {
  return round_up(size + 1, kCacheLine);
}

}  // namespace

std::shared_ptr<std::byte> allocate_on_host(int64_t size) {
  size = in_whole_lines(size);
  if (size >= kMapFrom)
    return {map_pages(size).data(), [size](void* mapping) { munmap(mapping, size); }};
  std::shared_ptr<std::byte> memory = allocate_on_heap(size);
  std::memset(memory.get(), 0, size);
  return memory;
}

BufferPtr recycled_buffer(int64_t size) {
  const auto buffer_over = [size](const std::shared_ptr<std::byte>& memory) {
    return std::make_shared<Buffer>(memory.get(), size, memory);
  };
  const int64_t padded = in_whole_lines(size);
  if (padded < kMapFrom) return buffer_over(allocate_on_heap(padded));
  Mapping mapping = spare_mappings().take(padded);
  if (mapping.empty()) mapping = map_pages(padded);
  return buffer_over(
      {mapping.data(), [mapping](void* /*data*/) { spare_mappings().add(mapping); }});
}

}  // namespace proa
