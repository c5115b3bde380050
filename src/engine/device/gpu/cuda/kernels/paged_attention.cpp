// Flash attention over pages, on tensor cores. Each warp has 16 rows. A group that decodes is thus
// mostly one warp, and the keys are split among enough of them to fill the card.
#include <algorithm>

#include "engine/device/gpu/cuda/kernels/offers.h"
#include "engine/device/gpu/kernels/paged.h"
#include "engine/ops/paged.h"

namespace proa::cuda {
namespace {

using namespace gpu;

constexpr int64_t kStep = 16;          // An mma takes this many rows, keys and channels.
constexpr int64_t kWidestSlice = 256;  // The registers hold the sums of this many value columns.
constexpr int64_t kPadding = 8;        // After each row, so that ldmatrix meets no bank twice.

constexpr Shader kPagedFlash{R"(
  constexpr int kWarps = GROUP_SIZE / 32, kRows = 16 * kWarps, kOwnKeys = TILE / kWarps;
  struct Stage { u16 keys[TILE][SIZE + 8], values[TILE][SLICE + 8]; };
  struct Tiles { u16 q[kRows][SIZE + 8]; Stage stages[2]; };
  DYNAMIC_SHARED(memory);
  Tiles& shared = *(Tiles*)memory;
  const int lane = ITEM % 32, warp = ITEM / 32;
  FIND_WORK(kRows, TILE);

  // A warp fetches its share of a tile's keys. Each lane knows the place of one of them.
#define FETCH(pool, WIDTH, first_column, pool_width)                                       \
  _Pragma("unroll 8") for (int first = 0; first < kOwnKeys * (WIDTH / 8); first += 32) {   \
    const int key = (first + lane) / (WIDTH / 8), column = (first + lane) % (WIDTH / 8) * 8; \
    const int found = shuffle(place, key % 32), at = found < 0 ? 0 : found;                \
    if (key >= kOwnKeys) continue;                                                         \
    u16* const to = &stage.pool[warp * kOwnKeys + key][column];                            \
    const i64 from = (i64)at * (int)pool_width + first_column + column;                    \
    if (!CONVERTS) {                                                                       \
      copy_async(to, pool + from, found >= 0);                                             \
      continue;                                                                            \
    }                                                                                      \
    LOAD(own, pool, from);                                                                 \
    Words words;                                                                           \
    _Pragma("unroll") for (int i = 0; i < 4; ++i) {                                        \
      const u32 both = PACK(DECODED(pool, own[2 * i], at), DECODED(pool, own[2 * i + 1], at)); \
      words.at[i] = found < 0 ? 0 : both;                                                  \
    }                                                                                      \
    *(Words*)to = words;                                                                   \
  }
#define PACK JOIN(pack_, q_type)
#define MMA JOIN(mma_, q_type)
  int place;
  FIND_KEY(place, begin + warp * kOwnKeys + lane % kOwnKeys);
  for (int i = ITEM; i < (begin < end ? kRows * (SIZE / 8) : 0); i += GROUP_SIZE) {
    const int row = first_row + i / (SIZE / 8), column = i % (SIZE / 8) * 8;
    const i64 at = row < rows ? (QUERY(row) * heads + HEAD(row)) * SIZE + column : 0;
    copy_async(&shared.q[row - first_row][column], q + at, row < rows);
  }

  // A lane has two rows, 8 apart, and two neighbouring columns of every 8.
  const int own_row = first_row + warp * 16 + lane / 4;
  const int first_key[2] = {FIRST_KEY(own_row), FIRST_KEY(own_row + 8)};
  int last_key[2] = {LAST_KEY(own_row), LAST_KEY(own_row + 8)};
  _Pragma("unroll") for (int h = 0; h < 2; ++h) last_key[h] = last_key[h] < end ? last_key[h] : end - 1;
  const float to_bits = scale * 1.44269504089f;
  float top[2] = {NO_SCORE, NO_SCORE}, total[2] = {}, mixed[SLICE / 8][4] = {};

  // Each turn starts to fetch the next tile, and then works on its own.
  for (int turn = -1, first = begin - TILE; first < end && begin < end; ++turn, first += TILE) {
    if (turn >= 0) {
      wait_copies<0>();
      BARRIER();
    }
    if (first + TILE < end) {
      Stage& stage = shared.stages[(turn + 1) % 2];
      FETCH(keys, SIZE, 0, SIZE);
      FETCH(values, SLICE, slice * SLICE, value_size);
      commit_copies();
      FIND_KEY(place, first + 2 * TILE + warp * kOwnKeys + lane % kOwnKeys);
    }
    if (turn < 0) continue;
    const Stage& stage = shared.stages[turn % 2];

    float scores[TILE / 8][4] = {};
    _Pragma("unroll 8") for (int c = 0; c < SIZE; c += 16) {
      u32 a[4], b[4];
      load_matrices(a, &shared.q[warp * 16 + lane % 16][c + lane / 16 * 8]);
      _Pragma("unroll") for (int j = 0; j < TILE / 16; ++j) {
        load_matrices(b, &stage.keys[16 * j + lane / 16 * 8 + lane % 8][c + lane / 8 % 2 * 8]);
        MMA(scores[2 * j], a, b[0], b[1]);
        MMA(scores[2 * j + 1], a, b[2], b[3]);
      }
    }

    _Pragma("unroll") for (int h = 0; h < 2; ++h) {
      float new_top = top[h];
      _Pragma("unroll") for (int i = 0; i < TILE / 4; ++i) {
        const int key = first + i / 2 * 8 + lane % 4 * 2 + i % 2;
        float& score = scores[i / 2][2 * h + i % 2];
        score = key >= first_key[h] && key <= last_key[h] ? score * to_bits : float_of(0xFF800000u);
        new_top = fmaxf(new_top, score);
      }
      new_top = fmaxf(new_top, shuffle_xor(new_top, 1));
      new_top = fmaxf(new_top, shuffle_xor(new_top, 2));
      const float fade = fast_exp2(top[h] - new_top);
      top[h] = new_top;
      total[h] *= fade;
      _Pragma("unroll") for (int i = 0; i < TILE / 4; ++i) {
        float& score = scores[i / 2][2 * h + i % 2];
        total[h] += score = fast_exp2(score - new_top);
      }
      _Pragma("unroll") for (int i = 0; i < SLICE / 4; ++i) mixed[i / 2][2 * h + i % 2] *= fade;
    }

    _Pragma("unroll") for (int j = 0; j < TILE / 16; ++j) {
      u32 a[4], b[4];
      _Pragma("unroll") for (int i = 0; i < 4; ++i)
        a[i] = PACK(scores[2 * j + i / 2][i % 2 * 2], scores[2 * j + i / 2][i % 2 * 2 + 1]);
      _Pragma("unroll") for (int c = 0; c < SLICE / 16; ++c) {
        load_matrices_transposed(b, &stage.values[16 * j + lane % 16][16 * c + lane / 16 * 8]);
        MMA(mixed[2 * c], a, b[0], b[1]);
        MMA(mixed[2 * c + 1], a, b[2], b[3]);
      }
    }
  }

  _Pragma("unroll") for (int h = 0; h < 2; ++h) {
    total[h] += shuffle_xor(total[h], 1);
    total[h] += shuffle_xor(total[h], 2);
  }
  _Pragma("unroll") for (int h = 0; h < 2; ++h) {
    const int row = own_row + 8 * h;
    if (row >= rows) continue;
    const float inverse = total[h] == 0 ? 0 : 1 / total[h];
    results_type* const result = results + RESULT_AT(row) + slice * SLICE + lane % 4 * 2;
    struct ALIGNED(2 * sizeof(results_type)) Pair { results_type at[2]; } pair;
    _Pragma("unroll") for (int c = 0; c < SLICE / 8; ++c) {
      _Pragma("unroll") for (int i = 0; i < 2; ++i)
        pair.at[i] = JOIN(to_, results_type)(mixed[c][2 * h + i] * inverse);
      STORE_RUN(Pair, result + 8 * c, pair);
    }
    if (slice == 0 && lane % 4 == 0)
      PUT(log_sums, LOG_SUM_AT(row), total[h] == 0 ? NO_SCORE : top[h] * 0.69314718056f + logf(total[h]));
  }
)",
                             {kPaged}};

Prepared prepare_paged_attention(const Call& call, const Hardware& hardware) {
  const PagedAttention paged(call);
  if (size_of(call.inputs[0].dtype) != 2 || paged.cap != 0 || call.inputs[1].dtype == DType::f64 ||
      paged.key_size % kStep != 0 || paged.value_size % kStep != 0 ||
      paged.pool_pages * paged.page_size * paged.groups > INT32_MAX) {
    return std::nullopt;
  }
  int64_t slice = std::min(paged.value_size, kWidestSlice);
  while (paged.value_size % slice != 0) slice -= kStep;

  int64_t warps = paged.places * paged.sharing <= kStep ? 1 : 4;
  int64_t tile = warps > 1 && slice <= kWidestSlice / 2 ? 64 : 32;
  const auto shared_bytes = [&] {
    return 2 * ((warps * kStep + 2 * tile) * (paged.key_size + kPadding) +
                2 * tile * (slice + kPadding));
  };
  while (shared_bytes() > hardware.shared_bytes && tile > kStep) tile /= 2;
  while (shared_bytes() > hardware.shared_bytes && warps > 1) warps /= 2;
  if (shared_bytes() > hardware.shared_bytes) return std::nullopt;

  const int64_t resident = std::clamp<int64_t>(hardware.shared_bytes / shared_bytes(), 1, 4);
  const PagedAttention::Tiling tiling{{resident * hardware.processors, 32 * warps, shared_bytes()},
                                      tile * warps,
                                      kStep * warps,
                                      paged.value_size / slice};
  return Routine{[=, converts = call.inputs[1].dtype != call.inputs[0].dtype](Launcher& gpu) {
    paged.launch(gpu, kPagedFlash, tiling,
                 {{"SIZE", Fixed{paged.key_size}},
                  {"SLICE", Fixed{slice}},
                  {"TILE", Fixed{tile}},
                  {"CONVERTS", Fixed{converts}},
                  {"RUN", Fixed{8}}});
  }};
}

// The pool and the tables shrink. The batch slots stay, since they decide whether keys are split.
void resize_paged_attention(Signature& call) {
  constexpr int64_t kKeys = 640;
  const int64_t page_size = call.attributes[attr::page_size];
  const int64_t places = call.inputs[0].shape[0] / call.inputs[4].elements();
  int64_t& table = call.inputs[3].shape[1];
  table = std::min(table, ceil_div(kKeys + places, page_size));
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    if (call.inputs[i].shape.size() == 3) call.inputs[i].shape[0] = (table + 3) * page_size;
  }
}

// Sharp scores, so that a wrong key shows. The first slot fills its table, and the others are
// shorter and have padding.
Operands paged_attention_operands(const Call& call) {
  const PagedAttention paged(call);
  const int64_t room = std::max<int64_t>(paged.table * paged.page_size - paged.places, 0);
  Operands made{{0, uniform(-4, 4)},
                {3, uniform(0, static_cast<double>(paged.pool_pages), 3)},
                {4, [=](int64_t slot) { return room / (1 + slot * slot); }},
                {5, [=](int64_t slot) { return paged.places - slot % (paged.places + 1); }}};
  for (size_t i = 1; i <= 2 && paged.has_scales; ++i) {
    made[i] = uniform(1, 256, i);
    made[i + 5] = uniform(0.5 / 127, 1.0 / 127, i + 5);
  }
  return made;
}

}  // namespace

const Offer offer::paged_attention{"paged flash attention", &op::paged_attention,
                                   prepare_paged_attention, resize_paged_attention,
                                   paged_attention_operands};

}  // namespace proa::cuda
