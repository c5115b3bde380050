// Every product goes through multiply(), which fits it to what the driver's library takes.
#include <algorithm>

#include "engine/device/gpu/kernels/int8.h"
#include "engine/device/gpu/kernels/kernels.h"
#include "engine/ops/fused.h"
#include "engine/ops/matmul.h"

namespace proa::gpu {
namespace {

// Up to here a product is bound by reading the weights, so a widened copy would triple its time.
constexpr int64_t kThinRows = 4;

constexpr Shader kThinProduct{R"(
  SHARED(float);
  const i64 column = QUOTIENT(ROW, a_rows), row = ROW - column * a_rows;
  float total = 0;
  ALONG_ROW(c) {
    LOAD(left, a, row * width + c);
    LOAD(right, b, column * width + c);
    EACH(k) total += left[k] * right[k];
  }
  REDUCE_ROW(ADD, total);
  const i64 at = row * columns + column;
  if (LEADS_ROW) PUT(out, at, (accumulates ? GET(addend, at) : 0) + total * scale);
)"};

void multiply_thin(const Launcher& gpu, View out, const Product& p) {
  gpu.launch(kThinProduct,
             by_rows(p.rows * p.columns, p.depth, run_for({p.depth}, {p.a.first, p.b.first})),
             {{"out", out.moving(p.rows * p.columns)},
              {"addend", p.addend ? p.addend->moving(p.rows * p.columns) : out.moving(0)},
              {"a", p.a.first.moving(p.rows * p.depth)},
              {"b", p.b.first.moving(p.columns * p.depth)},
              {"scale", p.scale},
              {"a_rows", p.rows},
              {"columns", p.columns},
              {"accumulates", int64_t{p.addend.has_value()}}});
}

View converted(Launcher& gpu, View from, int64_t count, DType dtype) {
  if (from.dtype == dtype) return from;
  const View to = gpu.scratch(dtype, count);
  copy(gpu, to, from, count);
  return to;
}

}  // namespace

void multiply(Launcher gpu, View out, const Product& product) {
  const auto& [a, b, rows, columns, depth, batch, addend, scale, int8] = product;
  const int64_t results = batch * rows * columns;
  if (results == 0 || depth == 0)
    return addend ? copy(gpu, out, *addend, results) : fill(gpu, out, results, 0);
  if (int8) return multiply_in_int8(gpu, out, product);
  const bool as_stored = a.first.dtype == b.first.dtype &&
                         std::ranges::count(gpu.hardware().narrow_operands, a.first.dtype) > 0;
  const DType operands = as_stored ? a.first.dtype : DType::f32;
  if (b.first.dtype != operands && rows <= kThinRows && batch == 1 && !a.transposed &&
      b.transposed) {
    return multiply_thin(gpu, out, product);
  }
  const DType result = out.dtype == operands ? operands : DType::f32;
  const View sums = result == out.dtype ? out : gpu.scratch(result, results);
  const bool is_apart = addend && addend->dtype == result && gpu.hardware().has_own_addend;
  if (addend && !is_apart) copy(gpu, sums, *addend, results);
  gpu.launch(Gemm{rows, columns, depth, batch, a.transposed, b.transposed, operands, result,
                  converted(gpu, a.first, batch * rows * depth, operands).address,
                  converted(gpu, b.first, batch * depth * columns, operands).address, sums.address,
                  addend ? (is_apart ? *addend : sums).address : 0, scale});
  copy(gpu, out, sums, results);
}

float scale_of(const Call& call) {
  return static_cast<float>(product_scale(call.attributes));
}

namespace {

Prepared prepare_matmul(const Call& call) {
  const Shape& shape = call.outputs[0].shape;
  const int64_t rows = shape.end()[-2];
  const int64_t columns = shape.back();
  const int64_t batch = element_count({shape.begin(), shape.end() - 2});
  const Shape transposed = call.attributes[attr::transposed];
  // The shallowest comes first. Added to a sum that is already rounded to 16 bits, a small term
  // such as LoRA's would be lost; this way the deep product takes it in before it rounds.
  std::vector<std::pair<int64_t, size_t>> by_depth;
  std::vector<int> int8_inputs;
  for (size_t i = 0; i < transposed.size(); i += 2) {
    int8_inputs.push_back(int8_index(call, i / 2));
    by_depth.emplace_back(call.inputs[i].shape.end()[-1 - transposed[i]], i);
  }
  std::ranges::sort(by_depth);
  const int addend = addend_index(call);
  const bool has_bias = addend >= 0 && call.inputs[addend].shape != shape;
  const auto run = [=, scale = scale_of(call)](Launcher& gpu) {
    // A bias in 16 bits would swallow that term too.
    const bool widens = addend >= 0 && by_depth.size() > 1 && gpu.out(0).dtype != DType::f32;
    const View sums = widens ? gpu.scratch(DType::f32, batch * rows * columns) : gpu.out(0);
    std::optional<View> so_far;
    if (has_bias) copy(gpu, {sums, columns}, {gpu.in(addend), 0}, batch * rows, columns);
    if (addend >= 0) so_far = has_bias ? sums : gpu.in(addend);
    const auto operand = [&](size_t i) { return Matrices{gpu.in(i), transposed[i] != 0}; };
    for (const auto& [depth, i] : by_depth) {
      multiply(gpu, sums,
               {operand(i), operand(i + 1), rows, columns, depth, batch, so_far, scale,
                int8_input(gpu, int8_inputs[i / 2])});
      so_far = sums;
    }
    copy(gpu, gpu.out(0), sums, batch * rows * columns);
  };
  return Routine{run, addend >= 0 && call.inputs[addend] == call.outputs[0]
                          ? over_addend(call)
                          : std::vector<InPlace>()};
}

const Registration kMatmulKernel{op::matmul, prepare_matmul};

}  // namespace

}  // namespace proa::gpu
