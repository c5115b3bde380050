#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace proa {

inline constexpr int64_t kCacheLine = 64;

// Bytes in host memory.
class Buffer {
 public:
  // Zeros, aligned to a cache line. Nothing is allocated before the first call of data(), so a
  // program can be planned for a model that would not fit.
  explicit Buffer(int64_t size) : size_(size) {}

  // The same, but `fill` gives it its contents when it is allocated.
  Buffer(int64_t size, std::function<void(std::byte*)> fill)
      : size_(size), fill_(std::move(fill)) {}

  // Read-only bytes that `owner` keeps alive, such as part of a mapped file.
  Buffer(const void* data, int64_t size, std::shared_ptr<const void> owner);

  int64_t size() const { return size_; }

  std::byte* data() {
    if (data_ == nullptr) allocate();
    return data_;
  }

 private:
  void allocate();

  std::byte* data_ = nullptr;
  int64_t size_;
  std::shared_ptr<const void> owner_;
  std::function<void(std::byte*)> fill_;
};

using BufferPtr = std::shared_ptr<Buffer>;

// Memory that grows to the largest request and is then reused. Growing discards the contents.
class Workspace {
 public:
  template <class T = std::byte>
  T* reserve(int64_t count) {
    const auto bytes = count * static_cast<int64_t>(sizeof(T));
    if (bytes > buffer_.size()) buffer_ = Buffer(bytes);
    return reinterpret_cast<T*>(buffer_.data());
  }

 private:
  Buffer buffer_{0};
};

}  // namespace proa
