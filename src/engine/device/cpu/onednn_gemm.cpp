// Matrix products on oneDNN's kernels, which have Intel's AMX. Blocks are copied into dense, padded
// matrices, since its fastest kernels need those, and so that it generates code for few shapes.
#include <array>
#include <map>

#include "core/threads.h"
#include "engine/device/cpu/gemm.h"
#include "engine/device/cpu/onednn.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/onednn_gemm.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockRows = 512;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockDepth = 1024;
constexpr int64_t kPadding = 32;

// Copies a matrix as `dtype`, in its own orientation, and pads both extents with zeros.
void copy_padded(const Matrix& matrix, int64_t rows, int64_t columns, DType dtype, std::byte* to) {
  if (matrix.transposed) std::swap(rows, columns);
  const int64_t stride = round_up(columns, kPadding);
  if (rows % kPadding != 0 || columns != stride)
    std::fill_n(to, round_up(rows, kPadding) * stride * size_of(dtype), std::byte{0});
  visit(matrix, [&]<class From>(const From* from) HWY_ATTR {
    visit_floats(to, dtype == DType::bf16, [&]<class To>(To* out) HWY_ATTR {
      for (int64_t row = 0; row < rows; ++row, from += matrix.stride, out += stride) {
        if constexpr (hwy::IsSame<From, To>()) {
          std::copy_n(from, columns, out);
        } else {
          for_lanes(columns,
                    [=](auto d, int64_t i) HWY_ATTR { store(load(d, from + i), d, out + i); });
        }
      }
    });
  });
}

void multiply_block(const Gemm& block, DType operands) {
  thread_local Workspace memory;
  thread_local Workspace scratch;
  thread_local std::map<onednn::Matmul, onednn::Primitive> primitives;
  std::byte* sums = memory.reserve(
      4 * (kBlockRows * kBlockColumns + kBlockRows * kBlockDepth + kBlockDepth * kBlockColumns));
  std::byte* a = sums + 4 * kBlockRows * kBlockColumns;
  std::byte* b = a + 4 * kBlockRows * kBlockDepth;
  const int64_t rows = round_up(block.rows, kPadding);
  const int64_t columns = round_up(block.columns, kPadding);
  std::fill_n(sums, 4 * rows * columns, std::byte{0});
  for (const Product& product : block.products) {
    for (int64_t first = 0; first < product.depth; first += kBlockDepth) {
      const int64_t depth = std::min(kBlockDepth, product.depth - first);
      copy_padded(product.a.from(0, first), block.rows, depth, operands, a);
      copy_padded(product.b.from(first, 0), depth, block.columns, operands, b);
      const onednn::Matmul problem{rows,
                                   columns,
                                   round_up(depth, kPadding),
                                   operands,
                                   product.a.transposed,
                                   product.b.transposed};
      const onednn::Primitive& primitive = primitives.try_emplace(problem, problem).first->second;
      primitive.run({a, b, sums}, scratch.reserve(primitive.scratch_bytes()));
    }
  }
  copy_part(reinterpret_cast<const float*>(sums), columns, block.rows, block.columns,
            destination_of(block));
}

}  // namespace

void run_onednn_gemm(const Gemm& problem, DType operands) {
  const int64_t strips = ceil_div(problem.rows, kBlockRows);
  const int64_t height = round_up(ceil_div(problem.rows, strips), kPadding);
  parallel_for(strips * ceil_div(problem.columns, kBlockColumns), [&](int64_t task) {
    const int64_t row = task % strips * height;
    const int64_t column = task / strips * kBlockColumns;
    thread_local std::vector<Product> products;
    multiply_block(part_of(problem, row, std::min(height, problem.rows - row), column,
                           std::min(kBlockColumns, problem.columns - column), products),
                   operands);
  });
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(run_onednn_gemm);

void onednn_gemm(const Gemm& problem, DType operands) {
  HWY_DYNAMIC_DISPATCH(run_onednn_gemm)(problem, operands);
}

}  // namespace proa::cpu_kernels
#endif
