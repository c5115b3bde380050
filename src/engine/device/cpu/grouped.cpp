// A task is one tile of one group's result, so threads stay busy however uneven the groups are, and
// a quantized weight is decoded a tile at a time.
#include <algorithm>

#include "core/threads.h"
#include "engine/device/cpu/decode.h"
#include "engine/device/cpu/gemm.h"
#include "engine/device/cpu/int8_gemm.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/operands.h"
#include "engine/ops/grouped.h"

namespace proa::cpu_kernels {
namespace {

constexpr int64_t kGroupedTile = 256;
// For a few tokens, rows are decoded and used once, so they should stay in L1.
constexpr int64_t kFewTokens = 8;
constexpr int64_t kRowsForFewTokens = 4;

struct Range {
  int64_t first, count;
};

// Calls task(group, its rows, a tile of `extent`).
template <class Task>
void for_each_tile(const int32_t* offsets, int64_t groups, int64_t rows, int64_t extent,
                   const Task& task) {
  check_offsets(offsets, groups, rows);
  const int64_t tiles = ceil_div(extent, kGroupedTile);
  parallel_for(groups * tiles, [&](int64_t index) {
    const int64_t group = index / tiles;
    const int64_t first = index % tiles * kGroupedTile;
    task(group, Range{offsets[group], offsets[group + 1] - offsets[group]},
         Range{first, std::min(kGroupedTile, extent - first)});
  });
}

// The stacked weights of a grouped product, taken as one tall matrix.
class Weights {
 public:
  explicit Weights(const Call& call)
      : quant_format_(call.attributes[attr::quant_format]),
        block_(call.attributes[attr::block]),
        dtype_(call.inputs[1].dtype),
        stride_(call.inputs[1].shape[2]),
        scales_(quant_format_ == QuantFormat::none ? TensorType() : call.inputs[3]) {}

  Matrix part(const Arguments& arguments, Range rows, Range columns) const {
    if (quant_format_ == QuantFormat::none) {
      return {arguments.in(1) + (rows.first * stride_ + columns.first) * size_of(dtype_), dtype_,
              stride_};
    }
    thread_local Workspace memory;
    auto* decoded = memory.reserve<float>(rows.count * columns.count);
    const int64_t row_scales = scales_.shape[2];
    decode({.quant_format = quant_format_,
            .block = block_,
            .codes = arguments.in<uint8_t>(1) + rows.first * stride_,
            .row_bytes = stride_,
            .scales = arguments.in(3) + rows.first * row_scales * size_of(scales_.dtype),
            .scale_type = scales_.dtype,
            .row_scales = row_scales,
            .rows = rows.count,
            .first_column = columns.first,
            .columns = columns.count},
           decoded);
    return {decoded, DType::f32, columns.count};
  }

 private:
  QuantFormat quant_format_;
  int64_t block_;
  DType dtype_;
  int64_t stride_;
  TensorType scales_;
};

// Writes one product to the part of a result that starts at element `at`.
class GroupedResult {
 public:
  explicit GroupedResult(const Call& call, int64_t usual_rows = 0)
      : dtype_(call.outputs[0].dtype),
        stride_(call.outputs[0].shape.back()),
        addend_(addend_index(call)),
        allow_bf16_(call.attributes[attr::allow_bf16]),
        usual_rows_(usual_rows) {}

  void write(const Arguments& arguments, const Product& product, Range rows, Range columns) const {
    const int64_t at = rows.first * stride_ + columns.first;
    gemm({{&product, 1},
          rows.count,
          columns.count,
          arguments.out(0) + at * size_of(dtype_),
          stride_,
          addend_ < 0 ? nullptr : arguments.in<float>(addend_) + at,
          stride_,
          allow_bf16_,
          dtype_,
          usual_rows_});
  }

  // Whether adding nothing would leave the result as it is.
  bool holds_addend(const Arguments& arguments) const {
    return addend_ >= 0 && arguments.in(addend_) == arguments.out(0);
  }

 private:
  DType dtype_;
  int64_t stride_;
  int addend_;
  bool allow_bf16_;
  int64_t usual_rows_;
};

Prepared prepare_grouped_matmul(const Call& call) {
  if (Prepared whole = integer_matmul(call)) return whole;
  if (!computes_in_float32(call)) return std::nullopt;
  const DType dtype = call.inputs[0].dtype;
  const int int8 = int8_index(call, 0);
  const int64_t rows = call.inputs[0].shape[0];
  const int64_t depth = call.inputs[0].shape[1];
  const int64_t groups = call.inputs[1].shape[0];
  const int64_t columns = call.outputs[0].shape[1];
  const bool transposed = call.attributes[attr::weights_transposed];
  const bool is_quantized = call.attributes[attr::quant_format] != QuantFormat::none;
  const int64_t usual_rows = ceil_div(rows, std::max<int64_t>(groups, 1));
  const auto run = [=, weights = Weights(call),
                    result = GroupedResult(call, usual_rows)](const Arguments& arguments) {
    const auto multiply = [&](int64_t group, Range own, Range tile) {
      const Range outputs{group * columns + tile.first, tile.count};
      Matrix b = transposed ? weights.part(arguments, outputs, {0, depth})
                            : weights.part(arguments, {group * depth, depth}, tile);
      b.transposed = transposed;
      Product product{Matrix{arguments.in(0), dtype, depth}.from(own.first, 0), b, depth};
      if (int8 >= 0) {
        product.int8 =
            arguments.in(int8) + group * int8_bytes(depth, columns) + int8_bytes(depth, tile.first);
      }
      result.write(arguments, product, own, tile);
    };
    const auto task = [&](int64_t group, Range own, Range tile) {
      const int64_t step =
          is_quantized && transposed && usual_rows <= kFewTokens ? kRowsForFewTokens : kGroupedTile;
      for (int64_t done = 0; done < tile.count && own.count > 0; done += step) {
        multiply(group, own, {tile.first + done, std::min(step, tile.count - done)});
      }
    };
    for_each_tile(arguments.in<int32_t>(2), groups, rows, columns, task);
  };
  return Kernel{run, over_addend(call)};
}

Prepared prepare_grouped_outer(const Call& call) {
  if (!computes_in_float32(call)) return std::nullopt;
  const DType a_dtype = call.inputs[0].dtype;
  const DType b_dtype = call.inputs[1].dtype;
  const int64_t rows = call.inputs[0].shape[0];
  const int64_t groups = call.outputs[0].shape[0];
  const int64_t height = call.outputs[0].shape[1];
  const int64_t width = call.outputs[0].shape[2];
  const auto run = [=, result = GroupedResult(call)](const Arguments& arguments) {
    for_each_tile(
        arguments.in<int32_t>(2), groups, rows, height, [&](int64_t group, Range own, Range tile) {
          if (own.count == 0 && result.holds_addend(arguments)) return;
          const Matrix a{arguments.in(0), a_dtype, height, true};
          const Matrix b{arguments.in(1), b_dtype, width};
          result.write(arguments, {a.from(tile.first, own.first), b.from(own.first, 0), own.count},
                       {group * height + tile.first, tile.count}, {0, width});
        });
  };
  return Kernel{run, over_addend(call)};
}

const Registration kGroupedMatmulKernel{op::grouped_matmul, prepare_grouped_matmul, {0b11, 1}};
const Registration kGroupedOuterKernel{op::grouped_outer, prepare_grouped_outer, {0b11, 0}};

}  // namespace

}  // namespace proa::cpu_kernels
