#include "core/untouched.h"

#include <sys/mman.h>

#include "core/error.h"
#include "core/strings.h"

namespace proa {

BufferPtr untouched_zeros(int64_t size) {
  const int64_t mapped = size + kCacheLine;
  void* memory = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw Error("out of memory: cannot allocate {}", format_bytes(size));
  const std::shared_ptr<void> owner(memory, [mapped](void* mapping) { munmap(mapping, mapped); });
  return std::make_shared<Buffer>(memory, size, owner);
}

}  // namespace proa
