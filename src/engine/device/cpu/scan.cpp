// The CPU's prefix sums and products, a row at a time.
#include <complex>
#include <functional>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/products.h"
#include "engine/ops/scan.h"

namespace proa::cpu_kernels {
namespace {

// `step` is 1 or -1. A wider total has digits to spare, so it takes four terms at a time, and waits
// for a quarter as many results.
template <class Total, class Join, class T>
void scan_row(const T* in, T* out, int64_t length, int64_t step) {
  const Join join;
  Total total(std::is_same_v<Join, std::plus<>> ? 0 : 1);
  int64_t i = 0;
  for (; !std::is_same_v<T, Total> && length >= 4; length -= 4, i += 4 * step) {
    const Total one = in[i];
    const Total two = join(one, Total(in[i + step]));
    const Total three = join(two, Total(in[i + 2 * step]));
    const Total four = join(three, Total(in[i + 3 * step]));
    out[i] = static_cast<T>(join(total, one));
    out[i + step] = static_cast<T>(join(total, two));
    out[i + 2 * step] = static_cast<T>(join(total, three));
    out[i + 3 * step] = static_cast<T>(total = join(total, four));
  }
  for (; length > 0; --length, i += step)
    out[i] = static_cast<T>(total = join(total, Total(in[i])));
}

template <class Join, class T, class Total = T>
Kernel scan_rows(const Call& call) {
  const bool backward = call.attributes[attr::reverse];
  const int64_t length = call.inputs[0].shape.back();
  return {[=, rows = call.inputs[0].elements() / length](const Arguments& arguments) {
    parallel_ranges(rows, kGrain / length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first = backward ? (row + 1) * length - 1 : row * length;
        scan_row<Total, Join>(arguments.in<T>(0) + first, arguments.out<T>(0) + first, length,
                              backward ? -1 : 1);
      }
    });
  }};
}

template <class Join>
Prepared prepare_scan(const Call& call) {
  switch (call.inputs[0].dtype) {
    case DType::i64: return scan_rows<Join, uint64_t>(call);
    case DType::f32: return scan_rows<Join, float, double>(call);
    case DType::f64: return scan_rows<Join, double>(call);
    case DType::c64: return scan_rows<Join, std::complex<float>, std::complex<double>>(call);
    case DType::c128: return scan_rows<Join, std::complex<double>>(call);
    default: return std::nullopt;
  }
}

const Registration kRunningSumKernel{op::running_sum, prepare_scan<std::plus<>>};
const Registration kRunningProductKernel{op::running_product, prepare_scan<std::multiplies<>>};

}  // namespace

}  // namespace proa::cpu_kernels
