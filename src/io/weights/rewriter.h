// Makes dense, row-major tensors of those that a file holds in another order or encoding.
#pragma once

#include <vector>

#include "io/weights/safetensors.h"

namespace proa {

// Some of a tensor's elements, in row-major order of `extents`. All of them must lie within it.
struct StridedView {
  int64_t offset = 0;  // In elements, as the strides are.
  Shape extents;
  Shape strides;
};

// Collects tensors. One that is already dense stays in its mapped file. The others go to a
// temporary file without a name, which is mapped in turn, so they too need no memory of their own.
class TensorRewriter {
 public:
  TensorRewriter() = default;
  ~TensorRewriter();
  TensorRewriter(const TensorRewriter&) = delete;
  TensorRewriter& operator=(const TensorRewriter&) = delete;

  void keep(const std::string& name, StoredTensor tensor);

  // Adds a view of `source`, as a tensor of this shape.
  void add_view(const std::string& name, StoredTensor source, const StridedView& view, Shape shape);

  // Adds a tensor that is like `source`, but has these bytes.
  void add_copy(const std::string& name, StoredTensor source, std::string_view bytes);

  TensorMap finish();

 private:
  TensorMap tensors_;
  std::vector<std::pair<StoredTensor*, int64_t>> copies_;  // With their places in the file.
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace proa
