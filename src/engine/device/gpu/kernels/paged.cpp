#include "engine/device/gpu/kernels/paged.h"

#include <algorithm>

#include "engine/device/gpu/kernels/kernels.h"
#include "engine/device/gpu/kernels/soft_cap.h"
#include "engine/ops/paged.h"
#include "engine/ops/soft_cap.h"

namespace proa::gpu {
namespace {

constexpr int64_t kRows = kGroupSize / 32;
constexpr int64_t kBusyGroups = 256;

// Each item scores one key against all the group's rows. Then 32 items take each row, fold the
// scores into an online softmax, and share out the columns of the values.
constexpr Shader kAttend{R"(
#define ROWS (GROUP_SIZE / 32)
#define LANES 32
  SHARED(float);
  LOCAL float weights[ROWS][GROUP_SIZE];
  LOCAL i32 stored[GROUP_SIZE];
  FIND_WORK(ROWS, GROUP_SIZE);
  const int own = ITEM / LANES, row = first_row + own;
  i64 query_at[ROWS];
  _Pragma("unroll") for (int r = 0; r < ROWS; ++r) {
    const int other = first_row + r < rows ? first_row + r : first_row;
    query_at[r] = (QUERY(other) * heads + HEAD(other)) * key_size;
  }
  float top = NO_SCORE, total = 0, mixed[RUNS][RUN];
  _Pragma("unroll") for (int i = 0; i < RUNS; ++i) EACH(k) mixed[i][k] = 0;

  for (int first = begin; first < end; first += GROUP_SIZE) {
    i32 at;
    FIND_KEY(at, first + ITEM);
    stored[ITEM] = at;
    float scores[ROWS];
    _Pragma("unroll") for (int r = 0; r < ROWS; ++r) scores[r] = 0;
    for (int c = 0; c < (at < 0 ? 0 : key_size); c += RUN) {
      LOAD(key, keys, at * key_size + c);
      _Pragma("unroll") for (int r = 0; r < ROWS; ++r) {
        LOAD(query, q, query_at[r] + c);
        EACH(k) scores[r] += query[k] * DECODED(keys, key[k], at);
      }
    }
    _Pragma("unroll") for (int r = 0; r < ROWS; ++r) weights[r][ITEM] = CAPPED(scores[r] * scale);
    BARRIER();

    const int from = FIRST_KEY(row) > first ? FIRST_KEY(row) - first : 0;
    const int until = (LAST_KEY(row) < end ? LAST_KEY(row) + 1 : end) - first;
    const int to = until < GROUP_SIZE ? until : GROUP_SIZE;
    float new_top = top, added = 0;
    for (int j = from + LANE; j < to; j += LANES) new_top = MAXIMUM(new_top, weights[own][j]);
    REDUCE_ROW(MAXIMUM, new_top);
    for (int j = from + LANE; j < to; j += LANES) added += weights[own][j] = exp(weights[own][j] - new_top);
    REDUCE_ROW(ADD, added);
    const float fade = exp(top - new_top);
    top = new_top;
    total = total * fade + added;
    _Pragma("unroll") for (int i = 0; i < RUNS; ++i) {
      const int c = (i * LANES + LANE) * RUN;
      EACH(k) mixed[i][k] *= fade;
      for (int j = from; j < (c < value_size ? to : 0); ++j) {
        const i32 place = stored[j] < 0 ? 0 : stored[j];
        LOAD(value, values, place * value_size + c);
        EACH(k) mixed[i][k] += weights[own][j] * DECODED(values, value[k], place);
      }
    }
    BARRIER();
  }

  if (row >= rows) return;
  _Pragma("unroll") for (int i = 0; i < RUNS; ++i) {
    const int c = (i * LANES + LANE) * RUN;
    if (c < value_size) STORE(results, RESULT_AT(row) + c, total == 0 ? 0 : mixed[i][k] / total);
  }
  if (LANE == 0) PUT(log_sums, LOG_SUM_AT(row), total == 0 ? NO_SCORE : top + log(total));
)",
                         {kPaged, kSoftCap}};

// Each split's result counts by its share of the exponentials.
constexpr Shader kJoinSplits{R"(
  TAKE_RUN(at);
  const i64 row = QUOTIENT(at, value_size), query = QUOTIENT(row, heads);
  const i64 log_sum_at = (row - query * heads) * queries + query;
  float top = NO_SCORE, total = 0, mixed[RUN];
  EACH(k) mixed[k] = 0;
  for (int first = 0; first < splits; first += 8) {
    _Pragma("unroll") for (int i = 0; i < 8; ++i) {  // Without branches, so that the loads overlap.
      const int split = first + i < splits ? first + i : first;
      const float own = own_log_sums[split * heads * queries + log_sum_at], new_top = fmax(top, own);
      const float fade = exp(top - new_top), weight = exp(own - new_top) * (first + i < splits);
      LOAD(part, own_results, split * count + at);
      EACH(k) mixed[k] = mixed[k] * fade + part[k] * weight;
      total = total * fade + weight;
      top = new_top;
    }
  }
  STORE(results, at, mixed[k] / total);
  if (at == row * value_size) PUT(log_sums, log_sum_at, top + log(total));
)",
                             {kPaged}};

}  // namespace

PagedAttention::PagedAttention(const Call& call)
    : slots(call.inputs[4].elements()),
      places(call.inputs[0].shape[0] / slots),
      groups(call.inputs[2].shape[1]),
      sharing(call.inputs[0].shape[1] / groups),
      key_size(call.inputs[0].shape[2]),
      value_size(call.inputs[2].shape[2]),
      page_size(call.attributes[attr::page_size]),
      table(call.inputs[3].shape[1]),
      pool_pages(call.inputs[2].shape[0] / page_size),
      window(call.attributes[attr::window]),
      scale(static_cast<float>(call.attributes[attr::scale])),
      cap(static_cast<float>(soft_cap_of(call.attributes))),
      has_scales(call.inputs.size() > 6) {}

void PagedAttention::launch(Launcher gpu, const Shader& shader, const Tiling& tiling,
                            std::vector<Binding> bindings) const {
  const int64_t blocks = ceil_div(places * sharing, tiling.rows);
  const int64_t problems = slots * groups * blocks * tiling.slices;
  const int64_t most_keys = std::min(table * page_size, window > 0 ? window + places : INT64_MAX);
  const int64_t splits = std::max<int64_t>(
      std::min(tiling.geometry.groups / problems, most_keys / tiling.fewest_keys), 1);
  const auto by_split = [&](View whole) {
    return splits == 1 ? whole : gpu.scratch(DType::f32, splits * whole.count);
  };
  const View results = by_split(gpu.out(0));
  const View log_sums = by_split(gpu.out(1));
  const int64_t read = slots * most_keys * groups;
  const auto scales = [&](size_t input) {
    return has_scales ? gpu.in(input).moving(read) : View{DType::f32, gpu.in(0).address};
  };
  const Binding queries{"queries", slots * places};
  const Binding heads{"heads", groups * sharing};
  bindings.insert(bindings.end(), {{"results", results},
                                   {"log_sums", log_sums},
                                   {"q", gpu.in(0)},
                                   {"keys", gpu.in(1).moving(read * key_size)},
                                   {"values", gpu.in(2).moving(read * value_size)},
                                   {"pages", gpu.in(3)},
                                   {"starts", gpu.in(4)},
                                   {"counts", gpu.in(5)},
                                   {"keys_scales", scales(6)},
                                   {"values_scales", scales(7)},
                                   queries,
                                   heads,
                                   {"places", places},
                                   {"groups", groups},
                                   {"sharing", sharing},
                                   {"key_size", key_size},
                                   {"value_size", value_size},
                                   {"table", table},
                                   {"pool_pages", pool_pages},
                                   {"window", window > 0 ? window : int64_t{INT32_MAX}},
                                   {"scale", scale},
                                   {"slices", tiling.slices},
                                   {"blocks", blocks},
                                   {"splits", splits},
                                   {"fault", gpu.fault()},
                                   {"kind", static_cast<int64_t>(Fault::gather)},
                                   {"PAGE", Fixed{page_size}}});
  Geometry geometry = tiling.geometry;
  geometry.groups = problems * splits;
  gpu.launch(shader, geometry, with_cap(std::move(bindings), cap));
  if (splits == 1) return;
  gpu.launch(kJoinSplits, flat(gpu.out(0).count, std::min<int64_t>(run_for({value_size}), 4)),
             {{"results", gpu.out(0)},
              {"log_sums", gpu.out(1)},
              {"own_results", results},
              {"own_log_sums", log_sums},
              queries,
              heads,
              {"value_size", value_size},
              {"splits", splits}});
}

namespace {

Prepared prepare_paged_attention(const Call& call) {
  const PagedAttention paged(call);
  if (paged.pool_pages * paged.page_size * paged.groups > INT32_MAX) return std::nullopt;
  const int64_t run = std::min<int64_t>(run_for({paged.key_size, paged.value_size}), 4);
  return Routine{[=](Launcher& gpu) {
    paged.launch(gpu, kAttend, {{kBusyGroups}, kGroupSize, kRows},
                 {{"RUN", Fixed{run}}, {"RUNS", Fixed{ceil_div(paged.value_size, 32 * run)}}});
  }};
}

const Registration kPagedAttentionKernel{op::paged_attention, prepare_paged_attention};

}  // namespace

}  // namespace proa::gpu
