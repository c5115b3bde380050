// Flash attention. Tiles hold queries along their lanes, so that a softmax needs no horizontal
// step, k and v are read in place, and the weights come out packed for the next product.
#include <cmath>
#include <limits>
#include <numeric>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/attention.h"
#include "engine/ops/attention_dropout.h"
#include "engine/ops/soft_cap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/bf16-inl.h"
#include "engine/device/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueries = 64;
constexpr int64_t kKeys = 48;
constexpr int64_t kScores = kKeys * kQueries;
constexpr float kNoScore = -1e30F;  // Finite, so that differences of running maxima are defined.

struct Sizes {
  explicit Sizes(const Call& call)
      : queries(call.inputs[0].shape[0]),
        heads(call.inputs[0].shape[1]),
        size(call.inputs[0].shape[2]),
        keys(call.inputs[2].shape[0]),
        groups(call.inputs[2].shape[1]),
        value_size(call.inputs[2].shape[2]),
        reach(call.attributes[attr::reach]),
        scale(static_cast<float>(call.attributes[attr::scale])),
        cap(static_cast<float>(soft_cap_of(call.attributes))),
        has_d_log_sum(call.inputs.size() > 7),
        dropout(call.attributes[attr::has_dropout] ? call.attributes[attr::dropout_rate] : 0),
        seeds(call.inputs.size() - 2),
        allow_bf16(call.attributes[attr::allow_bf16]),
        inputs(call.inputs),
        outputs(call.outputs) {}

  // One head's rows of an input or an output that is [tokens, heads, size], from a token on.
  Matrix input(const Arguments& arguments, size_t index, int64_t token, int64_t head) const {
    const auto& [dtype, shape] = inputs[index];
    return Matrix{arguments.in(index), dtype, shape[1] * shape[2]}.from(token, head * shape[2]);
  }
  Destination output(const Arguments& arguments, size_t index, int64_t token, int64_t head) const {
    const auto& [dtype, shape] = outputs[index];
    return Destination{arguments.out(index), shape[1] * shape[2], nullptr, 0, dtype == DType::bf16}
        .at(token, head * shape[2]);
  }

  int64_t queries, heads, size, keys, groups, value_size, reach;
  float scale, cap;
  bool has_d_log_sum;
  double dropout;
  size_t seeds;  // With dropout, their index among the inputs.
  bool allow_bf16;
  Types inputs, outputs;
};

// Consecutive keys, each seen by some query of a block, and the lanes of the queries that see any.
struct KeyBlock {
  int64_t first = 0;
  int64_t count = 0;
  int64_t lane = 0;
  int64_t lane_end = 0;

  int64_t lanes() const { return lane_end - lane; }
};

// One head's view of up to kQueries queries, and the work that both directions share.
class QueryBlock {
 public:
  QueryBlock(const Sizes& sizes, const Arguments& arguments, int64_t head, int64_t block)
      : first(block * kQueries),
        count(std::min(kQueries, sizes.queries - first)),
        group(head / (sizes.heads / sizes.groups)),
        k(sizes.input(arguments, 1, 0, group)),
        v(sizes.input(arguments, 2, 0, group)),
        sizes_(sizes),
        mask_(arguments.in<Visibility>(3)) {}

  // Moves on to the next keys that are seen. Masked keys and lanes cost nothing.
  bool advance(KeyBlock& keys) const {
    const bool is_banded = sizes_.reach > 0;
    const int64_t end = is_banded ? first + count : sizes_.keys;
    keys = {std::max(keys.first + keys.count, is_banded ? first - sizes_.reach + 1 : 0), 0,
            kQueries, 0};
    for (int64_t key = keys.first; key < end && keys.count < kKeys; ++key) {
      const Visibility seen = seen_by(key);
      if (seen.begin == seen.end) {
        if (keys.count > 0) break;
        ++keys.first;
        continue;
      }
      keys.lane = std::min<int64_t>({keys.lane, seen.begin, seen.second_begin});
      keys.lane_end = std::max<int64_t>({keys.lane_end, seen.end, seen.second_end});
      ++keys.count;
    }
    keys.lane = keys.lane / kLanes * kLanes;
    keys.lane_end = round_up(keys.lane_end, kLanes);
    return keys.count > 0;
  }

  // Caps scores(key, query), and sets them to minus infinity where the key is not seen.
  void finish_scores(const KeyBlock& keys, float* scores) const {
    const Full d;
    const Vector hidden = hn::Set(d, -std::numeric_limits<float>::infinity());
    const Vector places = hn::Iota(d, 0);
    for (int64_t i = 0; i < keys.count; ++i) {
      if (sizes_.cap != 0)
        apply_soft_cap(scores + i * kQueries + keys.lane, keys.lanes(), sizes_.cap);
      const Visibility seen = seen_by(keys.first + i);
      if (seen.begin <= keys.lane && seen.end >= keys.lane_end) continue;
      for (int64_t lane = keys.lane; lane < keys.lane_end; lane += kLanes) {
        const auto within = [&](int32_t begin, int32_t end) HWY_ATTR {
          return hn::And(places >= hn::Set(d, begin - lane), places < hn::Set(d, end - lane));
        };
        const auto visible =
            hn::Or(within(seen.begin, seen.end), within(seen.second_begin, seen.second_end));
        float* at = scores + i * kQueries + lane;
        hn::Store(hn::IfThenElse(visible, hn::Load(d, at), hidden), d, at);
      }
    }
  }

  const int64_t first, count, group;
  const Matrix k, v;

 private:
  // A key's runs within this block. An empty run is replaced by the other one.
  HWY_INLINE Visibility seen_by(int64_t key) const {
    const auto clip = [&](int32_t query) {
      return static_cast<int32_t>(std::clamp<int64_t>(query - first, 0, count));
    };
    const Visibility& all = mask_[key];
    const auto [a, b, c, e] =
        Visibility{clip(all.begin), clip(all.end), clip(all.second_begin), clip(all.second_end)};
    if (a < b) return c < e ? Visibility{a, b, c, e} : Visibility{a, b, a, b};
    return c < e ? Visibility{c, e, c, e} : Visibility{};
  }

  const Sizes& sizes_;
  const Visibility* mask_;
};

// What dropout multiplies a block's weights by, as ops/attention_dropout.h defines it.
class Dropout {
 public:
  Dropout(const Sizes& sizes, const Arguments& arguments, const QueryBlock& block, int64_t head)
      : threshold_(dropout_threshold(sizes.dropout)),
        gain_(static_cast<float>(1 / (1 - sizes.dropout))) {
    if (sizes.dropout == 0) return;
    positions_ = arguments.in<uint32_t>(sizes.seeds + 1);
    for (int64_t i = 0; i < block.count; ++i)
      seeds_[i] = arguments.in<uint32_t>(sizes.seeds)[(block.first + i) * sizes.heads + head];
  }

  explicit operator bool() const { return positions_ != nullptr; }

  HWY_INLINE Vector factors(int64_t key, int64_t lane) const {
    const hn::RebindToUnsigned<Full> d;
    auto hash = hn::LoadU(d, &seeds_[lane]) + hn::Set(d, positions_[key] * kDropoutFactors[0]);
    hash = hn::Xor(hash, hn::ShiftRight<16>(hash)) * hn::Set(d, kDropoutFactors[1]);
    hash = hn::Xor(hash, hn::ShiftRight<16>(hash)) * hn::Set(d, kDropoutFactors[2]);
    return hn::IfThenZeroElse(hn::RebindMask(Full(), hash < hn::Set(d, threshold_)),
                              hn::Set(Full(), gain_));
  }

 private:
  uint32_t threshold_;
  float gain_;
  const uint32_t* positions_ = nullptr;
  std::array<uint32_t, kQueries> seeds_{};
};

Matrix floats(const float* data, int64_t stride) {
  return {data, DType::f32, stride};
}

Matrix turned(Matrix matrix) {
  matrix.transposed = !matrix.transposed;
  return matrix;
}

// A right operand, in words.
struct Panel {
  const float* words;
  int64_t stride;
};

// Hands out this thread's working memory, and multiplies in it.
template <class Words>
class Tiles {
 public:
  explicit Tiles(const Sizes& sizes) {
    thread_local Workspace memory;
    const int64_t channels = round_up(std::max({sizes.size, sizes.value_size, kKeys}), kQueries);
    next_ = memory.reserve<float>(kQueries * (3 * kKeys + 8 * channels + 2));
    left_ = take(kQueries * channels);
  }

  float* take(int64_t count) { return std::exchange(next_, next_ + count); }

  float* take(int64_t count, float value) {
    std::fill_n(next_, count, value);
    return take(count);
  }

  // Packs a right operand into `room`, unless it is words already. Its rows must be readable up to
  // a whole number of vectors.
  static Panel panel(const Matrix& b, int64_t depth, int64_t width, float* room) {
    if (Words::kPerWord == 1 && !b.transposed) return {static_cast<const float*>(b.data), b.stride};
    pack_panel<Words>(b, depth, width, room, round_up(width, kLanes));
    return {room, round_up(width, kLanes)};
  }

  // Multiplies `a` by the part of `b` that starts at (first, column).
  void multiply(const Matrix& a, Panel b, int64_t first, int64_t column, int64_t rows,
                int64_t depth, int64_t columns, const Destination& to) const {
    // A block is small enough to be read down its columns in place.
    const bool is_in_place = Words::kPerWord == 1 && a.dtype == DType::f32 && a.transposed;
    Stretch product = is_in_place
                          ? Stretch{static_cast<const float*>(a.data), 1, a.stride, {}, {}, depth}
                          : left_operand<Words>(a, rows, depth, left_);
    product.b = b.words + first / Words::kPerWord * b.stride + column;
    product.b_step = b.stride;
    HWY_NAMESPACE::multiply<Words>({&product, 1}, rows, columns, to);
  }

  // Writes each key's products with the queries that see any of these keys.
  void with_keys(const Matrix& by_key, const KeyBlock& keys, Panel by_channel, int64_t size,
                 float* products) const {
    multiply(by_key.from(keys.first, 0), by_channel, 0, keys.lane, keys.count, size, keys.lanes(),
             {products + keys.lane, kQueries});
  }

  // Adds the keys' rows, each times its weight for a query, to that query's column of `sums`.
  void add_over_keys(const Matrix& by_key, const KeyBlock& keys, const float* weights, int64_t size,
                     float* room, float* sums) const {
    const Panel right =
        panel(floats(weights + keys.lane, kQueries), keys.count, keys.lanes(), room);
    multiply(turned(by_key.from(keys.first, 0)), right, 0, 0, size, keys.count, keys.lanes(),
             onto(sums + keys.lane, kQueries));
  }

 private:
  float* next_;
  float* left_;
};

// Copies rows as floats, padded with zeros to whole vectors.
Matrix staged(const Matrix& rows, int64_t count, int64_t size, float* room) {
  pack_panel<Floats>(rows, count, size, room, round_up(size, kLanes));
  return floats(room, round_up(size, kLanes));
}

// Writes the columns of a tile as rows.
void write_turned(const float* by_channel, int64_t size, int64_t count, float* room,
                  const Destination& to) {
  transpose(by_channel, kQueries, size, count, room, size);
  copy_part(room, size, count, size, to);
}

void scale_all(float* values, int64_t count, float factor) {
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(load(d, values + i) * hn::Set(d, factor), d, values + i);
  });
}

// Multiplies one vector of each of `rows` rows of a tile.
HWY_INLINE void scale_lanes(float* lanes, int64_t rows, Vector factor) {
  for (float* at = lanes; at < lanes + rows * kQueries; at += kQueries) {
    hn::Store(hn::Load(Full(), at) * factor, Full(), at);
  }
}

// Turns one vector of queries' scores into weights against their new maxima, and returns the
// factor that brings earlier sums to the same scale.
HWY_INLINE Vector weigh(float* scores, int64_t keys, float* tops, float* totals) {
  const Full d;
  const Vector old_top = hn::Load(d, tops);
  Vector top = old_top;
  for (int64_t i = 0; i < keys; ++i) top = hn::Max(top, hn::Load(d, scores + i * kQueries));
  const Vector decay = exp(d, old_top - top);
  Vector total = hn::Load(d, totals) * decay;
  for (float* at = scores; at < scores + keys * kQueries; at += kQueries) {
    const Vector weight = exp(d, hn::Load(d, at) - top);
    hn::Store(weight, d, at);
    total += weight;
  }
  hn::Store(top, d, tops);
  hn::Store(total, d, totals);
  return decay;
}

template <class Words>
void forward_block(const Sizes& sizes, const Arguments& arguments, int64_t head, int64_t index) {
  const QueryBlock block(sizes, arguments, head, index);
  Tiles<Words> tiles(sizes);
  float* scores = tiles.take(kScores);
  float* packed_scores = tiles.take(kScores);
  float* rows = tiles.take(kQueries * round_up(std::max(sizes.size, sizes.value_size), kLanes));
  float* out = tiles.take(sizes.value_size * kQueries, 0);
  float* tops = tiles.take(kQueries, kNoScore);
  float* totals = tiles.take(kQueries, 0);
  const Matrix q =
      staged(sizes.input(arguments, 0, block.first, head), block.count, sizes.size, rows);
  scale_all(rows, block.count * q.stride, sizes.scale);
  const Panel q_by_channel =
      tiles.panel(turned(q), sizes.size, block.count, tiles.take(sizes.size * kQueries));
  const Dropout dropout(sizes, arguments, block, head);

  for (KeyBlock keys; block.advance(keys);) {
    tiles.with_keys(block.k, keys, q_by_channel, sizes.size, scores);
    block.finish_scores(keys, scores);
    for (int64_t lane = keys.lane; lane < keys.lane_end; lane += kLanes) {
      const Vector decay = weigh(scores + lane, keys.count, tops + lane, totals + lane);
      if (!hn::AllTrue(Full(), decay == hn::Set(Full(), 1.0F))) {
        scale_lanes(out + lane, sizes.value_size, decay);
      }
      for (int64_t i = 0; dropout && i < keys.count; ++i)
        scale_lanes(scores + i * kQueries + lane, 1, dropout.factors(keys.first + i, lane));
    }
    tiles.add_over_keys(block.v, keys, scores, sizes.value_size, packed_scores, out);
  }

  float* log_sums = arguments.out<float>(1) + head * sizes.queries + block.first;
  for (int64_t i = 0; i < block.count; ++i) {
    log_sums[i] = totals[i] == 0 ? kNoScore : tops[i] + std::log(totals[i]);
    totals[i] = totals[i] == 0 ? 0 : 1 / totals[i];
  }
  for (int64_t lane = 0; lane < block.count; lane += kLanes) {
    scale_lanes(out + lane, sizes.value_size, hn::Load(Full(), totals + lane));
  }
  write_turned(out, sizes.value_size, block.count, rows,
               sizes.output(arguments, 0, block.first, head));
}

// Writes the block's dq, and adds its share of the group's dk and dv, which are [keys, size].
template <class Words>
void backward_block(const Sizes& sizes, const Arguments& arguments, int64_t head, int64_t index,
                    float* dk, float* dv) {
  const QueryBlock block(sizes, arguments, head, index);
  const int64_t size = sizes.size;
  const int64_t value_size = sizes.value_size;
  Tiles<Words> tiles(sizes);
  const auto take_rows = [&](int64_t width) {
    return tiles.take(kQueries * round_up(width, kLanes));
  };
  float* weights = tiles.take(kScores);
  float* d_scores = tiles.take(kScores);
  float* packed_scores = tiles.take(kScores);
  float* q_rows = take_rows(size);
  float* dy_rows = take_rows(value_size);
  float* dq_by_channel = tiles.take(size * kQueries, 0);
  float* log_sums = tiles.take(kQueries, 0);
  float* mean_d_weights = tiles.take(kQueries, 0);

  const Matrix q = staged(sizes.input(arguments, 0, block.first, head), block.count, size, q_rows);
  scale_all(q_rows, block.count * q.stride, sizes.scale);
  const Matrix dy =
      staged(sizes.input(arguments, 6, block.first, head), block.count, value_size, dy_rows);
  const Panel q_by_query = tiles.panel(q, block.count, size, take_rows(size));
  const Panel q_by_channel = tiles.panel(turned(q), size, block.count, take_rows(size));
  const Panel dy_by_query = tiles.panel(dy, block.count, value_size, take_rows(value_size));
  const Panel dy_by_channel =
      tiles.panel(turned(dy), value_size, block.count, take_rows(value_size));
  std::copy_n(arguments.in<float>(5) + head * sizes.queries + block.first, block.count, log_sums);
  for (int64_t i = 0; i < block.count; ++i) {
    visit(sizes.input(arguments, 4, block.first + i, head), [&](const auto* y) HWY_ATTR {
      mean_d_weights[i] = sum_lanes(value_size, [&](auto d, int64_t c) HWY_ATTR {
        return load(d, y + c) * load(d, dy_rows + i * dy.stride + c);
      });
    });
    if (sizes.has_d_log_sum) {
      mean_d_weights[i] -= arguments.in<float>(7)[head * sizes.queries + block.first + i];
    }
  }

  const Dropout dropout(sizes, arguments, block, head);
  for (KeyBlock keys; block.advance(keys);) {
    const int64_t lane = keys.lane;
    tiles.with_keys(block.k, keys, q_by_channel, size, weights);
    block.finish_scores(keys, weights);
    tiles.with_keys(block.v, keys, dy_by_channel, value_size, d_scores);
    const Full d;
    for (int64_t column = lane; column < keys.lane_end; column += kLanes) {
      const Vector log_sum = hn::Load(d, log_sums + column);
      const Vector mean = hn::Load(d, mean_d_weights + column);
      for (int64_t at = column; at < keys.count * kQueries; at += kQueries) {
        const Vector score = hn::Load(d, weights + at);
        Vector weight = exp(d, score - log_sum);
        const Vector factor =
            dropout ? dropout.factors(keys.first + at / kQueries, column) : hn::Set(d, 1.0F);
        hn::Store(weight * factor, d, weights + at);
        if (sizes.cap != 0) weight *= soft_cap_slope(d, score, sizes.cap);
        hn::Store(weight * (hn::Load(d, d_scores + at) * factor - mean), d, d_scores + at);
      }
    }
    const int64_t queries = std::min(keys.lane_end, block.count) - lane;
    tiles.multiply(floats(weights + lane, kQueries), dy_by_query, lane, 0, keys.count, queries,
                   value_size, onto(dv + keys.first * value_size, value_size));
    tiles.multiply(floats(d_scores + lane, kQueries), q_by_query, lane, 0, keys.count, queries,
                   size, onto(dk + keys.first * size, size));
    tiles.add_over_keys(block.k, keys, d_scores, size, packed_scores, dq_by_channel);
  }
  scale_all(dq_by_channel, size * kQueries, sizes.scale);
  write_turned(dq_by_channel, size, block.count, q_rows,
               sizes.output(arguments, 0, block.first, head));
}

// Each group's blocks are dealt out to `parts` tasks with a dk and dv of their own, which are then
// added in order: no two threads write the same memory.
template <class Words>
void backward(const Sizes& sizes, int64_t parts, const Arguments& arguments) {
  const int64_t heads = sizes.heads / sizes.groups;
  const int64_t blocks = heads * ceil_div(sizes.queries, kQueries);
  const int64_t share = sizes.keys * (sizes.size + sizes.value_size);
  auto* shares = reinterpret_cast<float*>(arguments.scratch);
  parallel_for(sizes.groups * parts, [&](int64_t task) {
    float* dk = shares + task * share;
    std::fill_n(dk, share, 0.0F);
    for (int64_t i = task % parts; i < blocks; i += parts) {
      backward_block<Words>(sizes, arguments, task / parts * heads + i % heads, i / heads, dk,
                            dk + sizes.keys * sizes.size);
    }
  });
  const auto write_sum = [&](float* first_share, int64_t width, size_t output, int64_t begin,
                             int64_t end) {
    for (int64_t group = 0; group < sizes.groups; ++group) {
      float* sum = first_share + group * parts * share + begin * width;
      for (int64_t part = 1; part < parts; ++part)
        add_to(sum, sum + part * share, (end - begin) * width);
      copy_part(sum, width, end - begin, width, sizes.output(arguments, output, begin, group));
    }
  };
  parallel_ranges(sizes.keys, kQueries, [&](int64_t begin, int64_t end) {
    write_sum(shares, sizes.size, 1, begin, end);
    write_sum(shares + sizes.keys * sizes.size, sizes.value_size, 2, begin, end);
  });
}

}  // namespace

Prepared prepare_attention(const Call& call) {
  return Kernel{[sizes = Sizes(call)](const Arguments& arguments) {
    const int64_t blocks = ceil_div(sizes.queries, kQueries);
    with_best_words(sizes.allow_bf16, [&]<class Words>(Words) {
      parallel_for(sizes.heads * blocks, [&](int64_t task) {  // The longest come first.
        forward_block<Words>(sizes, arguments, task / blocks, blocks - 1 - task % blocks);
      });
    });
  }};
}

Prepared prepare_attention_grad(const Call& call) {
  const Sizes sizes(call);
  const int64_t threads = thread_count();
  const int64_t parts =
      std::min(threads / std::gcd(threads, sizes.groups), ceil_div(4 * threads, sizes.groups));
  const auto run = [=](const Arguments& arguments) {
    with_best_words(sizes.allow_bf16,
                    [&]<class Words>(Words) { backward<Words>(sizes, parts, arguments); });
  };
  return Kernel{run, {}, 4 * parts * (call.outputs[1].elements() + call.outputs[2].elements())};
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

PROA_FLOAT_KERNEL(attention)
PROA_FLOAT_KERNEL(attention_grad)

constexpr Convertible kForward{0b111, 0b1};
constexpr Convertible kBackward{0b1010111, 0b111};

const Registration kAttentionKernel{op::attention, attention, kForward};
const Registration kAttentionGradKernel{op::attention_grad, attention_grad, kBackward};
const Registration kDropoutAttentionKernel{op::dropout_attention, attention, kForward};
const Registration kDropoutAttentionGradKernel{op::dropout_attention_grad, attention_grad,
                                               kBackward};

}  // namespace proa::cpu_kernels
#endif
