// The CPU's dropout. Around a product, it masks a block at a time while that is in the cache.
#include "engine/ops/dropout.h"
#include "core/threads.h"
#include "engine/device/cpu/gemm.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/attention_dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/dropout.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// A part of x. Its shape does not depend on the number of threads, so neither does any sum.
struct Block {
  int64_t row, rows, column, columns;

  // The rows of a copy with this stride fall in different cache sets.
  int64_t stride() const { return round_up(columns, 32) + 16; }
};

class Dropout {
 public:
  explicit Dropout(const Call& call)
      : rows_(call.inputs[0].shape[0]),
        columns_(call.inputs[2].shape[0]),
        types_(call.inputs),
        result_(call.outputs[0].shape),
        is_result_narrow_(call.outputs[0].dtype == DType::bf16),
        addend_(addend_index(call)),
        lowest_kept_(lowest_kept_hash(call.attributes[attr::dropout_rate])),
        gain_(static_cast<float>(dropout_gain(call.attributes[attr::dropout_rate]))),
        allow_bf16_(call.attributes[attr::allow_bf16]) {}

  void plain(const Arguments& at) const {
    parallel_ranges(rows_, kGrain / columns_, [&](int64_t begin, int64_t end) HWY_ATTR {
      visit_floats(at.out(0), is_result_narrow_, [&](auto* out) HWY_ATTR {
        mask(at, {begin, end - begin, 0, columns_}, operand(at, 3, begin, 0),
             out + begin * columns_, columns_, addend(at, begin, 0));
      });
    });
  }

  void linear(const Arguments& at) const {
    parallel_ranges(rows_, kWideRows, [&](int64_t begin, int64_t end) {
      for (int64_t column = 0; column < columns_; column += kWideColumns) {
        const Block block{begin, end - begin, column, std::min(kWideColumns, columns_ - column)};
        float* out = at.out<float>(0) + begin * result_[1];
        multiply({masked(at, 3, block), flipped(operand(at, 4, 0, column)), block.columns},
                 block.rows, result_[1], out, result_[1], column > 0 ? out : nullptr);
      }
    });
  }

  void input_grad(const Arguments& at) const {
    parallel_ranges(rows_, kWideRows, [&](int64_t begin, int64_t end) {
      for (int64_t column = 0; column < columns_; column += kWideColumns) {
        const Block block{begin, end - begin, column, std::min(kWideColumns, columns_ - column)};
        float* product = scratch(block);
        multiply({operand(at, 3, begin, 0), operand(at, 4, 0, column), types_[3].shape[1]},
                 block.rows, block.columns, product, block.stride(), nullptr);
        mask(at, block, {product, DType::f32, block.stride()},
             at.out<float>(0) + begin * columns_ + column, columns_, addend(at, begin, column));
      }
    });
  }

  void weight_grad(const Arguments& at) const {
    parallel_ranges(columns_, kTallColumns, [&](int64_t begin, int64_t end) {
      for (int64_t row = 0; row < rows_; row += kTallRows) {
        const Block block{row, std::min(kTallRows, rows_ - row), begin, end - begin};
        float* out = at.out<float>(0) + begin;
        multiply({flipped(operand(at, 3, row, 0)), masked(at, 4, block), block.rows}, result_[0],
                 block.columns, out, columns_, row > 0 ? out : addend(at, 0, begin));
      }
    });
  }

 private:
  // Blocks are long on the side that is summed, or that is written whole.
  static constexpr int64_t kWideRows = 48, kWideColumns = 512;
  static constexpr int64_t kTallRows = 192, kTallColumns = 128;

  static float* scratch(const Block& block) {
    thread_local Workspace memory;
    return memory.reserve<float>(block.rows * block.stride());
  }

  static Matrix flipped(const Matrix& matrix) {
    return {matrix.data, matrix.dtype, matrix.stride, true};
  }

  // An input, from this element on.
  Matrix operand(const Arguments& at, size_t index, int64_t row, int64_t column) const {
    return Matrix{at.in(index), types_[index].dtype, types_[index].shape[1]}.from(row, column);
  }

  const float* addend(const Arguments& at, int64_t row, int64_t column) const {
    return addend_ < 0 ? nullptr : at.in<float>(addend_) + row * columns_ + column;
  }

  void multiply(const Product& product, int64_t rows, int64_t columns, float* out, int64_t stride,
                const float* addend) const {
    gemm({{&product, 1}, rows, columns, out, stride, addend, stride, allow_bf16_});
  }

  Matrix masked(const Arguments& at, size_t index, const Block& block) const {
    mask(at, block, operand(at, index, block.row, block.column), scratch(block), block.stride(),
         nullptr);
    return {scratch(block), DType::f32, block.stride()};
  }

  // out = dropout(x) + addend, where all three start at the block, and the last two share a stride.
  template <class Out>
  void mask(const Arguments& at, const Block& block, const Matrix& x, Out* out, int64_t stride,
            const float* addend) const {
    const auto* bytes = static_cast<const std::byte*>(x.data);
    visit_floats(bytes, x.dtype == DType::bf16, [&](const auto* from) HWY_ATTR {
      for (int64_t row = 0; row < block.rows; ++row) {
        mask_row(at.in<uint32_t>(0)[block.row + row], at.in<uint32_t>(1)[block.row + row],
                 at.in<uint32_t>(2) + block.column, block.columns, from + row * x.stride,
                 out + row * stride, addend == nullptr ? nullptr : addend + row * stride);
      }
    });
  }

  template <class In, class Out>
  void mask_row(uint32_t factor, uint32_t offset, const uint32_t* column_keys, int64_t count,
                const In* x, Out* out, const float* addend) const {
    for_lanes(count, [=, lowest = lowest_kept_, gain = gain_](auto d, int64_t i) HWY_ATTR {
      const hn::RebindToUnsigned<decltype(d)> du;
      const hn::RebindToSigned<decltype(d)> di;
      const auto hash = hn::LoadU(du, column_keys + i) * hn::Set(du, factor) + hn::Set(du, offset);
      const auto is_dropped = hn::RebindMask(d, hn::BitCast(di, hash) < hn::Set(di, lowest));
      const auto kept = hn::IfThenZeroElse(is_dropped, load(d, x + i) * hn::Set(d, gain));
      store(addend == nullptr ? kept : kept + load(d, addend + i), d, out + i);
    });
  }

  int64_t rows_, columns_;
  Types types_;
  Shape result_;
  bool is_result_narrow_;
  int addend_;
  int32_t lowest_kept_;
  float gain_;
  bool allow_bf16_;
};

}  // namespace

Prepared prepare_dropout(const Call& call) {
  const auto run = &call.op == &op::dropout                     ? &Dropout::plain
                   : &call.op == &op::dropout_linear            ? &Dropout::linear
                   : &call.op == &op::dropout_linear_input_grad ? &Dropout::input_grad
                                                                : &Dropout::weight_grad;
  Kernel kernel{std::bind_front(run, Dropout(call)), over_addend(call)};
  if (&call.op == &op::dropout && call.inputs[3] == call.outputs[0])
    kernel.in_place.push_back({3, 0});
  return kernel;
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(prepare_dropout);

// An empty sum is left to the decomposition.
Prepared any_dropout(const Call& call) {
  const DType dtype = call.outputs[0].dtype;
  const bool is_taken = dtype == DType::f32 || (dtype == DType::bf16 && &call.op == &op::dropout);
  if (!is_taken || call.inputs[2].elements() == 0 || call.inputs[3].elements() == 0)
    return std::nullopt;
  return HWY_DYNAMIC_DISPATCH(prepare_dropout)(call);
}

const Registration kDropoutKernel{op::dropout, any_dropout, {0b1000, 1}};
const Registration kDropoutLinearKernel{op::dropout_linear, any_dropout, {0b11000}};
const Registration kDropoutInputGradKernel{op::dropout_linear_input_grad, any_dropout, {0b11000}};
const Registration kDropoutWeightGradKernel{op::dropout_linear_weight_grad, any_dropout, {0b11000}};

}  // namespace proa::cpu_kernels
#endif
