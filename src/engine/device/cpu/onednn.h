// The part of oneDNN that Proa uses. The library is loaded on first use, and works only
// on the thread that calls it, so that OpenMP never starts threads beside Proa's pool.
#pragma once

#include <initializer_list>
#include <memory>

#include "engine/ops/conv_params.h"

namespace proa::onednn {

// Tells whether oneDNN can be loaded, and says why once if it cannot.
bool is_available();

// Where each element of a tensor lies.
struct MemoryLayout;
using Format = std::shared_ptr<const MemoryLayout>;

Format row_major(const Shape& shape);
Format channels_last(const Shape& shape);  // The shape is [batch, grid..., channels].
Format any_format(const Shape& shape);     // It lets a convolution choose.
int64_t bytes_of(const Format& format);

// Tells whether it can be loaded, and its kernels may use AMX.
bool uses_amx();

enum class Result { output, input_grad, weight_grad };

struct Convolution {
  Format x, weight, y;  // A backward primitive takes their gradients in these formats too.
  ConvParams conv;
  Shape end_padding;  // conv.padding is only the padding before the grid.
};

// Adds the product of two dense matrices to one of float32.
struct Matmul {
  int64_t rows, columns, depth;
  DType operands;
  bool a_transposed, b_transposed;

  auto operator<=>(const Matmul&) const = default;
};

// An operation on fixed formats. Its code is generated when it first runs.
class Primitive {
 public:
  // These throw DeviceError if oneDNN declines.
  Primitive(Result result, const Convolution& problem);
  explicit Primitive(const Matmul& problem);
  Primitive(const Format& from, const Format& to);

  // Returns the weight's format that a convolution chose.
  Format weight_format() const;

  int64_t scratch_bytes() const;

  // Takes x, weight and y; two factors and their sum; or from and to.
  void run(std::initializer_list<const std::byte*> operands, std::byte* scratch) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace proa::onednn
