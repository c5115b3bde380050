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

namespace proa::cpu_kernels {
namespace {

// Up to this length, a vector's worth of rows stays in a core's own cache.
constexpr int64_t kLongestInLanes = 4096;

// This many rows fill the widest vectors.
constexpr int64_t kRowsAtOnce = 16;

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

// The transform of rows of one length.
template <class R>
class FourierPlan {
 public:
  using Z = std::complex<R>;

  virtual ~FourierPlan() = default;

  // Tables take longer to make than to use, so they are kept, and not by kernels, which may be
  // many.
  static std::shared_ptr<const FourierPlan> of(int64_t length);

  // `out` may be `in`.
  virtual void run(const Z* in, Z* out, int64_t rows, bool inverse) const = 0;

 protected:
  static void multiply(const Z* a, const Z* b, Z* out, int64_t count) {
    static const Loop loop = find_loop(op::multiply, dtype_of<Z>(), dtype_of<Z>());
    parallel_ranges(count, kGrain, [&](int64_t begin, int64_t end) {
      const std::array<const void*, 2> in{a + begin, b + begin};
      loop(in.data(), out + begin, end - begin);
    });
  }

  // The inverse is the same transform, with all points but the first in reverse order.
  static void reverse_if(bool inverse, Z* row, int64_t length) {
    if (inverse) std::reverse(row + 1, row + length);
  }
};

template <class R, class Z = std::complex<R>>
class ShortPlan final : public FourierPlan<R> {
 public:
  explicit ShortPlan(int64_t length) : length_(length), lanes_(lane_transform<R>(length)) {}

  void run(const Z* in, Z* out, int64_t rows, bool inverse) const override {
    parallel_ranges(rows, round_up(kGrain / length_, lanes_.lanes),
                    [&](int64_t begin, int64_t end) {
                      lanes_.run(in + begin * length_, out + begin * length_, end - begin, inverse);
                    });
  }

 private:
  int64_t length_;
  LaneTransform<R> lanes_;
};

// Bailey's six steps: a long row is a matrix, whose columns and then rows are transformed.
template <class R, class Z = std::complex<R>>
class LongPlan final : public FourierPlan<R> {
 public:
  explicit LongPlan(int64_t length) : height_(std::llround(std::sqrt(length))) {
    while (length % height_ != 0) --height_;
    width_ = length / height_;
    columns_ = FourierPlan<R>::of(height_);
    rows_ = FourierPlan<R>::of(width_);
    twiddles_.resize(length);
    parallel_for(width_, [&](int64_t column) {
      for (int64_t k = 0; k < height_; ++k)
        twiddles_[column * height_ + k] = Z(root_of_unity(column * k, length));
    });
  }

  void run(const Z* in, Z* out, int64_t rows, bool inverse) const override {
    const int64_t length = height_ * width_;
    parallel_for(rows, [&](int64_t row) {
      const BufferPtr buffer = recycled_buffer(length * sizeof(Z));
      Z* between = reinterpret_cast<Z*>(buffer->data());
      parallel_ranges(width_, kBand, [&](int64_t begin, int64_t end) {
        Z* band = between + begin * height_;
        copy_({in + row * length + begin, end - begin, height_, 1, width_}, band, height_);
        columns_->run(band, band, end - begin, false);
        this->multiply(band, &twiddles_[begin * height_], band, (end - begin) * height_);
      });
      parallel_ranges(height_, kBand, [&](int64_t begin, int64_t end) {
        const BufferPtr own = recycled_buffer((end - begin) * width_ * sizeof(Z));
        Z* band = reinterpret_cast<Z*>(own->data());
        copy_({between + begin, end - begin, width_, 1, height_}, band, width_);
        rows_->run(band, band, end - begin, false);
        copy_({band, width_, end - begin, 1, width_}, out + row * length + begin, height_);
      });
      this->reverse_if(inverse, out + row * length, length);
    });
  }

 private:
  static constexpr int64_t kBand = kRowsAtOnce;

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
        inner_(FourierPlan<R>::of(padded_)),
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

  void run(const Z* in, Z* out, int64_t rows, bool inverse) const override {
    parallel_ranges(
        rows, padded_ <= kLongestInLanes ? kRowsAtOnce : 1, [&](int64_t begin, int64_t end) {
          const int64_t count = end - begin;
          const BufferPtr buffer = recycled_buffer(count * padded_ * sizeof(Z));
          Z* const work = reinterpret_cast<Z*>(buffer->data());
          for (int64_t i = 0; i < count; ++i) {
            this->multiply(in + (begin + i) * length_, chirp_.data(), work + i * padded_, length_);
            std::fill_n(reinterpret_cast<R*>(work + i * padded_ + length_), 2 * (padded_ - length_),
                        R{0});
          }
          inner_->run(work, work, count, false);
          for (Z* row = work; row < work + count * padded_; row += padded_)
            this->multiply(row, spectrum_.data(), row, padded_);
          inner_->run(work, work, count, true);
          for (int64_t i = 0; i < count; ++i) {
            this->multiply(work + i * padded_, chirp_.data(), out + (begin + i) * length_, length_);
            this->reverse_if(inverse, out + (begin + i) * length_, length_);
          }
        });
  }

 private:
  int64_t length_, padded_;
  std::shared_ptr<const FourierPlan<R>> inner_;
  std::vector<Z> chirp_, spectrum_;
};

template <class R>
std::shared_ptr<const FourierPlan<R>> FourierPlan<R>::of(int64_t length) {
  constexpr int64_t kMostPoints = 1 << 23;
  static std::recursive_mutex mutex;
  static std::map<int64_t, std::shared_ptr<const FourierPlan>> plans;
  static int64_t points = 0;
  const std::lock_guard lock(mutex);
  if (const auto known = plans.find(length); known != plans.end()) return known->second;
  if (points > kMostPoints) {
    plans.clear();
    points = 0;
  }
  std::shared_ptr<const FourierPlan> plan;
  if (!has_only_radices(length)) {
    plan = std::make_shared<ChirpPlan<R>>(length);
  } else if (length > kLongestInLanes) {
    plan = std::make_shared<LongPlan<R>>(length);
  } else {
    plan = std::make_shared<ShortPlan<R>>(length);
  }
  points += length;
  return plans[length] = plan;
}

template <class R, class Z = std::complex<R>>
Kernel transform_rows(int64_t rows, int64_t length, bool inverse) {
  return {[=](const Arguments& arguments) {
            FourierPlan<R>::of(length)->run(arguments.in<Z>(0), arguments.out<Z>(0), rows, inverse);
          },
          {{0, 0}}};
}

Prepared prepare_fourier(const Call& call) {
  const TensorType& type = call.inputs[0];
  const int64_t length = type.shape.back();
  const auto make = type.dtype == DType::c64 ? transform_rows<float> : transform_rows<double>;
  return make(type.elements() / length, length, call.attributes[attr::inverse]);
}

const Registration kFourierKernel{op::fourier, prepare_fourier};

}  // namespace

}  // namespace proa::cpu_kernels
