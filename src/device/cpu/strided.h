#pragma once

#include "graph/op.h"

namespace proa::cpu_kernels {

// Reads runs of the result of a movement op straight from its input.
class StridedReader {
 public:
  StridedReader(const TensorType& result, const Layout& layout);

  // Whether every element is the same one.
  bool is_uniform() const { return extents_.size() == 1 && strides_[0] == 0; }

  // Whether each element is the same as the one `period` before it, as in a repeated row.
  bool repeats_every(int64_t period) const {
    return is_uniform() || (extents_.size() == 2 && strides_[0] == 0 && period % extents_[1] == 0);
  }

  // Writes elements [first, first + count) of the result to `out`.
  void read(const void* source, int64_t first, int64_t count, void* out) const;

 private:
  template <class Word>
  void read_words(const Word* source, int64_t first, int64_t count, Word* out) const;

  int64_t element_size_;
  int64_t offset_;
  Shape extents_;  // With the axes that continue each other merged.
  Shape strides_;
};

}  // namespace proa::cpu_kernels
