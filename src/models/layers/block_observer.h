// Lets a caller see the states between a network's blocks, as a pass is traced.
#pragma once

#include <functional>
#include <utility>

#include "models/layers/forward.h"

namespace proa {

// While it lives, each block that this thread traces shows it the states of all tokens.
class BlockObserver {
 public:
  using Visit = std::function<void(const Tokens&, const Tensor& input, const Tensor& output)>;

  explicit BlockObserver(Visit given)
      : visit(std::move(given)), outer_(std::exchange(innermost_, this)) {}
  ~BlockObserver() { innermost_ = outer_; }
  BlockObserver(const BlockObserver&) = delete;
  BlockObserver& operator=(const BlockObserver&) = delete;

  // This thread's observer, or null.
  static const BlockObserver* current() { return innermost_; }

  const Visit visit;

 private:
  static inline thread_local const BlockObserver* innermost_ = nullptr;
  const BlockObserver* outer_;
};

}  // namespace proa
