// The CPU's prefix sums, a row at a time.
#include <complex>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/scan.h"

namespace proa::cpu_kernels {
namespace {

// `step` is 1 or -1. A wider total has digits to spare, so it takes four terms at a time, and waits
// for a quarter as many additions.
template <class Total, class T>
void add_up(const T* in, T* out, int64_t length, int64_t step) {
  Total total{};
  int64_t i = 0;
  for (; !std::is_same_v<T, Total> && length >= 4; length -= 4, i += 4 * step) {
    const Total one = in[i];
    const Total two = one + Total(in[i + step]);
    const Total three = two + Total(in[i + 2 * step]);
    const Total four = three + Total(in[i + 3 * step]);
    out[i] = static_cast<T>(total + one);
    out[i + step] = static_cast<T>(total + two);
    out[i + 2 * step] = static_cast<T>(total + three);
    out[i + 3 * step] = static_cast<T>(total += four);
  }
  for (; length > 0; --length, i += step) out[i] = static_cast<T>(total += in[i]);
}

template <class T, class Total = T>
Kernel running_sums(const Call& call) {
  const bool backward = call.attributes[attr::reverse];
  const int64_t length = call.inputs[0].shape.back();
  return {[=, rows = call.inputs[0].elements() / length](const Arguments& arguments) {
    parallel_ranges(rows, kGrain / length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first = backward ? (row + 1) * length - 1 : row * length;
        add_up<Total>(arguments.in<T>(0) + first, arguments.out<T>(0) + first, length,
                      backward ? -1 : 1);
      }
    });
  }};
}

Prepared prepare_running_sum(const Call& call) {
  switch (call.inputs[0].dtype) {
    case DType::i64: return running_sums<uint64_t>(call);
    case DType::f32: return running_sums<float, double>(call);
    case DType::f64: return running_sums<double>(call);
    case DType::c64: return running_sums<std::complex<float>, std::complex<double>>(call);
    case DType::c128: return running_sums<std::complex<double>>(call);
    default: return std::nullopt;
  }
}

const Registration kRunningSumKernel{op::running_sum, prepare_running_sum};

}  // namespace

}  // namespace proa::cpu_kernels
