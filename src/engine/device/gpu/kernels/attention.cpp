// Attention over the device's batched GEMM. Tokens are cut into tiles and stored as
// [tile, head, token, channel], so that the pairs of tiles along a diagonal of the score matrix are
// one dense batch, with the heads of a group as one matrix. Diagonals are folded in one after
// another by an online softmax, and those beyond the mask's reach are left out.
#include <algorithm>
#include <bit>

#include "engine/device/gpu/kernels/kernels.h"
#include "engine/device/gpu/kernels/soft_cap.h"
#include "engine/ops/attention.h"
#include "engine/ops/attention_dropout.h"
#include "engine/ops/soft_cap.h"

namespace proa::gpu {
namespace {

constexpr int64_t kSmallestTile = 32;
constexpr int64_t kLargestTile = 512;
constexpr int64_t kTileMultiple = 8;         // Tensor cores want rows of 16 bytes.
constexpr int64_t kScoresAtOnce = 16 << 20;  // Unless one tile has more.
constexpr float kNoScore = -1e30F;  // Finite, so that differences of running maxima are defined.

// A line is one token of one head, in the order of the tiles.
constexpr std::string_view kLines = R"(
#define TILE_OF(line) ((line) / (heads * tile))
#define TOKEN_OF(line) (TILE_OF(line) * tile + (line) % tile)
#define HEAD_OF(line) ((line) / tile % heads)

typedef struct ALIGNED(16) { i32 begin, end, second_begin, second_end; } Visibility;
#define SEEN_BY(key) ((GLOBAL const Visibility*)mask)[key]
#define SEES(query, key) (query < tokens && key < keys && is_within(query, SEEN_BY(key)))
FUNCTION bool is_within(i64 query, Visibility seen) {
  return (query >= seen.begin && query < seen.end) ||
         (query >= seen.second_begin && query < seen.second_end);
}

// What dropout multiplies a weight by, as ops/attention_dropout.h defines it.
#if DROPS
FUNCTION bool stays(u32 seed, u32 position, u32 threshold) {
  u32 hash = seed + position * (u32)FIRST_FACTOR;
  hash = (hash ^ hash >> 16) * (u32)SECOND_FACTOR;
  return (hash ^ hash >> 16) * (u32)THIRD_FACTOR >= threshold;
}
#define DROPOUT(query, key) \
  (SEES(query, key) && stays(seeds[query * heads + HEAD_OF(line)], positions[key], (u32)threshold) ? gain : 0)
#else
#define DROPOUT(query, key) 1
#endif
)";

constexpr Shader kCheckReach{R"(
  TAKE_RUN(key);
  for (int run = 0; run < 2; ++run) {
    const i64 first = mask[4 * key + 2 * run], last = mask[4 * key + 2 * run + 1];
    const i64 begin = first > 0 ? first : 0, end = last < count ? last : count;
    if (begin < end && (begin < key || end > key + reach)) REPORT(kind, key, reach);
  }
)"};

constexpr Shader kPack{R"(
  TAKE_RUN(at);
  const i64 line = at / size, token = TOKEN_OF(line);
  if (token < tokens) {
    LOAD(values, plain, (token * heads + HEAD_OF(line) - line) * size + at);
    STORE(tiled, at, values[k]);
  } else {
    STORE(tiled, at, 0);
  }
)",
                       kLines};

// The forward pass also divides by each line's total here, and writes its log-sum-exp.
constexpr Shader kUnpack{R"(
  TAKE_RUN(at);
  const i64 line = at / size, token = TOKEN_OF(line), head = HEAD_OF(line);
  if (token >= tokens) return;
  float factor = 1;
#if NORMALIZES
  const float total = totals[line];
  factor = total == 0 ? 0 : 1 / total;
  if (at == line * size) log_sums[head * tokens + token] = tops[line] + (total == 0 ? 0 : log(total));
#endif
  LOAD(values, tiled, at);
  STORE(plain, (token * heads + head - line) * size + at, values[k] * factor);
)",
                         kLines};

// Turns scores into weights against each line's new maximum, and brings its sums to that scale.
constexpr Shader kWeigh{R"(
  SHARED(float);
  const i64 line = first_line + ROW, query = TOKEN_OF(line);
  const i64 first_key = (TILE_OF(line) - diagonal) * width;
  const float old_top = HAS_ROW ? tops[line] : 0;
  float top = old_top, total = 0;
  ALONG_ROW(c) {
    LOAD(values, scores, ROW * width + c);
    EACH(k) if (SEES(query, first_key + c + k)) top = fmax(top, CAPPED(values[k] * scale));
  }
  REDUCE_ROW(fmax, top);
  ALONG_ROW(c) {
    LOAD(values, scores, ROW * width + c);
    EACH(k) {
      values[k] = SEES(query, first_key + c + k) ? exp(CAPPED(values[k] * scale) - top) : 0;
      total += values[k];
    }
    STORE(weights, ROW * width + c, values[k] * DROPOUT(query, first_key + c + k));
  }
  REDUCE_ROW(ADD, total);
  const float decay = exp(old_top - top);
  for (i64 c = LANE; c < (HAS_ROW && decay != 1 ? size : 0); c += LANES) {
    sums[line * size + c] *= decay;
  }
  if (LEADS_ROW) {
    tops[line] = top;
    totals[line] = totals[line] * decay + total;
  }
)",
                        {kLines, kSoftCap}};

// What the softmax's derivative subtracts from each of a query's d weights.
constexpr Shader kMeanGrad{R"(
  SHARED(float);
  float mean = 0;
  ALONG_ROW(c) {
    LOAD(values, y, ROW * width + c);
    LOAD(grads, dy, ROW * width + c);
    EACH(k) mean += values[k] * grads[k];
  }
  REDUCE_ROW(ADD, mean);
  const i64 at = ROW % heads * tokens + ROW / heads;
  if (LEADS_ROW) means[at] = has_d_log_sums ? mean - GET(d_log_sums, at) : mean;
)"};

constexpr Shader kScoreGrad{R"(
  TAKE_RUN(at);
  const i64 row = at / width, line = first_line + row, query = TOKEN_OF(line);
  const i64 first_key = (TILE_OF(line) - diagonal - row) * width + at;
  const i64 own = query < tokens ? HEAD_OF(line) * tokens + query : 0;
  const float log_sum = log_sums[own], mean = means[own];
  LOAD(values, scores, at);
  LOAD(grads, d_weights, at);
  EACH(k) {
    const bool is_seen = SEES(query, first_key + k);
    const float score = CAPPED(values[k] * scale);
    values[k] = is_seen ? exp(score - log_sum) : 0;
    const float factor = DROPOUT(query, first_key + k);
    grads[k] = is_seen ? values[k] * (grads[k] * factor - mean) * CAP_SLOPE(score) * scale : 0;
    values[k] *= factor;
  }
  STORE(weights, at, values[k]);
  STORE(d_scores, at, grads[k]);
)",
                            {kLines, kSoftCap}};

// How the queries, or the keys, are cut.
struct Side {
  int64_t tokens, heads, tile;

  int64_t tiles() const { return ceil_div(tokens, tile); }
  int64_t lines_of_a_tile() const { return heads * tile; }
  int64_t lines() const { return tiles() * lines_of_a_tile(); }
};

// A tensor in the order of the tiles.
class Tiled {
 public:
  Tiled(Launcher& gpu, const Side& side, int64_t size, DType dtype)
      : side_(side), size_(size), first_(gpu.scratch(dtype, side.lines() * size)) {}

  static Tiled from(Launcher& gpu, const Side& side, int64_t size, DType dtype, View plain) {
    const Tiled tiled(gpu, side, size, dtype);
    tiled.move(gpu, kPack, plain, {});
    return tiled;
  }

  static Tiled zeros(Launcher& gpu, const Side& side, int64_t size) {
    const Tiled tiled(gpu, side, size, DType::f32);
    fill(gpu, tiled.first_, side.lines() * size, 0);
    return tiled;
  }

  View at(int64_t tile) const { return first_ + tile * side_.lines_of_a_tile() * size_; }

  void unpack(const Launcher& gpu, View plain) const {
    move(gpu, kUnpack, plain, {{"NORMALIZES", Fixed{0}}});
  }

  void move(const Launcher& gpu, const Shader& shader, View plain,
            std::initializer_list<Binding> more) const {
    std::vector<Binding> bindings{{"plain", plain},         {"tiled", first_},
                                  {"tokens", side_.tokens}, {"heads", side_.heads},
                                  {"tile", side_.tile},     {"size", size_}};
    bindings.insert(bindings.end(), more);
    gpu.launch(shader, flat(side_.lines() * size_, run_for({size_})), bindings);
  }

 private:
  Side side_;
  int64_t size_;
  View first_;
};

void add_product(const Launcher& gpu, View sums, Product product) {
  product.addend = sums;
  multiply(gpu, sums, product);
}

// Pairs of tiles along one diagonal.
struct Stretch {
  int64_t query_tile, key_tile, count;
};

class Attention {
 public:
  explicit Attention(const Call& call)
      : queries_{call.inputs[0].shape[0], call.inputs[0].shape[1]},
        keys_{call.inputs[2].shape[0], call.inputs[2].shape[1]},
        size_(call.inputs[0].shape[2]),
        value_size_(call.inputs[2].shape[2]),
        reach_(call.attributes[attr::reach]),
        scale_(static_cast<float>(call.attributes[attr::scale])),
        cap_(static_cast<float>(soft_cap_of(call.attributes))),
        has_d_log_sums_(call.inputs.size() > 7),
        dropout_(call.attributes[attr::has_dropout] ? call.attributes[attr::dropout_rate] : 0),
        seeds_(call.inputs.size() - 2) {
    const auto fitted = [](int64_t tile, int64_t tokens) {
      return round_up(std::clamp<int64_t>(tokens, 1, tile), kTileMultiple);
    };
    // Smaller tiles follow a band more closely; with few queries, longer key tiles save launches.
    const auto for_band = static_cast<int64_t>(std::bit_ceil<uint64_t>(reach_ / 4));
    queries_.tile =
        fitted(reach_ > 0 ? std::clamp(for_band, kSmallestTile, kLargestTile) : kLargestTile,
               queries_.tokens);
    keys_.tile = reach_ > 0 ? queries_.tile
                            : fitted(kLargestTile * kLargestTile / queries_.tile, keys_.tokens);
    const int64_t scores = std::max<int64_t>(queries_.lines_of_a_tile() * keys_.tile, 1);
    longest_stretch_ = std::max<int64_t>(std::min(kScoresAtOnce / scores, queries_.tiles()), 1);
  }

  void forward(Launcher& gpu) const {
    const Operands in = pack_operands(gpu);
    const Tiled sums = Tiled::zeros(gpu, queries_, value_size_);
    const View tops = gpu.scratch(DType::f32, queries_.lines());
    const View totals = gpu.scratch(DType::f32, queries_.lines());
    fill(gpu, tops, queries_.lines(), kNoScore);
    fill(gpu, totals, queries_.lines(), 0);
    const Scores scores = take_scores(gpu);
    for_each_stretch([&](const Stretch& s) {
      multiply(gpu, scores.wide, pairing(s, in.q, in.k, size_));
      launch_on(gpu, s, kWeigh, by_rows(lines_of(s), keys_.tile, run_for({keys_.tile})),
                {{"scores", scores.wide},
                 {"weights", scores.operand},
                 {"tops", tops},
                 {"totals", totals},
                 {"sums", sums.at(0)},
                 {"size", value_size_}});
      add_product(gpu, sums.at(s.query_tile), over_keys(s, scores.operand, in.v, value_size_));
    });
    sums.move(
        gpu, kUnpack, gpu.out(0),
        {{"NORMALIZES", Fixed{1}}, {"tops", tops}, {"totals", totals}, {"log_sums", gpu.out(1)}});
  }

  void backward(Launcher& gpu) const {
    const Operands in = pack_operands(gpu);
    const Tiled dy = Tiled::from(gpu, queries_, value_size_, gpu.in(0).dtype, gpu.in(6));
    const Tiled dq = Tiled::zeros(gpu, queries_, size_);
    const Tiled dk = Tiled::zeros(gpu, keys_, size_);
    const Tiled dv = Tiled::zeros(gpu, keys_, value_size_);
    const View means = mean_grads(gpu);
    const Scores scores = take_scores(gpu);
    const Scores grads = take_scores(gpu);
    for_each_stretch([&](const Stretch& s) {
      multiply(gpu, scores.wide, pairing(s, in.q, in.k, size_));
      multiply(gpu, grads.wide, pairing(s, dy, in.v, value_size_));
      launch_on(gpu, s, kScoreGrad, flat(lines_of(s) * keys_.tile, run_for({keys_.tile})),
                {{"scores", scores.wide},
                 {"weights", scores.operand},
                 {"d_weights", grads.wide},
                 {"d_scores", grads.operand},
                 {"log_sums", gpu.in(5)},
                 {"means", means},
                 {"width", keys_.tile}});
      add_product(gpu, dq.at(s.query_tile), over_keys(s, grads.operand, in.k, size_));
      add_product(gpu, dk.at(s.key_tile), over_queries(s, grads.operand, in.q, size_));
      add_product(gpu, dv.at(s.key_tile), over_queries(s, scores.operand, dy, value_size_));
    });
    dq.unpack(gpu, gpu.out(0));
    dk.unpack(gpu, gpu.out(1));
    dv.unpack(gpu, gpu.out(2));
  }

 private:
  struct Operands {
    Tiled q, k, v;
  };

  // A stretch of the score matrix as a product gives it, and as the next product takes it.
  struct Scores {
    View wide, operand;
  };

  Operands pack_operands(Launcher& gpu) const {
    gpu.launch(kCheckReach, flat(reach_ > 0 ? keys_.tokens : 0),
               {{"mask", gpu.in(3)},
                {"reach", reach_},
                {"fault", gpu.fault()},
                {"kind", static_cast<int64_t>(Fault::reach)}});
    const DType dtype = gpu.in(0).dtype;
    return {Tiled::from(gpu, queries_, size_, dtype, gpu.in(0)),
            Tiled::from(gpu, keys_, size_, dtype, gpu.in(1)),
            Tiled::from(gpu, keys_, value_size_, dtype, gpu.in(2))};
  }

  Scores take_scores(Launcher& gpu) const {
    const int64_t count = longest_stretch_ * queries_.lines_of_a_tile() * keys_.tile;
    const View wide = gpu.scratch(DType::f32, count);
    return {wide, gpu.in(0).dtype == DType::f32 ? wide : gpu.scratch(gpu.in(0).dtype, count)};
  }

  View mean_grads(Launcher& gpu) const {
    const int64_t rows = queries_.tokens * queries_.heads;
    const View means = gpu.scratch(DType::f32, rows);
    gpu.launch(kMeanGrad, by_rows(rows, value_size_, run_for({value_size_})),
               {{"means", means},
                {"y", gpu.in(4)},
                {"dy", gpu.in(6)},
                {"d_log_sums", has_d_log_sums_ ? gpu.in(7) : means},
                {"has_d_log_sums", int64_t{has_d_log_sums_}},
                {"tokens", queries_.tokens},
                {"heads", queries_.heads}});
    return means;
  }

  // No tile appears twice on a diagonal, so a stretch's products can add to their sums at once.
  template <class Visit>
  void for_each_stretch(const Visit& visit) const {
    const int64_t first = reach_ > 0 ? 0 : 1 - keys_.tiles();
    const int64_t last = reach_ > 0 ? ceil_div(reach_ - 1, keys_.tile) : queries_.tiles();
    for (int64_t diagonal = first; diagonal <= std::min(last, queries_.tiles()); ++diagonal) {
      const int64_t end = std::min(queries_.tiles(), keys_.tiles() + diagonal);
      for (int64_t tile = std::max<int64_t>(diagonal, 0); tile < end; tile += longest_stretch_) {
        visit(Stretch{tile, tile - diagonal, std::min(longest_stretch_, end - tile)});
      }
    }
  }

  void launch_on(const Launcher& gpu, const Stretch& s, const Shader& shader, const Grid& grid,
                 std::initializer_list<Binding> more) const {
    std::vector<Binding> bindings{{"mask", gpu.in(3)},
                                  {"scale", scale_},
                                  {"tokens", queries_.tokens},
                                  {"keys", keys_.tokens},
                                  {"heads", queries_.heads},
                                  {"tile", queries_.tile},
                                  {"first_line", s.query_tile * queries_.lines_of_a_tile()},
                                  {"diagonal", s.query_tile - s.key_tile}};
    bindings.insert(bindings.end(), more);
    if (dropout_ > 0) {
      bindings.insert(bindings.end(), {{"seeds", gpu.in(seeds_)},
                                       {"positions", gpu.in(seeds_ + 1)},
                                       {"threshold", int64_t{dropout_threshold(dropout_)}},
                                       {"gain", static_cast<float>(1 / (1 - dropout_))},
                                       {"DROPS", Fixed{1}},
                                       {"FIRST_FACTOR", Fixed{kDropoutFactors[0]}},
                                       {"SECOND_FACTOR", Fixed{kDropoutFactors[1]}},
                                       {"THIRD_FACTOR", Fixed{kDropoutFactors[2]}}});
    }
    for (auto& [name, value] : bindings) {  // Buffers have room for the longest stretch.
      if (auto* view = std::get_if<View>(&value))
        view->count = std::min(view->count, grid.rows * grid.width);
    }
    gpu.launch(shader, grid, with_cap(bindings, cap_));
  }

  int64_t lines_of(const Stretch& s) const { return s.count * queries_.lines_of_a_tile(); }
  int64_t lines_of_a_group() const { return queries_.lines_of_a_tile() / keys_.heads; }

  Product pairing(const Stretch& s, const Tiled& by_query, const Tiled& by_key,
                  int64_t size) const {
    return {{by_query.at(s.query_tile)},
            {by_key.at(s.key_tile), true},
            lines_of_a_group(),
            keys_.tile,
            size,
            s.count * keys_.heads};
  }

  Product over_keys(const Stretch& s, View weights, const Tiled& by_key, int64_t size) const {
    return {{weights},  {by_key.at(s.key_tile)}, lines_of_a_group(), size,
            keys_.tile, s.count * keys_.heads};
  }

  Product over_queries(const Stretch& s, View weights, const Tiled& by_query, int64_t size) const {
    return {{weights, true},    {by_query.at(s.query_tile)}, keys_.tile, size,
            lines_of_a_group(), s.count * keys_.heads};
  }

  Side queries_, keys_;
  int64_t size_, value_size_, reach_;
  float scale_, cap_;
  bool has_d_log_sums_;
  double dropout_;
  size_t seeds_;  // With dropout, their index among the inputs.
  int64_t longest_stretch_;
};

// A log-sum-exp in 16 bits is too coarse to give the weights again, so those calls are declined.
Prepared prepare_attention(const Call& call) {
  if (call.outputs[1].dtype != DType::f32) return std::nullopt;
  return Routine{[attention = Attention(call)](Launcher& gpu) { attention.forward(gpu); }};
}

Prepared prepare_attention_grad(const Call& call) {
  if (call.inputs[5].dtype != DType::f32) return std::nullopt;
  return Routine{[attention = Attention(call)](Launcher& gpu) { attention.backward(gpu); }};
}

const Registration kAttentionKernel{op::attention, prepare_attention};
const Registration kAttentionGradKernel{op::attention_grad, prepare_attention_grad};
const Registration kDropoutAttentionKernel{op::dropout_attention, prepare_attention};
const Registration kDropoutAttentionGradKernel{op::dropout_attention_grad, prepare_attention_grad};

}  // namespace

}  // namespace proa::gpu
