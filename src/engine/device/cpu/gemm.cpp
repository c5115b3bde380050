#include "engine/device/cpu/gemm.h"

#include <unistd.h>

#include "core/buffer.h"
#include "core/shape.h"
#include "core/threads.h"
#include "engine/device/cpu/int8_gemm.h"
#include "engine/device/cpu/onednn.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/bf16-inl.h"
#include "engine/device/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// B is packed a block at a time, into half of L2, and each strip of A's rows then meets all of the
// block's panels. A deep block means that the result is written few times.
// Depth is in 32-bit words. A word holds one float or two bfloat16s, as the parameter Words says.
constexpr int64_t kMaxDepth = 640;
constexpr int64_t kStripRows = 48;  // Whole tiles and whole vectors.
constexpr size_t kMaxPieces = 16;
constexpr int64_t kStripWords = kStripRows * (kMaxDepth + kMaxPieces * kLanes);  // With padding.
constexpr int64_t kParallelFrom = 1 << 19;                                       // Multiply-adds.

// Part of one product's inner dimension.
struct Piece {
  const Product* product;
  int64_t first;
  int64_t depth;
};

struct Rectangle {
  int64_t row, row_end, column, column_end;
};

// One thread's share of the work.
template <class Words>
class Worker {
 public:
  Worker(const Gemm& problem, int64_t block_depth, int64_t block_columns)
      : problem_(problem), block_depth_(block_depth), block_columns_(block_columns) {
    thread_local Workspace memory;
    // Rounding each piece up to whole words can double a shallow block.
    packed_a_ = memory.reserve<float>(kStripWords + 2 * half_of_l2() / sizeof(float));
    packed_b_ = packed_a_ + kStripWords;
  }

  void compute(const Rectangle& area) {
    if (area.row >= area.row_end || area.column >= area.column_end) return;
    const int64_t columns = area.column_end - area.column;
    const int64_t step = round_up(ceil_div(columns, ceil_div(columns, block_columns_)), kPanel);
    for (int64_t column = area.column; column < area.column_end; column += step) {
      compute_block({area.row, area.row_end, column, std::min(column + step, area.column_end)});
    }
  }

 private:
  // Cuts the products' joined inner dimensions into blocks.
  void compute_block(const Rectangle& area) {
    PartialSums sums(destination_of(problem_).at(area.row, area.column), area.row_end - area.row,
                     area.column_end - area.column);
    std::array<Piece, kMaxPieces> pieces;
    size_t count = 0;
    int64_t room = block_depth_;
    for (const Product& product : problem_.products) {
      for (int64_t first = 0; first < product.depth;) {
        if (room == 0 || count == kMaxPieces) {
          add_pieces({pieces.data(), count}, area, sums.next(false));
          count = 0;
          room = block_depth_;
        }
        const int64_t depth = std::min(room, product.depth - first);
        pieces[count++] = {&product, first, depth};
        first += depth;
        room -= depth;
      }
    }
    add_pieces({pieces.data(), count}, area, sums.next(true));
  }

  void add_pieces(std::span<const Piece> pieces, const Rectangle& area, const Destination& to) {
    const int64_t stride = std::min(kPanel, round_up(area.column_end - area.column, kLanes));
    float* panel = packed_b_;
    for (int64_t column = area.column; column < area.column_end; column += kPanel) {
      const int64_t width = std::min(kPanel, area.column_end - column);
      for (const Piece& piece : pieces) {
        pack_panel<Words>(piece.product->b.from(piece.first, column), piece.depth, width, panel,
                          stride);
        panel += ceil_div(piece.depth, Words::kPerWord) * stride;
      }
    }
    std::array<Stretch, kMaxPieces> storage;
    const std::span stretches(storage.data(), pieces.size());
    for (int64_t row = area.row; row < area.row_end; row += kStripRows) {
      const int64_t height = std::min(kStripRows, area.row_end - row);
      locate_strip(pieces, row, height, stretches);
      panel = packed_b_;
      for (int64_t column = area.column; column < area.column_end; column += kPanel) {
        for (Stretch& stretch : stretches) {
          stretch.b = panel;
          stretch.b_step = stride;
          panel += stretch.depth * stride;
        }
        multiply<Words>(stretches, height, std::min(kPanel, area.column_end - column),
                        to.at(row - area.row, column - area.column));
      }
    }
  }

  void locate_strip(std::span<const Piece> pieces, int64_t row, int64_t height,
                    std::span<Stretch> stretches) {
    float* strip = packed_a_;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto& [product, first, depth] = pieces[i];
      stretches[i] = left_operand<Words>(product->a.from(row, first), height, depth, strip);
      strip += round_up(stretches[i].depth, kLanes) * kStripRows;
    }
  }

  const Gemm& problem_;
  int64_t block_depth_;
  int64_t block_columns_;
  float* packed_b_;
  float* packed_a_;
};

// Decoding a few tokens reads each weight once, so packing would double the work.
constexpr int kDotRows = kLanes == 16 ? 4 : 2;
constexpr int kDotColumns = 4;
constexpr int64_t kMostDotRows = 13;

bool is_few_rows_times_weights(const Gemm& problem) {
  // Narrow vectors pack slowly, which tells once the weights are large.
  const bool is_large =
      !problem.products.empty() && problem.products[0].depth * problem.columns >= 1 << 17;
  const int64_t rows = problem.usual_rows != 0 ? problem.usual_rows : problem.rows;
  return rows <= (kLanes < 16 && is_large ? kMostDotRows : 2 * kDotRows) &&
         problem.out_dtype == DType::f32 &&
         std::ranges::all_of(problem.products, [](const Product& product) {
           return product.a.dtype == DType::f32 && !product.a.transposed && product.b.transposed;
         });
}

// Adds the dot products of some rows of x with some rows of weights. The next weights follow these
// in memory, and are fetched meanwhile.
template <int Rows, class T>
void add_dots(const float* x, const Product& product, const T* weights, int64_t count, float* out,
              int64_t out_stride) {
  const Full d;
  const int64_t stride = product.b.stride;
  const T* own[kDotColumns];
  Vector sums[Rows][kDotColumns];
  HWY_UNROLL(4) for (int c = 0; c < kDotColumns; ++c) {
    own[c] = weights + std::min<int64_t>(c, count - 1) * stride;
    HWY_UNROLL(4) for (int r = 0; r < Rows; ++r) sums[r][c] = hn::Zero(d);
  }
  int64_t k = 0;
  for (; k + kLanes <= product.depth; k += kLanes) {
    const T* ahead = weights + kDotColumns * (2 * stride + k);
    HWY_UNROLL(4)
    for (size_t i = 0; i < kDotColumns * kLanes; i += 64 / sizeof(T))
      __builtin_prefetch(ahead + i, 0, 2);
    HWY_UNROLL(4) for (int c = 0; c < kDotColumns; ++c) {
      const Vector weight = load(d, own[c] + k);
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r)
        sums[r][c] = hn::MulAdd(load(d, x + r * product.a.stride + k), weight, sums[r][c]);
    }
  }
  float totals[Rows][kDotColumns];
  HWY_UNROLL(4) for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(4)
    for (int c = 0; c < kDotColumns; ++c) totals[r][c] = hn::GetLane(hn::SumOfLanes(d, sums[r][c]));
  }
  for (int64_t r = 0; r < Rows; ++r) {
    for (int64_t c = 0; c < count; ++c) {
      for (int64_t i = k; i < product.depth; ++i)
        totals[r][c] += x[r * product.a.stride + i] * hn::GetLane(load(Single(), own[c] + i));
      out[r * out_stride + c] += totals[r][c];
    }
  }
}

void dot_products(const Gemm& problem, int64_t begin, int64_t end) {
  auto* out = static_cast<float*>(problem.out);
  for (int64_t row = 0; row < problem.rows; ++row) {
    for (int64_t column = begin; column < end; ++column) {
      out[row * problem.out_stride + column] =
          problem.addend == nullptr ? 0.0F : problem.addend[row * problem.addend_stride + column];
    }
  }
  for (const Product& product : problem.products) {
    visit(product.b, [&]<class T>(const T* weights) HWY_ATTR {
      static constexpr auto kTiles = []<size_t... Index>(std::index_sequence<Index...>) {
        return std::array{add_dots<Index + 1, T>...};
      }(std::make_index_sequence<kDotRows>());
      for (int64_t column = begin; column < end; column += kDotColumns) {
        for (int64_t row = 0; row < problem.rows; row += kDotRows) {
          kTiles[std::min<int64_t>(kDotRows, problem.rows - row) - 1](
              static_cast<const float*>(product.a.data) + row * product.a.stride, product,
              weights + column * product.b.stride, std::min<int64_t>(kDotColumns, end - column),
              out + row * problem.out_stride + column, problem.out_stride);
        }
      }
    });
  }
}

// With a batch's worth of rows, transposing the weights into panels takes as long as multiplying by
// them. So the roles are swapped: the rows become the panels, the weights are read as they lie, and
// the result is transposed.
constexpr int64_t kMostSwappedRows = 128;

bool gains_from_swapping(const Gemm& problem, int64_t depth) {
  const int64_t rows = problem.usual_rows != 0 ? problem.usual_rows : problem.rows;
  return rows <= kMostSwappedRows && rows > kMostDotRows && problem.columns >= 2 * rows &&
         rows * depth * int64_t{sizeof(float)} <= 4 * half_of_l2() &&
         problem.products.size() <= kMaxPieces && !problem.products.empty() &&
         std::ranges::all_of(problem.products,
                             [](const Product& each) { return each.b.transposed; });
}

Matrix flipped(Matrix matrix) {
  matrix.transposed = !matrix.transposed;
  return matrix;
}

// Asks for one of `parts` shares of a tile's weights, so that they arrive during the tiles before.
void prefetch_weights(const Product& product, int64_t column, int64_t part, int64_t parts) {
  const int64_t bytes = kTileRows * product.b.stride * size_of(product.b.dtype);
  const auto* first = static_cast<const std::byte*>(product.b.from(0, column).data);
  for (int64_t at = bytes * part / parts; at < bytes * (part + 1) / parts; at += 64)
    __builtin_prefetch(first + at, 0, 2);
}

template <class Words>
void multiply_swapped(const Gemm& problem, int64_t begin, int64_t end) {
  const int64_t rows = problem.rows;
  const int64_t panels = ceil_div(rows, kPanel);
  const int64_t padded = panels * kPanel;
  int64_t words = 0;
  for (const Product& each : problem.products)
    words += round_up(ceil_div(each.depth, Words::kPerWord), kLanes);
  thread_local Workspace memory;
  float* const packed =
      memory.reserve<float>(words * (padded + kTileRows) + 2 * kStripRows * padded);
  float* const widened = packed + words * padded;
  float* const sums = widened + words * kTileRows;  // A row for each column of the result.
  float* const turned = sums + kStripRows * padded;

  float* panel = packed;
  for (int64_t row = 0; row < rows; row += kPanel) {
    for (const Product& each : problem.products) {
      pack_panel<Words>(flipped(each.a).from(0, row), each.depth, std::min(kPanel, rows - row),
                        panel, kPanel);
      panel += ceil_div(each.depth, Words::kPerWord) * kPanel;
    }
  }
  std::array<Stretch, kMaxPieces> storage;
  const std::span stretches(storage.data(), problem.products.size());
  for (int64_t first = begin; first < end; first += kStripRows) {
    const int64_t last = std::min(first + kStripRows, end);
    for (int64_t column = first; column < last; column += kTileRows) {
      const int64_t count = std::min<int64_t>(kTileRows, last - column);
      float* room = widened;
      for (size_t i = 0; i < stretches.size(); ++i) {
        const Product& each = problem.products[i];
        stretches[i] =
            left_operand<Words>(flipped(each.b).from(column, 0), count, each.depth, room);
        room += round_up(stretches[i].depth, kLanes) * kTileRows;
      }
      panel = packed;
      for (int64_t index = 0; index < panels; ++index) {
        for (Stretch& stretch : stretches) {
          stretch.b = std::exchange(panel, panel + stretch.depth * kPanel);
          stretch.b_step = kPanel;
        }
        prefetch_weights(problem.products[0], column + kTileRows, index, panels);
        multiply<Words>(stretches, count, round_up(std::min(kPanel, rows - index * kPanel), kLanes),
                        {sums + (column - first) * padded + index * kPanel, padded});
      }
    }
    transpose(sums, padded, last - first, round_up(rows, kLanes), turned, kStripRows);
    copy_part(turned, kStripRows, rows, last - first, destination_of(problem).at(0, first));
  }
}

template <class Words>
void multiply_in_blocks(const Gemm& problem, int64_t depth) {
  const int64_t rows = problem.rows;
  const int64_t columns = problem.columns;
  const int64_t words = ceil_div(depth, Words::kPerWord);
  const int64_t block_words = round_up(ceil_div(words, ceil_div(words, kMaxDepth)), 16);
  const int64_t block_panels = half_of_l2() / (block_words * kPanel * sizeof(float));

  // Strips are counted panel by panel and dealt out in equal runs, so threads share the packing
  // and finish together even when the panels do not divide among them.
  const int64_t panels = ceil_div(columns, kPanel);
  const int64_t strips = ceil_div(rows, kStripRows);
  const int64_t threads = rows * columns * depth < kParallelFrom ? 1 : thread_count();
  const int64_t tasks = threads * std::max<int64_t>(1, panels / (threads * block_panels * 4));
  parallel_for(tasks, [&](int64_t task) {
    const int64_t begin = panels * strips * task / tasks;
    const int64_t end = panels * strips * (task + 1) / tasks;
    const auto row_of = [&](int64_t strip) { return strip % strips * kStripRows; };
    const auto column_of = [&](int64_t panel) { return std::min(panel * kPanel, columns); };
    const int64_t first = begin / strips;
    const int64_t last = end / strips;
    Worker<Words> worker(problem, block_words * Words::kPerWord, block_panels * kPanel);
    if (first == last) {
      worker.compute({row_of(begin), row_of(end), column_of(first), column_of(first + 1)});
    } else {
      const int64_t first_whole = ceil_div(begin, strips);
      worker.compute({row_of(begin), rows, column_of(first), column_of(first_whole)});
      worker.compute({0, rows, column_of(first_whole), column_of(last)});
      worker.compute({0, row_of(end), column_of(last), column_of(last + 1)});
    }
  });
}

}  // namespace

bool uses_amx() {
  static const bool is_usable = kLanes == 16 && has_amx() && onednn::uses_amx();
  return is_usable;
}

bool gains_from_bf16() {
  return (Bf16Pairs::kIsCompiled && has_bf16_dots(kLanes)) || uses_amx();
}

void run_gemm(const Gemm& problem) {
  int64_t depth = 0;
  for (const Product& product : problem.products) depth += product.depth;
  depth = std::max<int64_t>(depth, 1);
  if (is_few_rows_times_weights(problem)) {
    parallel_ranges(problem.columns, round_up((1 << 14) / depth + 1, 16),
                    [&](int64_t begin, int64_t end) { dot_products(problem, begin, end); });
    return;
  }
  if (problem.allow_bf16 && problem.rows * problem.columns * depth >= kParallelFrom && uses_amx())
    return onednn_gemm(problem, DType::bf16);
  with_best_words(problem.allow_bf16, [&]<class Words>(Words) {
    if (!gains_from_swapping(problem, depth)) return multiply_in_blocks<Words>(problem, depth);
    const int64_t strips = ceil_div(problem.columns, kStripRows);
    const int64_t tasks = problem.rows * problem.columns * depth < kParallelFrom
                              ? 1
                              : std::min<int64_t>(strips, thread_count());
    parallel_for(tasks, [&](int64_t task) {
      multiply_swapped<Words>(problem, strips * task / tasks * kStripRows,
                              std::min(strips * (task + 1) / tasks * kStripRows, problem.columns));
    });
  });
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(run_gemm);
HWY_EXPORT(gains_from_bf16);

bool is_faster_in_bf16() {
  return HWY_DYNAMIC_DISPATCH(gains_from_bf16)();
}

int64_t half_of_l2() {
  static const int64_t bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10) / 2;
  return bytes;
}

Gemm part_of(const Gemm& problem, int64_t row, int64_t rows, int64_t column, int64_t columns,
             std::vector<Product>& products) {
  products.clear();
  for (const auto& [a, b, depth, int8] : problem.products) {
    products.push_back({a.from(row, 0), b.from(0, column), depth,
                        int8 == nullptr ? nullptr : int8 + int8_bytes(depth, column)});
  }
  Gemm part = problem;
  part.products = products;
  part.rows = rows;
  part.columns = columns;
  part.out = static_cast<std::byte*>(problem.out) +
             (row * problem.out_stride + column) * size_of(problem.out_dtype);
  if (part.addend != nullptr) part.addend += row * problem.addend_stride + column;
  return part;
}

void gemm(const Gemm& problem) {
  if (problem.rows == 0 || problem.columns == 0) return;
  if (std::ranges::any_of(problem.products, &Product::int8)) return int8_gemm(problem);
  HWY_DYNAMIC_DISPATCH(run_gemm)(problem);
}

}  // namespace proa::cpu_kernels
#endif
