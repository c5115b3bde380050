// Attention for a few new tokens in each batch slot, which reads the pages where they lie. A slot's
// keys are cut into parts for the threads, and the parts' results are joined by their log-sum-exps.
#include <array>
#include <cmath>
#include <limits>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/paged.h"
#include "engine/ops/soft_cap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/paged_attention.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostPlaces = 12;  // With more, copying the pages for the tiled kernel pays.
constexpr int64_t kParts = 8;
constexpr int64_t kShortestPart = 32;
constexpr int64_t kBlock = 16;
constexpr float kNoScore = -1e30F;

struct Sizes {
  explicit Sizes(const Call& call)
      : slots(call.inputs[3].shape[0]),
        places(call.inputs[0].shape[0] / slots),
        heads(call.inputs[0].shape[1]),
        size(call.inputs[0].shape[2]),
        rows(call.inputs[2].shape[0]),
        groups(call.inputs[2].shape[1]),
        value_size(call.inputs[2].shape[2]),
        pages(call.inputs[3].shape[1]),
        page_size(call.attributes[attr::page_size]),
        window(call.attributes[attr::window]),
        scale(static_cast<float>(call.attributes[attr::scale])),
        cap(static_cast<float>(soft_cap_of(call.attributes))),
        dtype(call.inputs[2].dtype) {}

  // What a part leaves for each query: its sum of values, its top score and its sum of weights.
  int64_t partial() const { return value_size + 2; }

  int64_t slots, places, heads, size, rows, groups, value_size, pages, page_size, window;
  float scale, cap;
  DType dtype;
};

HWY_INLINE void dot_four(const float* q, const float* k, int64_t stride, int64_t size, float* out) {
  const Full d;
  std::array<Vector, 4> sums{hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for (int64_t c = 0; c < size; c += kLanes) {
    const Vector query = load(d, q + c);
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i)
      sums[i] = hn::MulAdd(query, load(d, k + i * stride + c), sums[i]);
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < 4; ++i) out[i] = hn::GetLane(hn::SumOfLanes(d, sums[i]));
}

class BatchSlot {
 public:
  BatchSlot(const Sizes& sizes, const Arguments& arguments, int64_t index)
      : sizes_(sizes),
        arguments_(arguments),
        index_(index),
        start_(arguments.in<int32_t>(4)[index]),
        count_(std::clamp<int64_t>(arguments.in<int32_t>(5)[index], 0, sizes.places)),
        first_(first_key(0)),
        end_(count_ > 0 ? std::min(start_ + count_, sizes.pages * sizes.page_size) : first_),
        part_(std::max(kShortestPart, round_up(ceil_div(end_ - first_, kParts), kBlock))) {}

  void attend(int64_t part) const {
    const int64_t begin = first_ + part * part_;
    const int64_t end = std::min(end_, begin + part_);
    if (begin >= end) return;
    thread_local Workspace memory;
    const int64_t queries = count_ * sizes_.heads;
    const int64_t row = sizes_.groups * std::max(sizes_.size, sizes_.value_size);
    auto* weights = memory.reserve<float>(queries * part_ + kBlock * row);
    float* decoded = weights + queries * part_;
    each_block(1, begin, end, decoded,
               [&](int64_t query, const float* k, int64_t at, int64_t keys)
                   HWY_ATTR { score(query, k, keys, weights + query * part_ + at); });
    for (int64_t i = 0; i < queries; ++i)
      weigh(i, begin, end, weights + i * part_, partial(part, i));
    each_block(2, begin, end, decoded,
               [&](int64_t query, const float* v, int64_t at, int64_t keys) HWY_ATTR {
                 mix(query, v, keys, weights + query * part_ + at, partial(part, query));
               });
  }

  void join() const {
    const int64_t size = sizes_.value_size;
    for (int64_t i = 0; i < sizes_.places * sizes_.heads; ++i) {
      const int64_t parts = i < count_ * sizes_.heads ? ceil_div(end_ - first_, part_) : 0;
      float top = kNoScore;
      for (int64_t part = 0; part < parts; ++part) top = std::max(top, partial(part, i)[size]);
      std::array<float, kParts> shares{};
      float total = 0;
      for (int64_t part = 0; part < parts; ++part) {
        shares[part] = std::exp(partial(part, i)[size] - top);
        total += shares[part] * partial(part, i)[size + 1];
      }
      float* out = arguments_.out<float>(0) + (index_ * sizes_.places * sizes_.heads + i) * size;
      const float factor = total == 0 ? 0 : 1 / total;
      for_lanes(size, [&](auto d, int64_t c) HWY_ATTR {
        auto sum = hn::Zero(d);
        for (int64_t part = 0; part < parts; ++part)
          sum = hn::MulAdd(hn::Set(d, shares[part]), load(d, partial(part, i) + c), sum);
        hn::StoreU(sum * hn::Set(d, factor), d, out + c);
      });
      const int64_t token = index_ * sizes_.places + i / sizes_.heads;
      arguments_.out<float>(1)[i % sizes_.heads * sizes_.slots * sizes_.places + token] =
          total == 0 ? kNoScore : top + std::log(total);
    }
  }

 private:
  int64_t first_key(int64_t place) const {
    return sizes_.window > 0 ? std::max<int64_t>(start_ + place + 1 - sizes_.window, 0) : 0;
  }

  int64_t group_of(int64_t query) const {
    return query % sizes_.heads / (sizes_.heads / sizes_.groups);
  }

  float* partial(int64_t part, int64_t query) const {
    return reinterpret_cast<float*>(arguments_.scratch) +
           ((index_ * kParts + part) * sizes_.places * sizes_.heads + query) * sizes_.partial();
  }

  int64_t row_of(int64_t key) const {
    const int64_t page = arguments_.in<int32_t>(3)[index_ * sizes_.pages + key / sizes_.page_size];
    if (page < 0 || page * sizes_.page_size >= sizes_.rows)
      throw InputError("paged_attention: page {} is outside the pool", page);
    return page * sizes_.page_size + key % sizes_.page_size;
  }

  // Calls visit(query, rows as floats, their place from `begin`, their count) on runs within a
  // page. Meanwhile it fetches the next run, since the hardware cannot foresee a page.
  template <class Visit>
  void each_block(int input, int64_t begin, int64_t end, float* decoded, const Visit& visit) const {
    const int64_t queries = count_ * sizes_.heads;
    const int64_t row_bytes =
        sizes_.groups * (input == 1 ? sizes_.size : sizes_.value_size) * size_of(sizes_.dtype);
    const int64_t lines = ceil_div(kBlock * row_bytes, queries * kCacheLine);
    for (int64_t key = begin; key < end;) {
      const int64_t keys = std::min({kBlock, sizes_.page_size - key % sizes_.page_size, end - key});
      const float* rows = floats(input, row_of(key), keys, decoded);
      const std::byte* ahead =
          arguments_.in(input) + row_of(std::min(key + keys, end - 1)) * row_bytes;
      for (int64_t query = 0; query < queries; ++query) {
        for (int64_t i = 0; key + keys < end && i < lines; ++i, ahead += kCacheLine)
          __builtin_prefetch(ahead, 0, 2);
        visit(query, rows, key - begin, keys);
      }
      key += keys;
    }
  }

  const float* floats(int input, int64_t row, int64_t count, float* decoded) const {
    const int64_t size = input == 1 ? sizes_.size : sizes_.value_size;
    const int64_t first = row * sizes_.groups;
    if (sizes_.dtype == DType::f32) return arguments_.in<float>(input) + first * size;
    const auto widened = [&](const auto* from) HWY_ATTR {
      for_lanes(count * sizes_.groups * size,
                [=](auto d, int64_t c) HWY_ATTR { hn::StoreU(load(d, from + c), d, decoded + c); });
      return decoded;
    };
    if (sizes_.dtype == DType::f16)
      return widened(arguments_.in<hwy::float16_t>(input) + first * size);
    if (sizes_.dtype == DType::bf16)
      return widened(arguments_.in<hwy::bfloat16_t>(input) + first * size);
    for (int64_t i = 0; i < count * sizes_.groups; ++i) {
      const auto* from = arguments_.in<uint8_t>(input) + (first + i) * size;
      const float scale = arguments_.in<float>(input + 5)[first + i];
      for_lanes(size, [=](auto d, int64_t c) HWY_ATTR {
        const hn::RebindToSigned<decltype(d)> di;
        const auto code =
            hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), from + c));
        hn::StoreU(hn::ConvertTo(d, code - hn::Set(di, 128)) * hn::Set(d, scale), d,
                   decoded + i * size + c);
      });
    }
    return decoded;
  }

  void score(int64_t query, const float* k, int64_t keys, float* scores) const {
    const int64_t size = sizes_.size;
    const int64_t stride = sizes_.groups * size;
    const float* q =
        arguments_.in<float>(0) + (index_ * sizes_.places * sizes_.heads + query) * size;
    k += group_of(query) * size;
    int64_t i = 0;
    for (; size % kLanes == 0 && i + 4 <= keys; i += 4)
      dot_four(q, k + i * stride, stride, size, scores + i);
    for (; i < keys; ++i) {
      scores[i] = sum_lanes(size, [=](auto d, int64_t c) HWY_ATTR {
        return load(d, q + c) * load(d, k + i * stride + c);
      });
    }
  }

  // Turns a query's scores into weights, and starts its partial result.
  void weigh(int64_t query, int64_t begin, int64_t end, float* scores, float* result) const {
    const Full d;
    const int64_t place = query / sizes_.heads;
    const int64_t padded = round_up(end - begin, kLanes);
    const int64_t from = std::clamp<int64_t>(first_key(place) - begin, 0, end - begin);
    const int64_t to = std::clamp<int64_t>(start_ + place + 1 - begin, from, end - begin);
    // These scores are yet to be scaled.
    if (sizes_.cap != 0) apply_soft_cap(scores + from, to - from, sizes_.cap / sizes_.scale);
    std::fill_n(scores, from, -std::numeric_limits<float>::infinity());
    std::fill(scores + to, scores + padded, -std::numeric_limits<float>::infinity());
    const Vector scale = hn::Set(d, sizes_.scale);
    Vector top = hn::Set(d, kNoScore);
    for (int64_t i = 0; i < padded; i += kLanes) top = hn::Max(top, load(d, scores + i) * scale);
    top = hn::MaxOfLanes(d, top);
    Vector total = hn::Zero(d);
    for (int64_t i = 0; i < padded; i += kLanes) {
      const Vector weight = exp(d, load(d, scores + i) * scale - top);
      hn::StoreU(weight, d, scores + i);
      total += weight;
    }
    std::fill_n(result, sizes_.value_size, 0.0F);
    result[sizes_.value_size] = hn::GetLane(top);
    result[sizes_.value_size + 1] = hn::GetLane(hn::SumOfLanes(d, total));
  }

  void mix(int64_t query, const float* v, int64_t keys, const float* weights, float* result) const {
    const int64_t size = sizes_.value_size;
    const int64_t stride = sizes_.groups * size;
    v += group_of(query) * size;
    const Full full;
    int64_t done = 0;
    for (; done + 4 * kLanes <= size; done += 4 * kLanes) {
      std::array<Vector, 4> sums;
#pragma GCC unroll 4
      for (int64_t j = 0; j < 4; ++j) sums[j] = load(full, result + done + j * kLanes);
      for (int64_t i = 0; i < keys; ++i) {
        const Vector weight = hn::Set(full, weights[i]);
#pragma GCC unroll 4
        for (int64_t j = 0; j < 4; ++j)
          sums[j] = hn::MulAdd(weight, load(full, v + i * stride + done + j * kLanes), sums[j]);
      }
#pragma GCC unroll 4
      for (int64_t j = 0; j < 4; ++j) hn::StoreU(sums[j], full, result + done + j * kLanes);
    }
    for_lanes(size - done, [=](auto d, int64_t c) HWY_ATTR {
      auto sum = load(d, result + done + c);
      for (int64_t i = 0; i < keys; ++i)
        sum = hn::MulAdd(hn::Set(d, weights[i]), load(d, v + i * stride + done + c), sum);
      hn::StoreU(sum, d, result + done + c);
    });
  }

  const Sizes& sizes_;
  const Arguments& arguments_;
  int64_t index_, start_, count_;
  int64_t first_, end_;  // The keys that any query sees.
  int64_t part_;         // The keys in each part.
};

}  // namespace

Prepared prepare_paged_attention(const Call& call) {
  const Sizes sizes(call);
  const bool is_known =
      sizes.dtype == DType::f32 || size_of(sizes.dtype) == 2 || sizes.dtype == DType::u8;
  if (!is_known || sizes.places > kMostPlaces || sizes.scale <= 0) return std::nullopt;
  const auto run = [sizes](const Arguments& arguments) {
    parallel_for(sizes.slots * kParts, [&](int64_t task) {
      BatchSlot(sizes, arguments, task % sizes.slots).attend(task / sizes.slots);
    });
    parallel_for(sizes.slots, [&](int64_t slot) { BatchSlot(sizes, arguments, slot).join(); });
  };
  const int64_t partials = sizes.slots * kParts * sizes.places * sizes.heads;
  return Kernel{run, {}, partials * sizes.partial() * size_of(DType::f32)};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(paged_attention)

const Registration kPagedAttentionKernel{op::paged_attention, paged_attention};

}  // namespace proa::cpu_kernels
#endif
