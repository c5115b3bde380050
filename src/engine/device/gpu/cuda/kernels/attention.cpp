// Flash attention on mma.sync. A group keeps some rows of one head in shared memory, and streams
// the other side's past them. No sum is shared between groups, so results repeat bit for bit.
// The counts of heads are compiled in, since strides in registers would push the sums out.
#include "engine/device/gpu/cuda/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/device/gpu/cuda/kernels/attention_mask.h"
#include "engine/device/gpu/cuda/kernels/attention_trial.h"
#include "engine/device/gpu/cuda/kernels/offers.h"
#include "engine/device/gpu/cuda/kernels/tiles.h"
#include "engine/ops/attention.h"
#include "engine/ops/soft_cap.h"

namespace proa::cuda {
namespace {

using gpu::Binding;
using gpu::Fixed;
using gpu::Launcher;
using gpu::Shader;
using gpu::View;

constexpr Shader kSummarize{R"(
  const int key = GROUP * GROUP_SIZE + ITEM;
  if (summarize(summaries, mask, key, keys, queries, reach)) REPORT(kind, key, reach);
)",
                            {kTiles, kAttentionMask}};

// Values arrive during the first product, and the next keys during the softmax and the second. The
// sums are rescaled only when a weight would pass 2^8, which soon becomes rare. The last queries of
// a causal row see the most keys, so they go first.
constexpr Shader kForward{R"(
  DYNAMIC_SHARED(shared);
  constexpr int M = WARP_ROWS / 16, N = STEP / 8, OWN = GROUP_SIZE / 32 * WARP_ROWS;
  const int head = (u32)GROUP % HEADS, group = (u32)head / (HEADS / GROUPS);
  const int first = ((u32)(queries - 1) / OWN - (u32)GROUP / HEADS) * OWN;
  const int row = first + WARP * WARP_ROWS;
  const Tile<OWN, SIZE> q_tile{shared};
  const Tile<STEP, SIZE> k_tile{q_tile.end()};
  const Tile<STEP, VALUE_SIZE> v_tile{k_tile.end()};
  const auto fetch = [&](auto tile, const u16* all, int key) {
    tile.fetch(all + ((i64)key * GROUPS + group) * tile.WIDTH, GROUPS * tile.WIDTH, (int)keys - key);
    commit_copies();
  };

  q_tile.fetch(q + ((i64)first * HEADS + head) * SIZE, HEADS * SIZE, (int)queries - first);
  Walk<false, OWN, STEP> walk(summaries, first, queries, keys, reach);
  if (walk.has_tile()) fetch(k_tile, k, walk.at());

  float sums[M][VALUE_SIZE / 8][4] = {};
  float tops[M][2], totals[M][2] = {};  // Each lane totals only its own columns until the end.
  UNROLLED(m, M) UNROLLED(half, 2) tops[m][half] = NO_SCORE;
  while (walk.has_tile()) {
    float scores[M][N][4] = {};
    if (!walk.is_whole()) hide<false>(scores, mask, row, walk.at(), keys);
    wait_copies<0>();
    BARRIER();
    fetch(v_tile, v, walk.at());
    add_product(scores, q_tile.from_row(WARP * WARP_ROWS), k_tile);

    walk.advance();
    wait_copies<0>();
    BARRIER();
    if (walk.has_tile()) fetch(k_tile, k, walk.at());
    float peaks[M][2];
    bool has_grown = false;
    UNROLLED(m, M) UNROLLED(half, 2) {
      float& peak = peaks[m][half] = tops[m][half];
      UNROLLED(n, N) UNROLLED(odd, 2) peak = fmaxf(peak, scores[m][n][2 * half + odd]);
      has_grown |= (peak - tops[m][half]) * scale2 > 8;
    }
    if (ballot(has_grown) != 0) UNROLLED(m, M) UNROLLED(half, 2) {
      float& peak = peaks[m][half];
      UNROLLED(step, 2) peak = fmaxf(peak, shuffle_xor(peak, 1 << step));
      const float decay = fast_exp2((tops[m][half] - peak) * scale2);
      tops[m][half] = peak;
      totals[m][half] *= decay;
      UNROLLED(n, VALUE_SIZE / 8) UNROLLED(odd, 2) sums[m][n][2 * half + odd] *= decay;
    }
    UNROLLED(m, M) UNROLLED(n, N) UNROLLED(i, 4) {
      scores[m][n][i] = fast_exp2(fmaf(scores[m][n][i], scale2, -tops[m][i / 2] * scale2));
      totals[m][i / 2] += scores[m][n][i];
    }
    add_chained_product(sums, scores, v_tile);
  }
  commit_copies();
  wait_copies<0>();  // For the queries, if they see nothing.

  UNROLLED(m, M) UNROLLED(half, 2) {
    float total = totals[m][half];
    UNROLLED(step, 2) total += shuffle_xor(total, 1 << step);
    const float factor = total == 0 ? 0 : 1 / total;
    UNROLLED(n, VALUE_SIZE / 8) UNROLLED(odd, 2) sums[m][n][2 * half + odd] *= factor;
    const int query = row + 16 * m + 8 * half + FRAGMENT_ROW;
    if (FRAGMENT_PAIR == 0 && query < queries) {
      log_sums[head * queries + query] =
          total == 0 ? NO_SCORE : (tops[m][half] * scale2 + log2f(total)) * LN_2;
    }
  }
  store_sums(y + ((i64)row * HEADS + head) * VALUE_SIZE, HEADS * VALUE_SIZE,
             (int)queries - row, sums);
)",
                          {kTiles, kAttentionMask}};

// The first groups summarize the mask. In the others, eight lanes take a query of a head, and write
// its log-sum-exp to base 2 and what the softmax's derivative adds to its d weights. Queries
// past the last get an infinite log-sum-exp, and so no weight.
constexpr Shader kPrepareBackward{R"(
  if (GROUP < mask_groups) {
    const int key = GROUP * GROUP_SIZE + ITEM;
    if (summarize(summaries, mask, key, keys, queries, reach)) REPORT(kind, key, reach);
    return;
  }
  const u32 line = (u32)(GROUP - mask_groups) * (GROUP_SIZE / 8) + ITEM / 8;
  const int query = line / HEADS, head = line % HEADS;
  float mean = 0;
  UNROLLED(i, (VALUE_SIZE + 63) / 64) {
    const int column = 64 * i + ITEM % 8 * RUN;
    if (query >= queries || column >= VALUE_SIZE) break;
    LOAD(values, y, (i64)line * VALUE_SIZE + column);
    LOAD(grads, dy, (i64)line * VALUE_SIZE + column);
    EACH(k) mean += values[k] * grads[k];
  }
  UNROLLED(step, 3) mean += shuffle_xor(mean, 1 << step);
  if (ITEM % 8 != 0) return;
  const i64 at = head * queries + query;
  Statistics& own = ((Statistics*)statistics)[(u32)(head * padded_queries + query) / 2];
  own.log_sums.at[query & 1] = query < queries ? log_sums[at] * (1 / LN_2) : -MINUS_INFINITY;
  own.offsets.at[query & 1] = query < queries && has_d_log_sums ? GET(d_log_sums, at) - mean : -mean;
)",
                                  {kTiles, kAttentionMask}};

// The gradients of keys and of queries are one computation, transposed: a group's own rows are
// (k, v) and it streams (q, dy), or the reverse. Each computes the weights again, which is the
// price of having no atomic sum. Keys take longer, so they go first, and the earliest before all.
constexpr Shader kBackward{R"(
  DYNAMIC_SHARED(shared);
  constexpr int M = WARP_ROWS / 16, N = STEP / 8, OWN = GROUP_SIZE / 32 * WARP_ROWS;
  constexpr int STAGE_BYTES = 2 * STEP * (SIZE + VALUE_SIZE) + STEP / 2 * sizeof(Statistics);
  const Tile<OWN, SIZE> own_a{shared};
  const Tile<OWN, VALUE_SIZE> own_b{own_a.end()};
  const auto fetch = [&](auto a, auto b, bool are_keys, int token, int head) {
    const int across = are_keys ? GROUPS : HEADS, rows = (int)(are_keys ? keys : queries) - token;
    const i64 line = (u32)(token * across + head);
    a.fetch((are_keys ? k : q) + line * SIZE, across * SIZE, rows);
    b.fetch((are_keys ? v : dy) + line * VALUE_SIZE, across * VALUE_SIZE, rows);
  };

  const auto statistics_of = [&](int head, int query) {
    return (const Statistics*)statistics + (u32)(head * (int)padded_queries + query) / 2;
  };

  // `place` is the head of the result. For keys, each group has SPLITS of them.
  const auto differentiate = [&](auto task, int first, int place) {
    using Task = decltype(task);
    constexpr bool BY_KEYS = Task::BY_KEYS;
    const int row = first + WARP * WARP_ROWS, head_count = BY_KEYS ? HEADS / GROUPS / SPLITS : 1;
    const int first_head = place * head_count, group = (u32)first_head / (HEADS / GROUPS);
    Walk<BY_KEYS, OWN, STEP> walk(summaries, first, queries, keys, reach);
    const auto stream = [&](u8* stage, int head) {
      const Tile<STEP, SIZE> a{stage};
      const Tile<STEP, VALUE_SIZE> b{a.end()};
      fetch(a, b, !BY_KEYS, walk.at(), BY_KEYS ? head : group);
      if (BY_KEYS && ITEM < STEP / 2) {
        copy_async(b.end() + 16 * ITEM, statistics_of(head, walk.at() + 2 * ITEM), true);
      }
      commit_copies();
    };
    if (walk.has_tile()) {
      fetch(own_a, own_b, BY_KEYS, first, BY_KEYS ? group : place);
      stream(own_b.end(), first_head);
    }
    float row_log_sums[M][2], row_offsets[M][2];
    if (!BY_KEYS) UNROLLED(m, M) UNROLLED(half, 2) {
      const Statistics* own = statistics_of(place, row + 16 * m + 8 * half + FRAGMENT_ROW);
      row_log_sums[m][half] = own->log_sums.at[FRAGMENT_ROW & 1];
      row_offsets[m][half] = own->offsets.at[FRAGMENT_ROW & 1];
    }

    float d_a[M][SIZE / 8][4] = {}, d_b[M][VALUE_SIZE / 8][4] = {};
    for (int stage = 0, turn = 0; walk.has_tile(); stage = STAGE_BYTES - stage) {
      float weights[M][N][4] = {};
      if (!walk.is_whole()) hide<BY_KEYS>(weights, mask, row, walk.at(), keys);
      turn = turn + 1 < head_count ? turn + 1 : 0;
      if (turn == 0) walk.advance();
      wait_copies<0>();
      BARRIER();
      if (walk.has_tile()) stream(own_b.end() + (STAGE_BYTES - stage), first_head + turn);
      const Tile<STEP, SIZE> a{own_b.end() + stage};
      const Tile<STEP, VALUE_SIZE> b{a.end()};
      const Statistics* of_columns = (const Statistics*)opaque(b.end() + 16 * FRAGMENT_PAIR);

      add_product(weights, own_a.from_row(WARP * WARP_ROWS), a);
      UNROLLED(n, N) {
        const Pair pair = BY_KEYS ? of_columns[4 * n].log_sums : Pair{};
        UNROLLED(m, M) UNROLLED(i, 4) {
          const float log_sum = BY_KEYS ? pair.at[i % 2] : row_log_sums[m][i / 2];
          weights[m][n][i] = fast_exp2(weights[m][n][i] * scale2 - log_sum);
        }
      }
      if constexpr (Task::HAS_D_B) add_chained_product(d_b, weights, b);
      if constexpr (Task::HAS_D_A) {
        float grads[M][N][4] = {};
        add_product(grads, own_b.from_row(WARP * WARP_ROWS), b);
        UNROLLED(n, N) {
          const Pair pair = BY_KEYS ? of_columns[4 * n].offsets : Pair{};
          UNROLLED(m, M) UNROLLED(i, 4) {
            const float offset = BY_KEYS ? pair.at[i % 2] : row_offsets[m][i / 2];
            grads[m][n][i] = weights[m][n][i] * (grads[m][n][i] + offset);
          }
        }
        add_chained_product(d_a, grads, a);
      }
    }

    UNROLLED(m, M) UNROLLED(n, SIZE / 8) UNROLLED(i, 4) d_a[m][n][i] *= scale;
    const int places = BY_KEYS ? GROUPS * SPLITS : HEADS, rows = (int)(BY_KEYS ? keys : queries) - row;
    const i64 line = (u32)(row * places + place);
    if constexpr (!BY_KEYS) store_sums(dq + line * SIZE, places * SIZE, rows, d_a);
    if constexpr (BY_KEYS && Task::HAS_D_A) store_sums(dk + line * SIZE, places * SIZE, rows, d_a);
    if constexpr (Task::HAS_D_B) store_sums(dv + line * VALUE_SIZE, places * VALUE_SIZE, rows, d_b);
  };

  if (GROUP >= key_groups) {
    const u32 index = GROUP - key_groups;
    const int tile = (u32)(queries - 1) / OWN - index / HEADS;
    return differentiate(Wanted<false, true, false>(), tile * OWN, index % HEADS);
  }
  const u32 index = (u32)GROUP / KEY_PASSES;
  const int first = index / (GROUPS * SPLITS) * OWN, place = index % (GROUPS * SPLITS);
  if constexpr (KEY_PASSES == 1) {
    differentiate(Wanted<true, true, true>(), first, place);
  } else if (GROUP % 2 == 0) {
    differentiate(Wanted<true, true, false>(), first, place);
  } else {
    differentiate(Wanted<true, false, true>(), first, place);
  }
)",
                           {kTiles, kAttentionMask, R"(
template <bool KEYS, bool D_A, bool D_B>
struct Wanted { static constexpr bool BY_KEYS = KEYS, HAS_D_A = D_A, HAS_D_B = D_B; };
)"}};

constexpr Shader kAddSplits{R"(
  TAKE_RUN(at);
  const i64 line = QUOTIENT(at, size);
  float sums[RUN] = {};
  for (int split = 0; split < splits; ++split) {
    LOAD(values, parts, at + (line * (splits - 1) + split) * size);
    EACH(k) sums[k] += values[k];
  }
  STORE(to, at, sums[k]);
)"};

constexpr int64_t kWarp = 32;
constexpr int64_t kWarpsOfAProcessor = 8;     // Each lane takes nearly 256 registers.
constexpr int64_t kReservedShared = 1 << 10;  // What the driver takes beside each group's.
constexpr int64_t kMostOwnRows = 256;         // Every tile's rows divide it.
constexpr int64_t kSummaryWords = 8;
constexpr int64_t kMostSums = 320;  // The columns of 16 rows that a warp has registers for.

struct Tiling {
  int64_t warps, warp_rows, step;
  int64_t shared_bytes = 0, resident_groups = 0;

  int64_t own_rows() const { return warps * warp_rows; }
  gpu::Geometry geometry(int64_t groups) const {
    return {groups, warps * kWarp, shared_bytes, kWarpsOfAProcessor / warps};
  }
};

// The first of those that keep the most warps on a processor.
template <class Bytes>
std::optional<Tiling> best_of(std::initializer_list<Tiling> tilings, const gpu::Hardware& hardware,
                              const Bytes& bytes_of) {
  std::optional<Tiling> best;
  for (Tiling tiling : tilings) {
    tiling.shared_bytes = bytes_of(tiling);
    tiling.resident_groups =
        std::min(kWarpsOfAProcessor / tiling.warps, (hardware.shared_bytes + kReservedShared) /
                                                        (tiling.shared_bytes + kReservedShared));
    if (tiling.resident_groups * tiling.warps > (best ? best->resident_groups * best->warps : 0))
      best = tiling;
  }
  return best;
}

class Attention {
 public:
  explicit Attention(const Call& call)
      : queries_(call.inputs[0].shape[0]),
        keys_(call.inputs[2].shape[0]),
        heads_(call.inputs[0].shape[1]),
        groups_(call.inputs[2].shape[1]),
        size_(call.inputs[0].shape[2]),
        value_size_(call.inputs[2].shape[2]),
        reach_(std::min(call.attributes[attr::reach], keys_)),
        scale_(call.attributes[attr::scale]),
        dtype_(call.inputs[0].dtype),
        has_d_log_sums_(call.inputs.size() > 7) {}

  // Rows are counted in 32 bits, and scores are compared before they are scaled.
  bool takes(const Call& call) const {
    const auto is_size = [](int64_t size) { return size % 16 == 0 && size >= 32 && size <= 256; };
    const auto is_narrow = [&](size_t i) {
      return i >= call.inputs.size() || call.inputs[i].dtype == dtype_;
    };
    const auto is_result = [&](const TensorType& type) {
      return type.dtype == dtype_ || type.dtype == DType::f32;
    };
    const TensorType& log_sums = &call.op == &op::attention ? call.outputs[1] : call.inputs[5];
    return (dtype_ == DType::bf16 || dtype_ == DType::f16) && soft_cap_of(call.attributes) == 0 &&
           std::ranges::all_of(std::array{1, 2, 4, 6}, is_narrow) &&
           std::ranges::all_of(call.outputs, is_result) && log_sums.dtype == DType::f32 &&
           is_size(size_) && is_size(value_size_) && scale_ > 1e-6 && scale_ < 1e6 &&
           std::min({queries_, keys_, heads_}) > 0 && heads_ <= 1 << 12 &&
           std::max(queries_, keys_) * heads_ < 1 << 30;
  }

  MaskedAttention forward(const gpu::Hardware& hardware) const {
    const int64_t rows = value_size_ <= 128 ? 32 : 16;
    const int64_t step = rows == 32 && size_ > 128 ? 32 : 64;
    const auto tiling = best_of(
        {{4, rows, step}, {4, rows, 32}, {8, 16, 64}, {8, 16, 32}, {4, 16, 32}}, hardware,
        [&](const Tiling& t) { return 2 * (t.own_rows() * size_ + t.step * both_sizes()); });
    if (!tiling) return nullptr;
    return [*this, tiling](Launcher& gpu, View mask) { run_forward(gpu, mask, *tiling); };
  }

  MaskedAttention backward(const gpu::Hardware& hardware) const {
    const int64_t rows = both_sizes() <= 128 ? 32 : 16;
    const int64_t step = rows == 16 && both_sizes() <= 256 ? 64 : 32;
    const auto tiling =
        best_of({{4, rows, step}, {4, rows, 32}, {8, 16, 32}, {4, 16, 32}, {4, 16, 16}}, hardware,
                [&](const Tiling& t) {
                  return 2 * t.own_rows() * both_sizes() + 2 * t.step * (2 * both_sizes() + 8);
                });
    if (!tiling) return nullptr;
    return [*this, tiling](Launcher& gpu, View mask) { run_backward(gpu, mask, *tiling); };
  }

 private:
  struct Mask {
    View runs, summaries;
  };

  void run_forward(Launcher& gpu, View runs, const Tiling& tiling) const {
    const Mask mask{runs, take_summaries(gpu)};
    gpu.launch(kSummarize, gpu::Geometry{mask_groups()}, for_summary(gpu, mask, {}));
    gpu.launch(kForward, tiling.geometry(ceil_div(queries_, tiling.own_rows()) * heads_),
               for_tiles(gpu, mask, tiling, {{"y", gpu.out(0)}, {"log_sums", gpu.out(1)}}));
  }

  void run_backward(Launcher& gpu, View runs, const Tiling& tiling) const {
    const Mask mask{runs, take_summaries(gpu)};
    const int64_t padded_queries = round_up(queries_, kMostOwnRows);
    const View statistics = gpu.scratch(DType::f32, 2 * heads_ * padded_queries);
    gpu.launch(kPrepareBackward,
               gpu::Geometry{mask_groups() + heads_ * padded_queries / (gpu::kGroupSize / 8)},
               for_summary(gpu, mask,
                           {{"statistics", statistics},
                            {"y", gpu.in(4)},
                            {"log_sums", gpu.in(5)},
                            {"dy", gpu.in(6)},
                            {"d_log_sums", has_d_log_sums_ ? gpu.in(7) : gpu.in(5).moving(0)},
                            {"has_d_log_sums", int64_t{has_d_log_sums_}},
                            {"mask_groups", mask_groups()},
                            {"padded_queries", padded_queries},
                            {"HEADS", Fixed{heads_}},
                            {"VALUE_SIZE", Fixed{value_size_}},
                            {"RUN", Fixed{8}}}));

    const int64_t passes = both_sizes() <= kMostSums ? 1 : 2;
    const int64_t unsplit = ceil_div(keys_, tiling.own_rows()) * groups_ * passes;
    const int64_t splits = splits_for(unsplit, gpu.hardware().processors * tiling.resident_groups);
    std::array parts{gpu.out(1), gpu.out(2)};
    for (View& part : parts)
      part = splits > 1 ? gpu.scratch(DType::f32, part.count * splits) : part;
    gpu.launch(kBackward,
               tiling.geometry(unsplit * splits + ceil_div(queries_, tiling.own_rows()) * heads_),
               for_tiles(gpu, mask, tiling,
                         {{"dy", gpu.in(6)},
                          {"statistics", statistics},
                          {"dq", gpu.out(0)},
                          {"dk", parts[0]},
                          {"dv", parts[1]},
                          {"scale", static_cast<float>(scale_)},
                          {"padded_queries", padded_queries},
                          {"key_groups", unsplit * splits},
                          {"SPLITS", Fixed{splits}},
                          {"KEY_PASSES", Fixed{passes}}}));
    gpu.in_parallel(splits > 1 ? parts.size() : 0, [&](Launcher& own, size_t i) {
      own.launch(kAddSplits, gpu::flat(own.out(1 + i).count, 8),
                 {{"to", own.out(1 + i)},
                  {"parts", parts[i]},
                  {"size", i == 0 ? size_ : value_size_},
                  {"splits", splits}});
    });
  }

  // A tile of keys sums over all the heads that share it, unless that leaves processors idle.
  int64_t splits_for(int64_t unsplit, int64_t wanted) const {
    const int64_t share = heads_ / groups_;
    int64_t splits = 1;
    while (splits < share && (unsplit * splits < wanted || share % splits != 0)) ++splits;
    return splits;
  }

  int64_t both_sizes() const { return size_ + value_size_; }
  int64_t mask_groups() const { return ceil_div(keys_, gpu::kGroupSize); }

  View take_summaries(Launcher& gpu) const {
    return gpu.scratch(DType::i32, mask_groups() * gpu::kGroupSize / kWarp * kSummaryWords);
  }

  std::vector<Binding> for_mask(const Mask& mask, std::vector<Binding> more) const {
    more.insert(more.end(), {{"summaries", mask.summaries},
                             {"mask", mask.runs},
                             {"queries", queries_},
                             {"keys", keys_},
                             {"reach", reach_},
                             {"IS_BF16", Fixed{dtype_ == DType::bf16}}});
    return more;
  }

  std::vector<Binding> for_summary(const Launcher& gpu, const Mask& mask,
                                   std::vector<Binding> more) const {
    more.insert(more.end(),
                {{"fault", gpu.fault()}, {"kind", static_cast<int64_t>(gpu::Fault::reach)}});
    return for_mask(mask, std::move(more));
  }

  std::vector<Binding> for_tiles(const Launcher& gpu, const Mask& mask, const Tiling& tiling,
                                 std::vector<Binding> more) const {
    more.insert(more.end(), {{"q", gpu.in(0)},
                             {"k", gpu.in(1)},
                             {"v", gpu.in(2)},
                             {"HEADS", Fixed{heads_}},
                             {"GROUPS", Fixed{groups_}},
                             {"scale2", static_cast<float>(scale_ * std::numbers::log2e)},
                             {"SIZE", Fixed{size_}},
                             {"VALUE_SIZE", Fixed{value_size_}},
                             {"WARP_ROWS", Fixed{tiling.warp_rows}},
                             {"STEP", Fixed{tiling.step}}});
    return for_mask(mask, std::move(more));
  }

  int64_t queries_, keys_, heads_, groups_, size_, value_size_, reach_;
  double scale_;
  DType dtype_;
  bool has_d_log_sums_;
};

gpu::Prepared prepare_attention(const Call& call, const gpu::Hardware& hardware) {
  const MaskedAttention attend = flash_attention_for(call, hardware);
  if (!attend) return std::nullopt;
  return gpu::Routine{[attend](Launcher& gpu) { attend(gpu, gpu.in(3)); }};
}

}  // namespace

MaskedAttention flash_attention_for(const Call& call, const gpu::Hardware& hardware) {
  const Attention attention(call);
  if (!attention.takes(call)) return nullptr;
  return &call.op == &op::attention ? attention.forward(hardware) : attention.backward(hardware);
}

const gpu::Offer offer::flash_attention{"flash attention", &op::attention, prepare_attention,
                                        resize_attention, attention_operands};
const gpu::Offer offer::flash_attention_grad{"flash attention's gradient", &op::attention_grad,
                                             prepare_attention, resize_attention,
                                             attention_operands};

}  // namespace proa::cuda
