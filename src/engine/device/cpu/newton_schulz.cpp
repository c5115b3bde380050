// The CPU's Newton-Schulz iteration. A step multiplies X by Z = a + b R + c R^2, where R = X X^T,
// and so takes R to Z R Z. A run of steps therefore needs only these small matrices, and X is
// multiplied once, by the product of the Zs. All are symmetric, so half of each is computed.
#include "engine/ops/newton_schulz.h"
#include "core/threads.h"
#include "engine/device/cpu/gemm.h"
#include "engine/device/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/newton_schulz.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// A run magnifies the rounding of R by the square of the product of its steps' a. This limit on
// that product keeps float32's error near that of single steps.
constexpr double kMostGrowth = 50;

// A symmetric product is computed in bands of this many columns, each from the diagonal down.
constexpr int64_t kBand = 64;

// X is multiplied in place, through a buffer that holds this much of its longer side.
constexpr int64_t kPiece = 480;

class NewtonSchulz {
 public:
  explicit NewtonSchulz(const Call& call)
      : matrices_(call.inputs[0].shape[0]),
        rows_(call.inputs[0].shape[1]),
        columns_(call.inputs[0].shape[2]),
        side_(std::min(rows_, columns_)),
        length_(std::max(rows_, columns_)),
        stride_(round_up(side_, 32) + 16),  // Such rows fall in different cache sets.
        steps_(newton_schulz_steps(call.attributes)),
        workers_(matrices_ < thread_count() ? 1 : thread_count()),
        allow_bf16_(call.attributes[attr::allow_bf16]) {}

  int64_t scratch_bytes() const { return workers_ * scratch_floats() * sizeof(float); }

  void operator()(const Arguments& arguments) const {
    const auto work = [&](int64_t worker) {
      for (int64_t i = worker; i < matrices_; i += workers_) {
        iterate(arguments.in<float>(0) + i * rows_ * columns_,
                arguments.out<float>(0) + i * rows_ * columns_,
                reinterpret_cast<float*>(arguments.scratch) + worker * scratch_floats());
      }
    };
    workers_ == 1 ? work(0) : parallel_for(workers_, work);
  }

 private:
  int64_t scratch_floats() const {
    return 4 * side_ * stride_ + round_up(side_ * std::min(kPiece, length_), 16);
  }

  Matrix square(const float* data) const { return {data, DType::f32, stride_}; }

  void iterate(const float* x, float* result, float* scratch) const {
    const auto take = [&] { return std::exchange(scratch, scratch + side_ * stride_); };
    float* gram = take();
    float* factor = take();
    float* total = take();
    float* spare = take();
    const bool is_tall = rows_ > columns_;
    const float gain = 1 / frobenius_norm(x);
    for (size_t step = 0; step < steps_.size(); x = result) {
      const bool is_first = step == 0;
      multiply_symmetric(
          {{x, DType::f32, columns_, is_tall}, {x, DType::f32, columns_, !is_tall}, length_}, gram);
      if (is_first) scale(gram, gain * gain);
      const size_t end = end_of_run(step);
      polynomial(gram, step, total);
      for (const float* last = total; ++step < end; last = factor) {
        multiply_symmetric({square(gram), square(last), side_}, spare);
        multiply_symmetric({square(last), square(spare), side_}, gram);
        polynomial(gram, step, factor);
        multiply_symmetric({square(factor), square(total), side_}, spare);
        std::swap(total, spare);
      }
      if (is_first) scale(total, gain);
      apply(total, x, result, scratch);
    }
  }

  // In bfloat16, R is too coarse to be iterated, and each step is a run.
  size_t end_of_run(size_t step) const {
    double growth = std::fabs(steps_[step][0]);
    while (++step < steps_.size() && !allow_bf16_) {
      growth *= std::fabs(steps_[step][0]);
      if (growth > kMostGrowth) break;
    }
    return step;
  }

  // Multiplies x by a symmetric factor along its shorter side. The result may be x itself.
  void apply(const float* factor, const float* x, float* result, float* buffer) const {
    for (int64_t first = 0; first < length_; first += kPiece) {
      const int64_t count = std::min(kPiece, length_ - first);
      if (rows_ > columns_) {
        const Matrix piece{x + first * side_, DType::f32, side_};
        multiply({piece, square(factor), side_}, count, side_, buffer, side_);
        std::copy_n(buffer, count * side_, result + first * side_);
      } else {
        const Matrix piece{x + first, DType::f32, length_};
        multiply({square(factor), piece, side_}, side_, count, buffer, count);
        for (int64_t row = 0; row < side_; ++row)
          std::copy_n(buffer + row * count, count, result + row * length_ + first);
      }
    }
  }

  float frobenius_norm(const float* x) const {
    double total = 0;
    for (const float* row = x; row < x + rows_ * columns_; row += columns_) {
      total += sum_lanes(columns_, [row](auto d, int64_t i)
                                       HWY_ATTR { return load(d, row + i) * load(d, row + i); });
    }
    return static_cast<float>(std::max(std::sqrt(total), kSmallestFrobeniusNorm));
  }

  // out = own out + other term
  void blend(float* out, float own, const float* term, float other) const {
    parallel_ranges(side_, kGrain / side_, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t at = begin * stride_; at < end * stride_; at += stride_) {
        for_lanes(side_, [=](auto d, int64_t i) HWY_ATTR {
          const auto scaled = load(d, term + at + i) * hn::Set(d, other);
          hn::StoreU(hn::MulAdd(load(d, out + at + i), hn::Set(d, own), scaled), d, out + at + i);
        });
      }
    });
  }

  void scale(float* matrix, float factor) const { blend(matrix, factor, matrix, 0); }

  void polynomial(const float* gram, size_t step, float* out) const {
    const auto [a, b, c] = steps_[step];
    multiply_symmetric({square(gram), square(gram), side_}, out);
    blend(out, static_cast<float>(c), gram, static_cast<float>(b));
    for (int64_t i = 0; i < side_; ++i) out[i * stride_ + i] += static_cast<float>(a);
  }

  void multiply(const Product& product, int64_t rows, int64_t columns, float* out,
                int64_t stride) const {
    gemm({{&product, 1}, rows, columns, out, stride, nullptr, 0, allow_bf16_});
  }

  void multiply_symmetric(const Product& whole, float* out) const {
    for (int64_t first = 0; first < side_; first += kBand) {
      const int64_t width = std::min(kBand, side_ - first);
      const int64_t below = side_ - first - width;
      float* corner = out + first * stride_ + first;
      multiply({whole.a.from(first, 0), whole.b.from(0, first), whole.depth}, width + below, width,
               corner, stride_);
      transpose(corner + width * stride_, stride_, below, width, corner + width, stride_);
    }
  }

  int64_t matrices_, rows_, columns_, side_, length_, stride_;
  NewtonSchulzSteps steps_;
  int64_t workers_;
  bool allow_bf16_;
};

}  // namespace

Prepared prepare_newton_schulz(const Call& call) {
  const NewtonSchulz iteration(call);
  return Kernel{iteration, {{0, 0}}, iteration.scratch_bytes()};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(newton_schulz)

const Registration kNewtonSchulzKernel{op::newton_schulz, newton_schulz};

}  // namespace proa::cpu_kernels
#endif
