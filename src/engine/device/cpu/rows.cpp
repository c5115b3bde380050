// Kernels that copy or add whole runs of elements, in any type.
#include <array>
#include <cstring>

#include "core/scalar.h"
#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/cpu/loops.h"
#include "engine/device/cpu/matrix_copy.h"
#include "engine/device/operands.h"
#include "engine/ops/creation.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/gather_columns.h"
#include "engine/ops/indexing.h"
#include "engine/ops/movement.h"

namespace proa::cpu_kernels {
namespace {

int64_t row_bytes(const TensorType& type) {
  return inner_size(type, 1) * size_of(type.dtype);
}

[[noreturn]] void refuse_row(std::string_view op, int64_t index, int64_t rows) {
  throw IndexError("{}: index {} is outside the {} rows", op, index, rows);
}

int64_t checked_row(std::string_view op, int32_t index, int64_t rows) {
  if (index < 0 || index >= rows) refuse_row(op, index, rows);
  return index;
}

void combine(Loop loop, std::byte* total, const std::byte* term, int64_t count) {
  const std::array<const void*, 2> in{total, term};
  loop(in.data(), total, count);
}

Prepared prepare_iota(const Call& call) {
  const int64_t count = call.outputs[0].elements();
  return visit_dtype(call.outputs[0].dtype, [&]<class T>(T) {
    return Kernel{[count](const Arguments& arguments) {
      for (int64_t i = 0; i < count; ++i) arguments.out<T>(0)[i] = convert<T>(i);
    }};
  });
}

Prepared prepare_concat(const Call& call) {
  const int64_t axis = call.attributes[attr::axis];
  const TensorType& result = call.outputs[0];
  const int64_t rows = element_count({result.shape.begin(), result.shape.begin() + axis});
  const int64_t total = inner_size(result, axis);
  const int64_t size = size_of(result.dtype);
  const MatrixCopy copy = find_matrix_copy(size);
  Shape widths;
  for (const TensorType& part : call.inputs) widths.push_back(inner_size(part, axis));
  // Few rows are each cut into shares, so that all threads take part.
  const int64_t shares = std::clamp<int64_t>(total / (kGrain * std::ssize(widths)), 1, 64);
  const int64_t band = std::max<int64_t>(kGrain / total, 1);
  return Kernel{[=](const Arguments& arguments) {
    parallel_for(ceil_div(rows, band) * shares, [&](int64_t task) {
      const int64_t row = task / shares * band;
      std::byte* out = arguments.out(0) + row * total * size;
      for (size_t part = 0; part < widths.size(); out += widths[part++] * size) {
        const int64_t width = widths[part];
        const int64_t begin = width * (task % shares) / shares;
        const int64_t end = width * (task % shares + 1) / shares;
        copy({arguments.in(part) + (row * width + begin) * size, std::min(band, rows - row),
              end - begin, width, 1},
             out + begin * size, total);
      }
    });
  }};
}

// `Bytes` is the size of a row if that is one small element, which is then copied without a call.
template <int64_t Bytes>
void gather_rows(const Arguments& arguments, int64_t rows, int64_t any_bytes, int64_t begin,
                 int64_t end) {
  const int64_t bytes = Bytes > 0 ? Bytes : any_bytes;
  const std::byte* table = arguments.in(0);
  const auto* indices = arguments.in<int32_t>(1);
  std::byte* out = arguments.out(0);
  for (int64_t i = begin; i < end; ++i)
    std::memcpy(out + i * bytes, table + checked_row("gather", indices[i], rows) * bytes, bytes);
}

Prepared prepare_gather(const Call& call) {
  const int64_t rows = call.inputs[0].shape[0];
  const int64_t count = call.inputs[1].elements();
  const int64_t bytes = row_bytes(call.inputs[0]);
  const auto copy = bytes == 4 ? gather_rows<4> : bytes == 8 ? gather_rows<8> : gather_rows<0>;
  return Kernel{[=](const Arguments& arguments) {
    parallel_ranges(count, 4 * kGrain / bytes,
                    [&](int64_t begin, int64_t end) { copy(arguments, rows, bytes, begin, end); });
  }};
}

template <int64_t Bytes>
void gather_from_row(const std::byte* row, int64_t width, const int64_t* places, int64_t count,
                     std::byte* out) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = places[i] + (places[i] < 0 ? width : 0);
    if (place < 0 || place >= width) refuse_row("gather", places[i], width);
    std::memcpy(out + i * Bytes, row + place * Bytes, Bytes);
  }
}

Prepared prepare_gather_columns(const Call& call) {
  const int64_t size = size_of(call.inputs[0].dtype);
  if (size != 4 && size != 8) return std::nullopt;
  const auto copy = size == 4 ? gather_from_row<4> : gather_from_row<8>;
  const int64_t width = call.inputs[0].shape[1];
  const int64_t taken = call.outputs[0].shape[1];
  return Kernel{[=, count = call.outputs[0].elements()](const Arguments& arguments) {
    parallel_ranges(count, kGrain, [&](int64_t at, int64_t end) {
      for (int64_t run = 0; at < end; at += run) {
        run = std::min(end - at, taken - at % taken);
        copy(arguments.in(0) + at / taken * width * size, width, arguments.in<int64_t>(1) + at, run,
             arguments.out(0) + at * size);
      }
    });
  }};
}

Prepared prepare_scatter(const Call& call) {
  const int64_t rows = call.inputs[0].shape[0];
  const int64_t count = call.inputs[1].elements();
  const int64_t bytes = row_bytes(call.inputs[0]);
  const auto run = [=](const Arguments& arguments) {
    std::byte* table = arguments.out(0);
    if (table != arguments.in(0)) std::memcpy(table, arguments.in(0), rows * bytes);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = checked_row("scatter", arguments.in<int32_t>(1)[i], rows);
      std::memcpy(table + row * bytes, arguments.in(2) + i * bytes, bytes);
    }
  };
  return Kernel{run, {{0, 0}}};
}

// Each task owns a run of the result's rows, so that repeated indices add up in a fixed order.
Prepared prepare_scatter_add(const Call& call) {
  const TensorType& result = call.outputs[0];
  const int64_t rows = result.shape[0];
  const int64_t count = call.inputs[1].elements();
  const int64_t width = inner_size(result, 1);
  const int64_t bytes = row_bytes(result);
  const Loop add = find_loop(op::add, result.dtype, result.dtype);
  const int addend = addend_index(call);
  const int64_t grain = count * width < 4 * kGrain ? rows : ceil_div(rows, thread_count());
  const auto run = [=](const Arguments& arguments) {
    parallel_ranges(rows, grain, [&](int64_t begin, int64_t end) {
      std::byte* table = arguments.out(0);
      const int64_t own = (end - begin) * bytes;
      if (addend < 0) {
        std::memset(table + begin * bytes, 0, own);
      } else if (table != arguments.in(addend)) {
        std::memcpy(table + begin * bytes, arguments.in(addend) + begin * bytes, own);
      }
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = checked_row("scatter_add", arguments.in<int32_t>(1)[i], rows);
        if (row < begin || row >= end) continue;
        combine(add, table + row * bytes, arguments.in(0) + i * bytes, width);
      }
    });
  };
  return Kernel{run, over_addend(call)};
}

const Registration kIotaKernel{op::iota, prepare_iota};
const Registration kConcatKernel{op::concat, prepare_concat};
const Registration kGatherKernel{op::gather, prepare_gather};
const Registration kGatherColumnsKernel{op::gather_columns, prepare_gather_columns};
const Registration kScatterKernel{op::scatter, prepare_scatter};
const Registration kScatterAddKernel{op::scatter_add, prepare_scatter_add};

}  // namespace

}  // namespace proa::cpu_kernels
