// How products address and pack operands whose type is known only when they run.
#if defined(PROA_MATRIX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PROA_MATRIX_INL_H
#undef PROA_MATRIX_INL_H
#else
#define PROA_MATRIX_INL_H
#endif

#include "core/buffer.h"
#include "core/shape.h"
#include "engine/device/cpu/gemm.h"
#include "engine/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

// Calls action(pointer) with the matrix's address, in its own type.
template <class Action>
HWY_INLINE void visit(const Matrix& matrix, const Action& action) {
  const void* data = matrix.data;
  switch (matrix.dtype) {
    case DType::bf16: return action(static_cast<const hwy::bfloat16_t*>(data));
    case DType::f16: return action(static_cast<const hwy::float16_t*>(data));
    default: return action(static_cast<const float*>(data));
  }
}

// Copies a right operand of depth x width to a row-major panel of words.
template <class Words>
void pack_panel(const Matrix& matrix, int64_t depth, int64_t width, float* panel,
                int64_t panel_stride) {
  visit(matrix, [&](const auto* from) HWY_ATTR {
    if (matrix.transposed) {
      Words::pack_panel_transposed(from, matrix.stride, width, depth, panel, panel_stride);
    } else {
      Words::pack_panel(from, matrix.stride, depth, width, panel, panel_stride);
    }
  });
}

// Returns a stretch without its right operand. Rows that are words already are read in place, and
// others are packed into `room`, with their rows or their depth padded to whole vectors. A
// transposed matrix is always packed: a column of it would take a cache line for each element.
template <class Words>
Stretch left_operand(const Matrix& matrix, int64_t rows, int64_t depth, float* room) {
  const int64_t words = ceil_div(depth, Words::kPerWord);
  if (matrix.transposed) {
    const int64_t step = round_up(rows, kLanes);
    pack_panel<Words>({matrix.data, matrix.dtype, matrix.stride}, depth, rows, room, step);
    return {.a = room, .a_row = 1, .a_step = step, .depth = words};
  }
  Stretch stretch{.a = room, .a_row = round_up(words, kLanes), .a_step = 1, .depth = words};
  visit(matrix, [&](const auto* from) HWY_ATTR {
    if (!Words::are_words(from, matrix.stride, depth))
      return Words::pack_along(from, matrix.stride, rows, depth, room, stretch.a_row);
    stretch.a = reinterpret_cast<const float*>(from);
    stretch.a_row = matrix.stride / Words::kPerWord;
  });
  return stretch;
}

inline Destination destination_of(const Gemm& problem) {
  return {problem.out, problem.out_stride, problem.addend, problem.addend_stride,
          problem.out_dtype == DType::bf16};
}

// A result that is summed in several passes. All but the last write float32: to the result itself
// or, if that is narrower, to this thread's own memory.
class PartialSums {
 public:
  PartialSums(const Destination& result, int64_t rows, int64_t columns)
      : result_(result), rows_(rows), columns_(columns) {}

  Destination next(bool is_last) {
    thread_local Workspace memory;
    Destination to = result_;
    if (to.rounds && !is_last) {
      to = {memory.reserve<float>(rows_ * columns_), columns_, to.addend, to.addend_stride};
    }
    result_.addend = static_cast<const float*>(to.out);
    result_.addend_stride = to.out_stride;
    return to;
  }

 private:
  Destination result_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
