// The CPU's Fourier transform, which reduces any length to those of butterflies.h. Debian has no
// library for it that is both vectorized and permissively licensed.
#include <map>
#include <mutex>

#include "core/host_memory.h"
#include "core/threads.h"
#include "engine/device/cpu/butterflies.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/cpu/loops.h"
#include "engine/device/cpu/matrix_copy.h"
#include "engine/ops/complex.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/real_fourier.h"

namespace proa::cpu_kernels {
namespace {

// Up to this length, a vector's worth of rows stays in a core's own cache.
constexpr int64_t kLongestInLanes = 4096;

bool has_only_radices(int64_t length) {
  for (const int64_t radix : kRadices) {
    while (length % radix == 0) length /= radix;
  }
  return length == 1;
}

// Returns the least product of 2, 3 and 5 that is long enough. Those have the cheapest butterflies.
int64_t next_fast_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t fives = 1; fives <= 25; fives *= 5) {
    for (int64_t odd = fives; odd <= 27; odd *= 3)
      best = std::min<int64_t>(best, odd * std::bit_ceil<uint64_t>(ceil_div(least, odd)));
  }
  return best;
}

// Tables take longer to make than to use, so they are kept, and not by kernels, which may be many.
template <class Plan>
std::shared_ptr<const Plan> plan_for(int64_t length) {
  constexpr int64_t kMostPoints = 1 << 22;
  static std::recursive_mutex mutex;
  static std::map<int64_t, std::shared_ptr<const Plan>> plans;
  static int64_t points = 0;
  const std::lock_guard lock(mutex);
  if (const auto known = plans.find(length); known != plans.end()) return known->second;
  if (points > kMostPoints) {
    plans.clear();
    points = 0;
  }
  std::shared_ptr<const Plan> plan = Plan::make(length);
  points += length;
  return plans[length] = std::move(plan);
}

// Memory for complex numbers, for as long as it is in scope.
template <class Z>
struct Points {
  explicit Points(int64_t count) : buffer(recycled_buffer(count * sizeof(Z))) {}

  BufferPtr buffer;
  Z* data = reinterpret_cast<Z*>(buffer->data());
};

// The transform of rows of one length.
template <class R>
class FourierPlan {
 public:
  using Z = std::complex<R>;

  virtual ~FourierPlan() = default;

  static std::unique_ptr<FourierPlan> make(int64_t length);

  // `out` may be `in`.
  virtual void run(const Z* in, Z* out, int64_t rows, bool inverse) const = 0;

  // The rows that a task should have, to fill the vectors. A long row is itself shared by threads.
  virtual int64_t rows_at_once() const = 0;
};

// The inverse is the same transform, with all points but the first in reverse order.
template <class Z>
void reverse_if(bool inverse, Z* row, int64_t length) {
  if (inverse) std::reverse(row + 1, row + length);
}

template <class Z>
void multiply_points(const Z* a, const Z* b, Z* out, int64_t count) {
  static const Loop loop = find_loop(op::multiply, dtype_of<Z>(), dtype_of<Z>());
  parallel_ranges(count, kGrain, [&](int64_t begin, int64_t end) {
    const std::array<const void*, 2> in{a + begin, b + begin};
    loop(in.data(), out + begin, end - begin);
  });
}

template <class R, class Z = std::complex<R>>
class ShortPlan final : public FourierPlan<R> {
 public:
  explicit ShortPlan(int64_t length)
      : length_(length), transform_(fourier_loops<R>().plan(length)) {}

  int64_t rows_at_once() const override { return round_up(kLongestInLanes / length_, lanes_); }

  void run(const Z* in, Z* out, int64_t rows, bool inverse) const override {
    parallel_ranges(rows, rows_at_once(), [&](int64_t begin, int64_t end) {
      transform_->run(in + begin * length_, out + begin * length_, end - begin, inverse);
    });
  }

  const LaneTransform<R>& in_lanes() const { return *transform_; }

 private:
  int64_t length_;
  int64_t lanes_ = fourier_loops<R>().lanes;
  std::unique_ptr<LaneTransform<R>> transform_;
};

// Bailey's six steps: a long row is a matrix, whose columns and then rows are transformed.
template <class R, class Z = std::complex<R>>
class LongPlan final : public FourierPlan<R> {
 public:
  explicit LongPlan(int64_t length) : height_(std::llround(std::sqrt(length))) {
    while (length % height_ != 0) --height_;
    width_ = length / height_;
    columns_ = plan_for<FourierPlan<R>>(height_);
    rows_ = plan_for<FourierPlan<R>>(width_);
    twiddles_.resize(length);
    parallel_for(width_, [&](int64_t column) {
      for (int64_t k = 0; k < height_; ++k)
        twiddles_[column * height_ + k] = Z(root_of_unity(column * k, length));
    });
  }

  int64_t rows_at_once() const override { return 1; }

  void run(const Z* in, Z* out, int64_t rows, bool inverse) const override {
    const int64_t length = height_ * width_;
    parallel_for(rows, [&](int64_t row) {
      const Points<Z> matrix(length);
      Z* const between = matrix.data;
      parallel_ranges(width_, kBand, [&](int64_t begin, int64_t end) {
        Z* band = between + begin * height_;
        copy_({in + row * length + begin, end - begin, height_, 1, width_}, band, height_);
        columns_->run(band, band, end - begin, false);
        multiply_points(band, &twiddles_[begin * height_], band, (end - begin) * height_);
      });
      parallel_ranges(height_, kBand, [&](int64_t begin, int64_t end) {
        const Points<Z> own((end - begin) * width_);
        Z* const band = own.data;
        copy_({between + begin, end - begin, width_, 1, height_}, band, width_);
        rows_->run(band, band, end - begin, false);
        copy_({band, width_, end - begin, 1, width_}, out + row * length + begin, height_);
      });
      reverse_if(inverse, out + row * length, length);
    });
  }

 private:
  static constexpr int64_t kBand = 16;  // This many rows fill the widest vectors.

  int64_t height_, width_;
  std::shared_ptr<const FourierPlan<R>> columns_, rows_;
  std::vector<Z> twiddles_;
  MatrixCopy copy_ = find_matrix_copy(sizeof(Z));
};

// Bluestein's algorithm: a transform of any length is a convolution with a chirp, which is computed
// by transforms of a longer and better length.
template <class R, class Z = std::complex<R>>
class ChirpPlan final : public FourierPlan<R> {
 public:
  explicit ChirpPlan(int64_t length)
      : length_(length),
        padded_(next_fast_length(2 * length - 1)),
        inner_(plan_for<FourierPlan<R>>(padded_)),
        chirp_(length),
        spectrum_(padded_) {
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      const std::complex<double> root = root_of_unity(square, 2 * length);
      chirp_[k] = Z(root);
      spectrum_[k] = spectrum_[(padded_ - k) % padded_] =
          Z(std::conj(root) / static_cast<double>(padded_));
    }
    inner_->run(spectrum_.data(), spectrum_.data(), 1, false);
  }

  int64_t rows_at_once() const override { return inner_->rows_at_once(); }

  void run(const Z* in, Z* out, int64_t rows, bool inverse) const override {
    parallel_ranges(rows, rows_at_once(), [&](int64_t begin, int64_t end) {
      if (const auto* in_cache = dynamic_cast<const ShortPlan<R>*>(inner_.get())) {
        in_cache->in_lanes().convolve(in + begin * length_, out + begin * length_, end - begin,
                                      chirp_, spectrum_.data());
      } else {
        convolve_long_row(in + begin * length_, out + begin * length_);
      }
      for (int64_t row = begin; row < end; ++row) reverse_if(inverse, out + row * length_, length_);
    });
  }

 private:
  void convolve_long_row(const Z* in, Z* out) const {
    const Points<Z> padded(padded_);
    Z* const work = padded.data;
    multiply_points(in, chirp_.data(), work, length_);
    std::fill(work + length_, work + padded_, Z());
    inner_->run(work, work, 1, false);
    multiply_points(work, spectrum_.data(), work, padded_);
    inner_->run(work, work, 1, true);
    multiply_points(work, chirp_.data(), out, length_);
  }

  int64_t length_, padded_;
  std::shared_ptr<const FourierPlan<R>> inner_;
  std::vector<Z> chirp_, spectrum_;
};

template <class R>
std::unique_ptr<FourierPlan<R>> FourierPlan<R>::make(int64_t length) {
  if (!has_only_radices(length)) return std::make_unique<ChirpPlan<R>>(length);
  if (length > kLongestInLanes) return std::make_unique<LongPlan<R>>(length);
  return std::make_unique<ShortPlan<R>>(length);
}

// Transforms 2n reals as n complex numbers.
template <class R, class Z = std::complex<R>>
class RealPlan {
 public:
  static std::unique_ptr<RealPlan> make(int64_t half) { return std::make_unique<RealPlan>(half); }

  explicit RealPlan(int64_t half)
      : half_(half), inner_(plan_for<FourierPlan<R>>(half)), turns_(half) {
    for (int64_t k = 0; k < half; ++k) turns_[k] = Z(root_of_unity(2 * k + half, 4 * half));
  }

  // The reals lie in pairs, so a row has n complex numbers on one side and n + 1 on the other.
  void run(const Z* in, Z* out, int64_t rows, bool inverse) const {
    parallel_ranges(rows, inner_->rows_at_once(), [&](int64_t begin, int64_t end) {
      inverse ? backward(in + begin * (half_ + 1), out + begin * half_, end - begin)
              : forward(in + begin * half_, out + begin * (half_ + 1), end - begin);
    });
  }

 private:
  void forward(const Z* in, Z* out, int64_t rows) const {
    const Points<Z> paired(rows * half_);
    inner_->run(in, paired.data, rows, false);
    for (const Z* row = paired.data; rows > 0; --rows, row += half_, out += half_ + 1) {
      untangle(row, out, false);
      out[0] = row[0].real() + row[0].imag();
      out[half_] = row[0].real() - row[0].imag();
    }
  }

  void backward(const Z* in, Z* out, int64_t rows) const {
    for (Z* row = out; row < out + rows * half_; row += half_, in += half_ + 1) {
      untangle(in, row, true);
      row[0] = {in[0].real() + in[half_].real(), in[0].real() - in[half_].real()};
    }
    inner_->run(out, out, rows, true);
  }

  void untangle(const Z* in, Z* out, bool inverse) const {
    parallel_ranges(half_ - 1, kGrain, [&](int64_t begin, int64_t end) {
      loops_.untangle(in, turns_.data(), out, half_, begin + 1, end + 1, inverse);
    });
  }

  int64_t half_;
  std::shared_ptr<const FourierPlan<R>> inner_;
  std::vector<Z> turns_;
  FourierLoops<R> loops_ = fourier_loops<R>();
};

template <class Plan, class R, class Z = std::complex<R>>
Kernel transform_rows(int64_t rows, int64_t length, bool inverse) {
  return {[=](const Arguments& arguments) {
    plan_for<Plan>(length)->run(arguments.in<Z>(0), arguments.out<Z>(0), rows, inverse);
  }};
}

Prepared prepare_fourier(const Call& call) {
  const TensorType& type = call.inputs[0];
  const int64_t length = type.shape.back();
  const auto make = type.dtype == DType::c64 ? transform_rows<FourierPlan<float>, float>
                                             : transform_rows<FourierPlan<double>, double>;
  return make(type.elements() / length, length, call.attributes[attr::inverse]);
}

Prepared prepare_real_fourier(const Call& call) {
  const bool inverse = call.attributes[attr::inverse];
  const TensorType& reals = inverse ? call.outputs[0] : call.inputs[0];
  const int64_t length = reals.shape.back();
  if (length % 2 != 0) return std::nullopt;
  const auto make = reals.dtype == DType::f32 ? transform_rows<RealPlan<float>, float>
                                              : transform_rows<RealPlan<double>, double>;
  return make(reals.elements() / length, length / 2, inverse);
}

const Registration kFourierKernel{op::fourier, prepare_fourier};
const Registration kRealFourierKernel{op::real_fourier, prepare_real_fourier};

}  // namespace

}  // namespace proa::cpu_kernels
