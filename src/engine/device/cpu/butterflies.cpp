// Cooley and Tukey's transform, by decimation in time. A vector holds one point of several rows, so
// the arithmetic is that of scalar code, with no shuffles.
#include "engine/device/cpu/butterflies.h"

#include <algorithm>
#include <numbers>
#include <utility>
#include <vector>

#include "core/buffer.h"
#include "engine/device/cpu/matrix_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/butterflies.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/complex-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// One complex number in each lane. In memory it is a vector of real parts, then one of imaginary.
template <class R>
struct Point {
  using D = hn::ScalableTag<R>;
  static constexpr int64_t kWidth = hn::MaxLanes(D());
  static constexpr int64_t kReals = 2 * kWidth;

  static HWY_INLINE Point load(const R* at) {
    return {hn::Load(D(), at), hn::Load(D(), at + kWidth)};
  }
  HWY_INLINE void store(R* at) const {
    hn::Store(re, D(), at);
    hn::Store(im, D(), at + kWidth);
  }

  HWY_INLINE Point operator+(const Point& z) const { return {re + z.re, im + z.im}; }
  HWY_INLINE Point operator-(const Point& z) const { return {re - z.re, im - z.im}; }
  HWY_INLINE Point plus_i_times(const Point& z) const { return {re - z.im, im + z.re}; }
  HWY_INLINE Point minus_i_times(const Point& z) const { return {re + z.im, im - z.re}; }
  HWY_INLINE Point plus(R factor, const Point& z) const {
    return {hn::MulAdd(hn::Set(D(), factor), z.re, re), hn::MulAdd(hn::Set(D(), factor), z.im, im)};
  }
  HWY_INLINE Point times(const std::complex<R>& z) const {
    const auto a = hn::Set(D(), z.real());
    const auto b = hn::Set(D(), z.imag());
    return {hn::NegMulAdd(im, b, re * a), hn::MulAdd(re, b, im * a)};
  }

  hn::Vec<D> re, im;
};

// Transforms P points, and writes them `stride` reals apart. `roots` are the Pth roots of unity.
template <int P, class R>
HWY_INLINE void butterfly(const std::array<Point<R>, P>& x, const std::complex<R>* roots, R* out,
                          int64_t stride) {
  if constexpr (P == 2) {
    (x[0] + x[1]).store(out);
    (x[0] - x[1]).store(out + stride);
  } else if constexpr (P == 4) {
    ((x[0] + x[2]) + (x[1] + x[3])).store(out);
    (x[0] - x[2]).minus_i_times(x[1] - x[3]).store(out + stride);
    ((x[0] + x[2]) - (x[1] + x[3])).store(out + 2 * stride);
    (x[0] - x[2]).plus_i_times(x[1] - x[3]).store(out + 3 * stride);
  } else {  // Points j and P - j meet conjugate roots, which halves the products twice.
    Point<R> total = x[0];
    HWY_UNROLL(6)
    for (int k = 1; k <= P / 2; ++k) {
      Point<R> even = x[0];
      Point<R> odd{hn::Zero(typename Point<R>::D()), hn::Zero(typename Point<R>::D())};
      HWY_UNROLL(6)
      for (int j = 1; j <= P / 2; ++j) {
        even = even.plus(roots[j * k % P].real(), x[j] + x[P - j]);
        odd = odd.plus(roots[j * k % P].imag(), x[j] - x[P - j]);
      }
      even.plus_i_times(odd).store(out + k * stride);
      even.minus_i_times(odd).store(out + (P - k) * stride);
      total = total + (x[k] + x[P - k]);
    }
    total.store(out);
  }
}

// The points that are transformed, `step` reals apart.
template <class R>
struct Signal {
  const R* first;
  int64_t step, length;
};

// One round of butterflies, each of which joins `radix` transforms of `span` points.
template <class R>
struct Stage {
  int64_t radix, span;
  std::vector<std::complex<R>> roots;
  std::vector<std::complex<R>> twiddles;  // [span, radix - 1]
  void (*start)(const Stage&, const Signal<R>& in, const int32_t* sources, R* out, int64_t points);
  void (*join)(const Stage&, R* data, int64_t points);
};

// The first round gathers its points from the input, and needs no twiddles.
template <int P, class R>
void start_transforms(const Stage<R>& stage, const Signal<R>& in, const int32_t* sources, R* out,
                      int64_t points) {
  const auto [first, step, length] = in;
  constexpr int64_t kReals = Point<R>::kReals;
  for (const R* end = out + points * kReals; out < end; out += P * kReals, ++sources) {
    std::array<Point<R>, P> x;  // NOLINT(*-member-init)
    HWY_UNROLL(13)
    for (int j = 0; j < P; ++j) x[j] = Point<R>::load(first + (*sources + length / P * j) * step);
    butterfly<P>(x, stage.roots.data(), out, kReals);
  }
}

template <int P, class R>
void join_transforms(const Stage<R>& stage, R* data, int64_t points) {
  constexpr int64_t kReals = Point<R>::kReals;
  const int64_t stride = stage.span * kReals;
  const std::complex<R>* roots = stage.roots.data();
  for (R* block = data; block < data + points * kReals; block += P * stride) {
    const std::complex<R>* twiddles = stage.twiddles.data();
    for (R* at = block; at < block + stride; at += kReals, twiddles += P - 1) {
      std::array<Point<R>, P> x;  // NOLINT(*-member-init)
      x[0] = Point<R>::load(at);
      HWY_UNROLL(13)
      for (int j = 1; j < P; ++j) x[j] = Point<R>::load(at + j * stride).times(twiddles[j - 1]);
      butterfly<P>(x, roots, at, stride);
    }
  }
}

template <class R, size_t... Index>
Stage<R> make_stage(int64_t radix, int64_t span, std::index_sequence<Index...> /*radices*/) {
  const auto index = std::ranges::find(kRadices, radix) - kRadices.begin();
  Stage<R> stage{.radix = radix,
                 .span = span,
                 .start = std::array{&start_transforms<kRadices[Index], R>...}[index],
                 .join = std::array{&join_transforms<kRadices[Index], R>...}[index]};
  for (int64_t j = 0; j < radix; ++j) stage.roots.emplace_back(root_of_unity(j, radix));
  for (int64_t k = 0; k < span; ++k) {
    for (int64_t j = 1; j < radix; ++j)
      stage.twiddles.emplace_back(root_of_unity(j * k, radix * span));
  }
  return stage;
}

template <class R, class Z = std::complex<R>>
class Butterflies final : public LaneTransform<R> {
 public:
  explicit Butterflies(int64_t length) : length_(length) {
    int64_t span = 1;
    for (const int64_t radix : kRadices) {
      for (; length / span % radix == 0; span *= radix)
        stages_.push_back(make_stage<R>(radix, span, std::make_index_sequence<kRadices.size()>()));
    }
    // Each later stage interleaves the inputs of the transforms that it joins.
    for (size_t level = 1; level < stages_.size(); ++level) {
      const int64_t radix = stages_[level].radix;
      const size_t count = sources_.size();
      for (int32_t& source : sources_) source *= radix;
      for (size_t i = 0; i < (radix - 1) * count; ++i) sources_.push_back(sources_[i] + 1);
    }
  }

  void run(const Z* in, Z* out, int64_t rows, bool inverse) const override {
    in_lanes(in, out, rows, length_,
             [&](R* given, R* found) HWY_ATTR { transform(given, found, inverse); });
  }

  void convolve(const Z* in, Z* out, int64_t rows, std::span<const Z> chirp,
                const Z* spectrum) const override {
    const int64_t length = std::ssize(chirp);
    in_lanes(in, out, rows, length, [&](R* given, R* found) HWY_ATTR {
      multiply(given, chirp.data(), given, length);
      std::fill(given + length * kReals, given + length_ * kReals, R{0});
      transform(given, found, false);
      multiply(found, spectrum, given, length_);
      transform(given, found, true);
      multiply(found, chirp.data(), found, length);
    });
  }

 private:
  static constexpr int64_t kWidth = Point<R>::kWidth;
  static constexpr int64_t kReals = Point<R>::kReals;
  static constexpr int64_t kCachedPoints = 16384 / (kReals * sizeof(R));

  // Moves rows of `length` into the lanes, calls work(given, found), and moves what it found back.
  template <class Work>
  void in_lanes(const Z* in, Z* out, int64_t rows, int64_t length, const Work& work) const {
    thread_local Workspace memory;
    R* given = memory.reserve<R>((2 * length_ + 1) * kReals);
    R* found = given + (length_ + 1) * kReals;
    for (int64_t first = 0; first < rows; first += kWidth) {
      const int64_t count = std::min(kWidth, rows - first);
      if (count < kWidth) std::fill_n(given, length * kReals, R{0});
      copy_({in + first * length, 2 * length, count, 1, 2 * length}, given, kWidth);
      work(given, found);
      copy_({found, count, 2 * length, 1, kWidth}, out + first * length, 2 * length);
    }
  }

  static void multiply(const R* in, const Z* factors, R* out, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      Point<R>::load(in + i * kReals).times(factors[i]).store(out + i * kReals);
  }

  // The inverse is the same transform, of the periodic signal read backwards.
  void transform(R* in, R* out, bool inverse) const {
    R* const end = in + length_ * kReals;
    Point<R>::load(in).store(stages_.empty() ? out : end);
    if (!stages_.empty())
      transform(stages_.size() - 1, {inverse ? end : in, inverse ? -kReals : kReals, length_}, out,
                0);
  }

  // Makes the transform of this level that starts at `first`. It goes depth first until the points
  // fit in the fastest cache.
  void transform(size_t level, const Signal<R>& in, R* out, int64_t first) const {
    const Stage<R>& stage = stages_[level];
    const int64_t points = stage.radix * stage.span;
    R* data = out + first * kReals;
    if (points > kCachedPoints) {
      for (int64_t at = 0; at < points; at += stage.span) transform(level - 1, in, out, first + at);
      return stage.join(stage, data, points);
    }
    const Stage<R>& leaves = stages_[0];
    leaves.start(leaves, in, &sources_[first / leaves.radix], data, points);
    for (size_t i = 1; i <= level; ++i) stages_[i].join(stages_[i], data, points);
  }

  int64_t length_;
  std::vector<Stage<R>> stages_;
  std::vector<int32_t> sources_{0};  // The first input of each butterfly of the first stage.
  MatrixCopy copy_ = find_matrix_copy(sizeof(R));
};

template <class R>
std::unique_ptr<LaneTransform<R>> make_butterflies(int64_t length) {
  return std::make_unique<Butterflies<R>>(length);
}

template <class R, class Z = std::complex<R>>
void untangle_points(const Z* in, const Z* turns, Z* out, int64_t n, int64_t begin, int64_t end,
                     bool inverse) {
  const R scale = inverse ? 1 : 0.5;
  int64_t k = begin;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<R> d;
  constexpr int64_t kStep = hn::MaxLanes(d) / 2;
  const auto conjugates = hn::OddEven(hn::Set(d, -0.0), hn::Zero(d));
  const auto of_turns = inverse ? conjugates : hn::Zero(d);
  for (; k + kStep <= end; k += kStep) {
    const auto a = load_complex(in + k);
    const auto b =
        hn::Xor(hn::Reverse2(d, hn::Reverse(d, load_complex(in + n - k + 1 - kStep))), conjugates);
    const auto turned = complex_product(d, a - b, hn::Xor(load_complex(turns + k), of_turns));
    hn::StoreU((a + b + turned) * hn::Set(d, scale), d, reinterpret_cast<R*>(out + k));
  }
#endif
  for (; k < end; ++k) {
    const Z b = std::conj(in[n - k]);
    out[k] =
        (in[k] + b + complex_product(in[k] - b, inverse ? std::conj(turns[k]) : turns[k])) * scale;
  }
}

}  // namespace

FourierLoops<float> float_fourier_loops() {
  return {Point<float>::kWidth, make_butterflies<float>, untangle_points<float>};
}

FourierLoops<double> double_fourier_loops() {
  return {Point<double>::kWidth, make_butterflies<double>, untangle_points<double>};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(float_fourier_loops);
HWY_EXPORT(double_fourier_loops);

std::complex<double> root_of_unity(int64_t turns, int64_t period) {
  // Whole quarters are turned exactly, and leave a small angle.
  const int64_t quarters = (8 * turns + period) / (2 * period);
  std::complex<double> root =
      std::polar(1.0, -std::numbers::pi / 2 * (4 * turns - quarters * period) / period);
  for (int64_t i = 0; i < quarters % 4; ++i) root = {root.imag(), -root.real()};
  return root;
}

template <>
FourierLoops<float> fourier_loops() {
  return HWY_DYNAMIC_DISPATCH(float_fourier_loops)();
}

template <>
FourierLoops<double> fourier_loops() {
  return HWY_DYNAMIC_DISPATCH(double_fourier_loops)();
}

}  // namespace proa::cpu_kernels
#endif
