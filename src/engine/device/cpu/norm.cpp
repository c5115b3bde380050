// The CPU's RMS norm and layer norm, forward and backward.
#include <cmath>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

struct Norm {
  explicit Norm(const Call& call)
      : width(call.inputs[0].shape.back()),
        rows(width == 0 ? 0 : call.inputs[0].elements() / width),
        grain(std::max<int64_t>(kGrain / (width + 1), 16)),
        epsilon(static_cast<float>(call.attributes[attr::epsilon])),
        centered(call.attributes[attr::centered]),
        is_x_narrow(call.inputs[0].dtype == DType::bf16),
        is_dy_narrow(call.inputs.size() > 2 && call.inputs[2].dtype == DType::bf16),
        is_result_narrow(call.outputs[0].dtype == DType::bf16) {}

  int64_t width, rows, grain;
  float epsilon;
  bool centered;
  bool is_x_narrow, is_dy_narrow, is_result_narrow;
};

// One row of x. Its statistics cost less to compute again than to store.
template <class X>
struct Row {
  HWY_INLINE Row(const Norm& norm, const X* values) : x(values) {
    if (norm.centered) {
      mean = sum_lanes(norm.width, [&](auto d, int64_t i) HWY_ATTR { return unit(d, i); }) /
             norm.width;
    }
    const float squares =
        sum_lanes(norm.width, [&](auto d, int64_t i) HWY_ATTR { return unit(d, i) * unit(d, i); });
    gain = 1 / std::sqrt(squares / norm.width + norm.epsilon);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> unit(D d, int64_t i) const {
    return (load(d, x + i) - hn::Set(d, mean)) * hn::Set(d, gain);
  }

  const X* x;
  float mean = 0;
  float gain = 1;
};

template <class X, class Y>
void forward_row(const Norm& norm, const X* x, const float* scale, Y* y) {
  const Row row(norm, x);
  for_lanes(norm.width, [=](auto d, int64_t i)
                            HWY_ATTR { store(row.unit(d, i) * load(d, scale + i), d, y + i); });
}

void forward_rows(const Norm& norm, const Arguments& arguments, int64_t begin, int64_t end) {
  visit_floats(arguments.in(0), norm.is_x_narrow, [&](const auto* x) {
    visit_floats(arguments.out(0), norm.is_result_narrow, [&](auto* y) {
      for (int64_t at = begin * norm.width; at < end * norm.width; at += norm.width)
        forward_row(norm, x + at, arguments.in<float>(1), y + at);
    });
  });
}

template <class X, class Dy, class Dx>
void backward_row(const Norm& norm, const X* x, const float* scale, const Dy* dy,
                  const float* addend, Dx* dx, float* d_scale) {
  const Row row(norm, x);
  const auto d_unit = [=](auto d, int64_t i)
                          HWY_ATTR { return load(d, dy + i) * load(d, scale + i); };
  const float mean = norm.centered ? sum_lanes(norm.width, d_unit) / norm.width : 0;
  const float along =
      sum_lanes(norm.width,
                [=](auto d, int64_t i) HWY_ATTR { return d_unit(d, i) * row.unit(d, i); }) /
      norm.width;
  for_lanes(norm.width, [=](auto d, int64_t i) HWY_ATTR {
    const auto unit = row.unit(d, i);
    if (d_scale != nullptr) {
      hn::StoreU(hn::MulAdd(load(d, dy + i), unit, load(d, d_scale + i)), d, d_scale + i);
    }
    const auto across = hn::NegMulAdd(unit, hn::Set(d, along), d_unit(d, i) - hn::Set(d, mean));
    const auto start = addend == nullptr ? hn::Zero(d) : load(d, addend + i);
    store(hn::MulAdd(across, hn::Set(d, row.gain), start), d, dx + i);
  });
}

// Each task sums its own rows' share of d scale; the shares are then added in order.
void backward(const Norm& norm, int addend, bool scale_grad, const Arguments& arguments) {
  auto* shares = reinterpret_cast<float*>(arguments.scratch);
  parallel_ranges(norm.rows, norm.grain, [&](int64_t begin, int64_t end) {
    float* share = scale_grad ? shares + begin / norm.grain * norm.width : nullptr;
    if (scale_grad) std::fill_n(share, norm.width, 0.0F);
    const auto each_row = [&](const auto* x, const auto* dy, auto* dx) {
      for (int64_t at = begin * norm.width; at < end * norm.width; at += norm.width) {
        backward_row(norm, x + at, arguments.in<float>(1), dy + at,
                     addend < 0 ? nullptr : arguments.in<float>(addend) + at, dx + at, share);
      }
    };
    visit_floats(arguments.in(0), norm.is_x_narrow, [&](const auto* x) {
      visit_floats(arguments.in(2), norm.is_dy_narrow, [&](const auto* dy) {
        visit_floats(arguments.out(0), norm.is_result_narrow,
                     [&](auto* dx) { each_row(x, dy, dx); });
      });
    });
  });
  if (!scale_grad) return;
  float* total = arguments.out<float>(1);
  std::fill_n(total, norm.width, 0.0F);
  for (int64_t task = 0; task < ceil_div(norm.rows, norm.grain); ++task) {
    add_to(total, shares + task * norm.width, norm.width);
  }
}

}  // namespace

Prepared prepare_norm(const Call& call) {
  const auto run = [norm = Norm(call)](const Arguments& arguments) {
    parallel_ranges(norm.rows, norm.grain,
                    [&](int64_t begin, int64_t end) { forward_rows(norm, arguments, begin, end); });
  };
  return Kernel{run, {{0, 0}}};
}

Prepared prepare_norm_grad(const Call& call) {
  const Norm norm(call);
  const bool scale_grad = call.attributes[attr::scale_grad];
  Kernel kernel{[=, addend = addend_index(call)](const Arguments& arguments) {
                  backward(norm, addend, scale_grad, arguments);
                },
                over_addend(call)};
  kernel.in_place.push_back({2, 0});
  if (scale_grad) kernel.scratch_bytes = ceil_div(norm.rows, norm.grain) * call.inputs[1].bytes();
  return kernel;
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(norm)
PROA_FLOAT_KERNEL(norm_grad)

const Registration kNormKernel{op::norm, norm, {1, 1}};
const Registration kNormGradKernel{op::norm_grad, norm_grad, {0b101, 1}};

}  // namespace proa::cpu_kernels
#endif
