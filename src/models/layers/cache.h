#pragma once

#include <map>
#include <string>

#include "graph/tensor.h"

namespace proa {

// What layers remember of one sequence, by names of their choosing. Each entry is made when a pass
// first asks for it.
class Cache {
 public:
  int64_t capacity() const { return capacity_; }

  // Makes room for this many tokens. Programs traced before it no longer use the cache.
  void reserve(int64_t tokens) { capacity_ = tokens; }

  // Whether a pass may start at any earlier token. Otherwise it goes on, or starts at the first.
  bool can_rewind() const { return can_rewind_; }

  // A row of this shape for every `rate` tokens.
  const Variable& rows(const std::string& name, Shape row, int64_t rate);

  // Something of a fixed size, which each pass replaces.
  const Variable& state(const std::string& name, const Shape& shape);

 private:
  const Variable& entry(const std::string& name, const Shape& shape);

  int64_t capacity_ = 0;
  bool can_rewind_ = true;
  std::map<std::string, Variable> entries_;
};

// One pass's use of a cache. Its tokens are consecutive, and padding follows them.
struct CacheAccess {
  Cache& cache;
  Tensor slots;  // int32 [tokens]: each token's place in the sequence, counting on through padding.
  Tensor count;  // int32 [1]: the tokens before the padding.
  Updates updates;
};

}  // namespace proa
