// What the kernels for op::paged_attention share. They read keys and values where they lie in the
// pool. The heads that share a key, for each of a batch slot's places, are the rows of one problem.
#pragma once

#include "engine/device/gpu/routine.h"

namespace proa::gpu {

// A helper text. FIND_WORK gives a group ROWS rows from `first_row`, the keys from `begin` to
// `end`, and one of the `slices` of the values' columns. A row's keys are from FIRST_KEY to
// LAST_KEY.
inline constexpr std::string_view kPaged = R"(
#define NO_SCORE (-1e30f)
#define PLACE(row) ((int)((u32)(row) / (u32)sharing))
#define HEAD(row) (group * (int)sharing + (row) - PLACE(row) * (int)sharing)
#define QUERY(row) (sequence * places + PLACE(row))
#define LAST_KEY(row) (PLACE(row) < fresh ? start + PLACE(row) : -1)
#define FIRST_KEY(row) (start + PLACE(row) < window ? 0 : start + PLACE(row) + 1 - (int)window)
#define RESULT_AT(row) (((split * queries + QUERY(row)) * heads + HEAD(row)) * value_size)
#define LOG_SUM_AT(row) ((split * heads + HEAD(row)) * queries + QUERY(row))

#define TAKE_DIGIT(name, base) const int name = rest % (u32)(base); rest /= (u32)(base)
#define FIND_WORK(ROWS, TILE)                                                                 \
  u32 rest = (u32)GROUP;                                                                      \
  TAKE_DIGIT(slice, slices);                                                                  \
  TAKE_DIGIT(block, blocks);                                                                  \
  TAKE_DIGIT(group, groups);                                                                  \
  TAKE_DIGIT(split, splits);                                                                  \
  const int sequence = rest, first_row = block * ROWS, rows = (int)(places * sharing);        \
  const int start = starts[sequence], fresh = counts[sequence] < places ? counts[sequence] : (int)places; \
  const int lowest = FIRST_KEY(first_row), after = PLACE(first_row + ROWS - 1) + 1;           \
  const int seen = PLACE(first_row) >= fresh ? 0 : start + (after < fresh ? after : fresh);   \
  const int highest = seen < table * PAGE ? seen : (int)table * PAGE;                         \
  const int tiles = highest > lowest ? (highest - lowest + TILE - 1) / TILE : 0;              \
  const int share = (int)((u32)(tiles + splits - 1) / (u32)splits) * TILE;                    \
  const int begin = lowest + split * share, end = begin + share < highest ? begin + share : highest

// Sets `to` to the place of a key of this group among the pool's, or to -1 if it is past the end.
#define FIND_KEY(to, key)                                                                     \
  {                                                                                           \
    const int wanted = (key), entry = (u32)wanted / PAGE;                                     \
    const i32 page = wanted < end ? pages[sequence * table + entry] : 0;                      \
    const bool is_known = page >= 0 && page < pool_pages;                                     \
    if (!is_known) REPORT(kind, page, pool_pages);                                            \
    to = wanted < end && is_known ? (wanted + (page - entry) * PAGE) * (int)groups + group : -1; \
  }
#define DECODED(x, value, at) (sizeof(x##_type) == 1 ? ((value) - 128.0f) * x##_scales[at] : (float)(value))
)";

struct PagedAttention {
  explicit PagedAttention(const Call& call);

  // How a kernel cuts up the work.
  struct Tiling {
    // Its groups are those that would fill the device. Keys are split to make up that many.
    Geometry geometry;

    // A split has at least this many keys.
    int64_t fewest_keys;
    int64_t rows;
    int64_t slices = 1;
  };

  // Where keys are split, a second launch joins the results.
  void launch(Launcher gpu, const Shader& shader, const Tiling& tiling,
              std::vector<Binding> bindings) const;

  int64_t slots, places, groups, sharing, key_size, value_size;
  int64_t page_size, table, pool_pages, window;
  float scale, cap;
  bool has_scales;
};

}  // namespace proa::gpu
