// Products with frozen weights in 8-bit integers, by the scheme of cpu/int8_gemm.h but with one
// scale for the whole depth, so that the library's plain integer product does all the sums.
#include "engine/device/gpu/kernels/int8.h"

#include "engine/device/cpu/int8_gemm.h"

namespace proa::gpu {
namespace {

using cpu_kernels::kInt8Rotation;

// A copy holds each column's codes in turn, and then the columns' scales. Both extents are padded.
struct Int8Layout {
  Int8Layout(int64_t true_depth, int64_t true_columns)
      : depth(round_up(true_depth, kInt8Rotation)), columns(round_up(true_columns, 16)) {}

  int64_t codes() const { return depth * columns; }

  int64_t depth, columns;
};

// A warp takes a row, and each item rotates blocks of 64 in its registers: once to find the row's
// scale, and again to write the codes.
constexpr Shader kRotateAndQuantize{R"(
  SHARED(float);
  float top = 1e-30f;
  for (int writes = 0; writes < 2; ++writes) {
    for (i64 first = LANE * 64; first < (HAS_ROW ? padded : 0); first += LANES * 64) {
      float block[64];
      _Pragma("unroll") for (int i = 0; i < 64; i += RUN) {
        EACH(k) block[i + k] = 0;
        if (first + i < depth) {
          LOAD(values, from, ROW * depth + first + i);
          EACH(k) block[i + k] = values[k];
        }
      }
      _Pragma("unroll") for (int stage = 0; stage < 6; ++stage) {
        _Pragma("unroll") for (int pair = 0; pair < 32; ++pair) {
          const int distance = 1 << stage, i = pair / distance * 2 * distance + pair % distance;
          const float difference = block[i] - block[i + distance];
          block[i] += block[i + distance];
          block[i + distance] = difference;
        }
      }
      const float gain = 127 / top;
      _Pragma("unroll") for (int i = 0; i < 64; i += RUN) {
        if (writes) {
          // A row that is not finite shows in its scale.
          STORE(codes, ROW * padded + first + i, (int)rint(fmin(block[i + k] * gain, 127.0f)));
        } else {
          EACH(k) top = MAXIMUM(fabs(block[i + k]), top);
        }
      }
    }
    if (!writes) REDUCE_ROW(MAXIMUM, top);
  }
  if (LEADS_ROW) scales[ROW] = top / 127;
)"};

constexpr Shader kRescale{R"(
  TAKE_RUN(at);
  const i64 row = QUOTIENT(at, columns), column = at - row * columns;
  LOAD(whole, sums, row * padded + column);
  LOAD(factors, column_scales, column);
  const float factor = row_scales[row] * scale;
  if (accumulates) {
    LOAD(start, addend, at);
    STORE(out, at, start[k] + whole[k] * factors[k] * factor);
  } else {
    STORE(out, at, whole[k] * factors[k] * factor);
  }
)"};

}  // namespace

std::optional<Int8Form> int8_form(const TensorType& weights, bool transposed) {
  if (weights.shape.size() != 2) return std::nullopt;
  const int64_t depth = weights.shape[transposed ? 1 : 0];
  const int64_t columns = weights.shape[transposed ? 0 : 1];
  const Int8Layout layout(depth, columns);
  const auto convert = [=](const std::byte* from, std::byte* to) {
    cpu_kernels::quantize_columns({from, weights.dtype, weights.shape[1], transposed}, depth,
                                  columns, reinterpret_cast<uint8_t*>(to),
                                  reinterpret_cast<float*>(to + layout.codes()));
  };
  return Int8Form{layout.codes() + 4 * layout.columns, convert};
}

std::optional<View> int8_input(const Launcher& gpu, int index) {
  return index < 0 ? std::nullopt : std::optional(gpu.in(index));
}

// The sums cannot overflow below a depth of 133,000, and beyond it only if most codes are extreme.
void multiply_in_int8(Launcher gpu, View out, const Product& p) {
  constexpr int64_t kWarp = 32;
  const Int8Layout layout(p.depth, p.columns);
  const View codes = gpu.scratch(DType::i8, p.rows * layout.depth);
  const View scales = gpu.scratch(DType::f32, p.rows);
  const View sums = gpu.scratch(DType::i32, p.rows * layout.columns);
  const int64_t run = std::min(run_for({p.depth}, {p.a.first}), 16 / size_of(p.a.first.dtype));
  gpu.launch(kRotateAndQuantize, Geometry{ceil_div(p.rows, kGroupSize / kWarp)},
             {{"codes", codes},
              {"scales", scales},
              {"from", p.a.first.moving(p.rows * p.depth)},
              {"rows", p.rows},
              {"depth", p.depth},
              {"padded", layout.depth},
              {"RUN", Fixed{run}},
              {"LANES", Fixed{kWarp}}});
  gpu.launch(Gemm{p.rows, layout.columns, layout.depth, 1, false, true, DType::i8, DType::i32,
                  codes.address, p.int8->address, sums.address});
  const int64_t results = p.rows * p.columns;
  gpu.launch(kRescale, flat(results, run_for({p.columns}, {out, p.addend.value_or(out)})),
             {{"out", out.moving(results)},
              {"addend", p.addend ? p.addend->moving(results) : out.moving(0)},
              {"sums", sums},
              {"row_scales", scales},
              {"column_scales", View{DType::f32, p.int8->address + layout.codes(), p.columns}},
              {"columns", p.columns},
              {"padded", layout.columns},
              {"scale", p.scale},
              {"accumulates", int64_t{p.addend.has_value()}}});
}

}  // namespace proa::gpu
