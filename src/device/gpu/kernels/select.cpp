// Both ops find an element's place by counting those that go before it. That needs no atomics, and
// gives the same order on every run.
#include "device/gpu/kernels/kernels.h"

namespace proa::gpu {
namespace {

constexpr int64_t kKeysOfABlock = 256;

constexpr Shader kTopK{R"(
  TAKE_RUN(at);
  const i64 first = at - at % width;
  const float own = SCORE(at);
  i64 place = 0;
  for (i64 other = first; other < first + width && place < taken; ++other) {
    const float score = SCORE(other);
    if (score > own || (score == own && other < at)) ++place;
  }
  if (place < taken) chosen[at / width * taken + place] = (i32)(at - first);
)",
                       "#define SCORE(i) fmax(GET(scores, i), float_of(0xFF800000))"};

// counts[block, group]: how often the group's key is in the block.
constexpr Shader kCountKeys{R"(
  TAKE_RUN(at);
  const i64 group = at % groups, first = at / groups * block;
  i32 found = 0;
  for (i64 row = first; row < first + block && row < rows; ++row) found += keys[row] == group;
  counts[at] = found;
)"};

// Turns each group's counts into how many came in earlier blocks.
constexpr Shader kScanBlocks{R"(
  TAKE_RUN(group);
  i32 total = 0;
  for (i64 at = group; at < blocks * count; at += count) {
    const i32 here = counts[at];
    counts[at] = total;
    total += here;
  }
  sizes[group] = total;
)"};

constexpr Shader kScanGroups{R"(
  TAKE_RUN(group);
  i32 total = 0;
  for (i64 earlier = 0; earlier < group; ++earlier) total += sizes[earlier];
  offsets[group] = total;
)"};

constexpr Shader kPlaceRows{R"(
  TAKE_RUN(row);
  const i32 key = keys[row];
  if (key < 0 || key >= groups) {
    REPORT(kind, key, groups);
    return;
  }
  i64 place = offsets[key] + counts[row / block * groups + key];
  for (i64 other = row - row % block; other < row; ++other) place += keys[other] == key;
  order[place] = (i32)row;
)"};

}  // namespace

Prepared kernels::top_k(const Call& call) {
  return Routine{[count = call.inputs[0].elements(), width = call.inputs[0].shape[1],
                  taken = call.attributes.integer("count")](Launcher& gpu) {
    gpu.launch(kTopK, flat(count),
               {{"chosen", gpu.out(0)}, {"scores", gpu.in(0)}, {"width", width}, {"taken", taken}});
  }};
}

Prepared kernels::group_rows(const Call& call) {
  return Routine{[rows = call.inputs[0].elements(),
                  groups = call.attributes.integer("groups")](Launcher& gpu) {
    const int64_t blocks = ceil_div(rows, kKeysOfABlock);
    const Binding keys{"keys", gpu.in(0)};
    const Binding block{"block", kKeysOfABlock};
    const Binding counts{"counts", gpu.scratch(DType::i32, blocks * groups)};
    const Binding sizes{"sizes", gpu.scratch(DType::i32, groups)};
    const Binding offsets{"offsets", gpu.out(1)};
    gpu.launch(kCountKeys, flat(blocks * groups),
               {keys, block, counts, {"groups", groups}, {"rows", rows}});
    gpu.launch(kScanBlocks, flat(groups), {counts, sizes, {"blocks", blocks}});
    gpu.launch(kScanGroups, flat(groups + 1), {sizes, offsets});
    gpu.launch(kPlaceRows, flat(rows),
               {keys,
                block,
                counts,
                offsets,
                {"order", gpu.out(0)},
                {"groups", groups},
                {"fault", gpu.fault()},
                {"kind", static_cast<int64_t>(Fault::group_rows)}});
  }};
}

}  // namespace proa::gpu
