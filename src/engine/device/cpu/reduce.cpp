// The CPU's sums, products and extremes along an axis, and the places of extremes.
#include "engine/ops/reduce.h"

#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/cpu/loops.h"
#include "engine/device/operands.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/extremes.h"
#include "engine/ops/products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/reduce.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/extreme-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

template <class T>
int64_t first_place_of(T wanted, const T* values, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  int64_t i = 0;
  for (; !std::isnan(wanted) && i + kStep <= count; i += kStep) {
    const intptr_t lane = hn::FindFirstTrue(d, hn::LoadU(d, values + i) == hn::Set(d, wanted));
    if (lane >= 0) return i + lane;
  }
  while (values[i] != wanted && !std::isnan(values[i])) ++i;
  return i;
}

// Only the block that holds the extreme is read again.
template <bool IsMax, class T>
int64_t place_of_extreme(const T* values, int64_t count) {
  constexpr int64_t kBlock = 2048;
  int64_t first = 0;
  T best = extreme<IsMax>(values, std::min(kBlock, count));
  for (int64_t at = kBlock; at < count && !std::isnan(best); at += kBlock) {
    const T found = extreme<IsMax>(values + at, std::min(kBlock, count - at));
    if (IsMax ? found <= best : found >= best) continue;
    best = found;
    first = at;
  }
  return first + first_place_of(best, values + first, std::min(kBlock, count - first));
}

// Short sums in the elements' type are joined in `Total`.
template <class T, class Total>
Total blocked_sum(const T* values, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  constexpr int64_t kBlock = 1024;
  const auto at = [=](int64_t i) HWY_ATTR { return hn::LoadU(d, values + i); };
  Total total = 0;
  int64_t i = 0;
  while (i + kStep <= count) {
    const int64_t end = std::min(count, i + kBlock);
    auto sums = hn::Zero(d);
    for (; i + 4 * kStep <= end; i += 4 * kStep)
      sums += (at(i) + at(i + kStep)) + (at(i + 2 * kStep) + at(i + 3 * kStep));
    for (; i + kStep <= end; i += kStep) sums += at(i);
    total += hn::GetLane(hn::SumOfLanes(d, sums));
  }
  for (; i < count; ++i) total += values[i];
  return total;
}

float sum_of(const float* values, int64_t count) {
  return static_cast<float>(blocked_sum<float, double>(values, count));
}

template <class T>
T product_of(const T* values, int64_t count) {
  const hn::ScalableTag<double> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const auto widened = [&](int64_t at) HWY_ATTR {
    const auto factors = hn::LoadU(hn::Rebind<T, decltype(d)>(), values + at);
    if constexpr (std::is_same_v<T, float>) {
      return hn::PromoteTo(d, factors);
    } else {
      return factors;
    }
  };
  auto products = hn::Set(d, 1);
  int64_t i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {
    products *=
        (widened(i) * widened(i + kStep)) * (widened(i + 2 * kStep) * widened(i + 3 * kStep));
  }
  std::array<double, kStep> lanes{};
  hn::StoreU(products, d, lanes.data());
  // One lane may leave float64's range while the product in order does not.
  using Wide = long double;
  const auto in_order = [](auto begin, auto end, Wide start) {
    return std::accumulate(begin, end, start, std::multiplies<Wide>());
  };
  if (!std::ranges::all_of(lanes, [](double lane) { return std::isnormal(lane); }))
    return static_cast<T>(in_order(values, values + count, 1));
  return static_cast<T>(
      in_order(values + i, values + count, in_order(lanes.begin(), lanes.end(), 1)));
}

template <class T, auto Reduce>
void each_row(const void* in, int64_t rows, int64_t length, void* out) {
  using Result = decltype(Reduce(nullptr, 0));
  for (int64_t row = 0; row < rows; ++row)
    static_cast<Result*>(out)[row] = Reduce(static_cast<const T*>(in) + row * length, length);
}

template <class T>
RowReduction extremes_of(const Call& call) {
  if (&call.op == &op::max) return each_row<T, extreme<true, T>>;
  if (&call.op == &op::min) return each_row<T, extreme<false, T>>;
  return call.attributes[attr::smallest] ? each_row<T, place_of_extreme<false, T>>
                                         : each_row<T, place_of_extreme<true, T>>;
}

RowReduction sums_of(DType dtype) {
  switch (dtype) {
    case DType::i64: return each_row<uint64_t, blocked_sum<uint64_t, uint64_t>>;
    case DType::f32: return each_row<float, sum_of>;
    case DType::f64: return each_row<double, blocked_sum<double, double>>;
    default: return nullptr;
  }
}

}  // namespace

double sum_in_double(const float* values, int64_t count) {
  return blocked_sum<float, double>(values, count);
}

RowReduction row_reduction(const Call& call) {
  const DType dtype = call.inputs[0].dtype;
  if (&call.op == &op::sum) return sums_of(dtype);
  if (&call.op == &op::product) {
    if (dtype == DType::f32) return each_row<float, product_of<float>>;
    return dtype == DType::f64 ? each_row<double, product_of<double>> : nullptr;
  }
  switch (dtype) {
    case DType::i32: return extremes_of<int32_t>(call);
    case DType::i64: return extremes_of<int64_t>(call);
    case DType::f32: return extremes_of<float>(call);
    case DType::f64: return extremes_of<double>(call);
    default: return nullptr;
  }
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {
namespace {

HWY_EXPORT(row_reduction);
HWY_EXPORT(sum_in_double);

const Op& pairwise(const Op& reduction) {
  if (&reduction == &op::sum) return op::add;
  if (&reduction == &op::product) return op::multiply;
  return &reduction == &op::max ? op::maximum : op::min;
}

// Reduces the middle axis of [outer, length, inner]. If that makes few tasks, the axis is cut into
// pieces, whose results are then reduced. The cuts depend only on the shape.
class Reduction {
 public:
  explicit Reduction(const Call& call)
      : size_(size_of(call.inputs[0].dtype)),
        length_(call.inputs[0].shape[call.attributes[attr::axis]]),
        inner_(inner_size(call.inputs[0], call.attributes[attr::axis] + 1)),
        outer_(call.outputs[0].elements() / inner_),
        spans_(ceil_div(inner_ * size_, kSpanBytes)),
        combine_(find_loop(pairwise(call.op), call.inputs[0].dtype, call.inputs[0].dtype)),
        of_rows_(inner_ == 1 ? HWY_DYNAMIC_DISPATCH(row_reduction)(call) : nullptr) {
    const int64_t wanted = ceil_div(kEnoughTasks, outer_ * spans_);
    piece_ = std::max({ceil_div(length_, wanted), kShortestPiece, 4 * kGrain / inner_});
  }

  int64_t scratch_bytes() const { return pieces() > 1 ? outer_ * pieces() * inner_ * size_ : 0; }

  void operator()(const Arguments& arguments) const {
    if (length_ == 0) return void(std::memset(arguments.out(0), 0, outer_ * inner_ * size_));
    if (pieces() == 1) return reduce(arguments.in(0), length_, length_, arguments.out(0));
    reduce(arguments.in(0), length_, piece_, arguments.scratch);
    reduce(arguments.scratch, pieces(), pieces(), arguments.out(0));
  }

 private:
  static constexpr int64_t kSpanBytes = 8192;  // A span of totals stays in the fastest cache.
  static constexpr int64_t kEnoughTasks = 16;
  static constexpr int64_t kShortestPiece = 64;

  int64_t pieces() const { return ceil_div(length_, piece_); }

  void reduce(const std::byte* in, int64_t length, int64_t piece, std::byte* out) const {
    const int64_t pieces = ceil_div(length, piece);
    const int64_t span = ceil_div(inner_, spans_);
    parallel_ranges(
        outer_ * pieces * spans_, kGrain / (piece * span), [&](int64_t begin, int64_t end) {
          if (of_rows_ != nullptr && pieces == 1)
            return of_rows_(in + begin * length * size_, end - begin, length, out + begin * size_);
          for (int64_t task = begin; task < end; ++task) {
            const int64_t result = task / spans_;
            const int64_t column = task % spans_ * span;
            const int64_t first = result % pieces * piece;
            reduce_block(in + ((result / pieces * length + first) * inner_ + column) * size_,
                         std::min(piece, length - first), std::min(span, inner_ - column),
                         out + (result * inner_ + column) * size_);
          }
        });
  }

  // Narrow rows are taken many at a time, as one wide row, which is then folded in halves.
  void reduce_block(const std::byte* in, int64_t rows, int64_t columns, std::byte* out) const {
    if (of_rows_ != nullptr) return of_rows_(in, 1, rows, out);
    constexpr int64_t kWideBytes = 1024;
    const int64_t row_bytes = inner_ * size_;
    int64_t group = std::clamp<int64_t>(std::bit_floor<uint64_t>(kWideBytes / row_bytes), 1, rows);
    alignas(kCacheLine) std::array<std::byte, kWideBytes> wide;  // NOLINT(*-member-init)
    std::byte* totals = group > 1 ? wide.data() : out;
    const auto combine = [&](const std::byte* terms, int64_t count) {
      const std::array<const void*, 2> operands{totals, terms};
      combine_(operands.data(), totals, count * columns);
    };
    std::memcpy(totals, in, group * columns * size_);
    for (int64_t row = group; row < rows; row += group)
      combine(in + row * row_bytes, std::min(group, rows - row));
    for (; group > 1; group -= group / 2)
      combine(totals + (group - group / 2) * row_bytes, group / 2);
    if (totals != out) std::memcpy(out, totals, row_bytes);
  }

  int64_t size_;
  int64_t length_, inner_, outer_;
  int64_t spans_;  // Wide rows are cut into so many.
  int64_t piece_;
  Loop combine_;
  RowReduction of_rows_;
};

Prepared prepare_reduce(const Call& call) {
  if (&call.op == &op::product && call.inputs[0].elements() == 0) return std::nullopt;
  const Reduction reduction(call);
  return Kernel{reduction, {}, reduction.scratch_bytes()};
}

Prepared prepare_argmax(const Call& call) {
  const RowReduction find_places = HWY_DYNAMIC_DISPATCH(row_reduction)(call);
  if (find_places == nullptr) return std::nullopt;
  const int64_t length = call.inputs[0].shape.back();
  const int64_t row_bytes = length * size_of(call.inputs[0].dtype);
  return Kernel{[=, rows = call.outputs[0].elements()](const Arguments& arguments) {
    parallel_ranges(rows, kGrain / length, [&](int64_t begin, int64_t end) {
      find_places(arguments.in(0) + begin * row_bytes, end - begin, length,
                  arguments.out<int64_t>(0) + begin);
    });
  }};
}

const Registration kSumKernel{op::sum, prepare_reduce};
const Registration kProductKernel{op::product, prepare_reduce};
const Registration kMaxKernel{op::max, prepare_reduce};
const Registration kMinKernel{op::min, prepare_reduce};
const Registration kArgmaxKernel{op::argmax, prepare_argmax};

}  // namespace

double sum_floats(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_in_double)(values, count);
}

}  // namespace proa::cpu_kernels
#endif
