// cuBLASLt's matrices are column-major, and in that reading a row-major matrix is its own
// transpose. So out = a b is asked for as out^T = b^T a^T.
#include "engine/device/gpu/cuda/products.h"

#include <algorithm>
#include <bit>

namespace proa::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = 32 << 20;  // As NVIDIA advises for Hopper; others need less.
constexpr uint64_t kFullAlignment = 256;
constexpr int64_t kLargestBatch = 65535;  // Kernels lay a batch along an axis of the grid.
constexpr size_t kMostPlans = 8192;       // An expert's rows differ from step to step.
constexpr int kCandidates = 4;

constexpr std::string_view kMultiplying = "multiply matrices";

template <class... Args>
auto create(int (*make)(Handle*, Args...), int (*destroy)(Handle),
            std::type_identity_t<Args>... args) {
  Handle handle = nullptr;
  blas().check(make(&handle, args...), kMultiplying);
  return std::unique_ptr<void, int (*)(Handle)>(handle, destroy);
}

// The value's type must be the one that the attribute is documented to have.
template <class Value>
void set(int (*setter)(Handle, int, const void*, size_t), Handle target, int attribute,
         std::type_identity_t<Value> value) {
  blas().check(setter(target, attribute, &value, sizeof value), kMultiplying);
}

// The places of FP8's scales are part of a product's description.
void point_to_scales(Handle product, const gpu::Gemm& gemm) {
  if (gemm.operands != DType::u8) return;
  const auto setter = blas().cublasLtMatmulDescSetAttribute;
  set<int32_t>(setter, product, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
               gemm.b_in_blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F
                                : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
  set<int32_t>(setter, product, CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
               CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
  set<gpu::Address>(setter, product, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.b_scales);
  set<gpu::Address>(setter, product, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.a_scales);
}

int32_t type_of(DType dtype) {
  if (dtype == DType::u8) return CUDA_R_8F_E4M3;
  if (dtype == DType::i8) return CUDA_R_8I;
  if (dtype == DType::i32) return CUDA_R_32I;
  return dtype == DType::bf16 ? CUDA_R_16BF : dtype == DType::f16 ? CUDA_R_16F : CUDA_R_32F;
}

}  // namespace

Products::Products(Handle stream) : stream_(stream) {
  blas().check(blas().cublasLtCreate(&library_), "start cuBLASLt");
  cu().check(cu().cuMemAlloc_v2(&workspace_, kWorkspaceBytes), "start cuBLASLt");
}

void Products::queue(const gpu::Gemm& gemm) {
  gpu::Gemm piece = gemm;
  for (int64_t left = gemm.batch; left > 0; left -= piece.batch) {
    piece.batch = std::min(left, kLargestBatch);
    queue_piece(piece);
    piece.a += piece.batch * gemm.rows * gemm.depth * size_of(gemm.operands);
    piece.b += piece.batch * gemm.depth * gemm.columns * size_of(gemm.operands);
    const int64_t results = piece.batch * gemm.rows * gemm.columns * size_of(gemm.result);
    piece.out += results;
    if (piece.addend != 0) piece.addend += results;
  }
}

void Products::queue_piece(const gpu::Gemm& g) {
  const gpu::Address addend = g.addend != 0 ? g.addend : g.out;
  const Plan& plan = plan_for({transposes_of(g.b, g.operands, g.depth, g.columns, g.b_transposed),
                               transposes_of(g.a, g.operands, g.rows, g.depth, g.a_transposed),
                               transposes_of(addend, g.result, g.rows, g.columns, false),
                               transposes_of(g.out, g.result, g.rows, g.columns, false),
                               static_cast<int32_t>(g.batch), g.b_in_blocks},
                              g);
  point_to_scales(plan.product.get(), g);
  // The factors of an integer product are integers too.
  const auto factor = [&](float value) {
    return g.result == DType::i32 ? static_cast<int32_t>(value) : std::bit_cast<int32_t>(value);
  };
  const int32_t alpha = factor(g.scale);
  const int32_t beta = factor(g.addend != 0 ? 1 : 0);
  blas().check(blas().cublasLtMatmul(
                   library_, plan.product.get(), &alpha, std::bit_cast<void*>(g.b), plan.a.get(),
                   std::bit_cast<void*>(g.a), plan.b.get(), &beta, std::bit_cast<void*>(addend),
                   plan.out.get(), std::bit_cast<void*>(g.out), plan.out.get(), &plan.algorithm,
                   std::bit_cast<void*>(workspace_), kWorkspaceBytes, stream_),
               kMultiplying);
}

Products::Matrices Products::transposes_of(gpu::Address address, DType dtype, int64_t rows,
                                           int64_t columns, bool is_stored_transposed) {
  if (is_stored_transposed) std::swap(rows, columns);
  const uint64_t starts = address | columns * size_of(dtype) | kFullAlignment;
  return {type_of(dtype), is_stored_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, columns, rows,
          1U << std::countr_zero(starts)};
}

const Products::Plan& Products::plan_for(const Problem& problem, const gpu::Gemm& gemm) {
  auto found = plans_.find(problem);
  if (found == plans_.end()) {
    // Those that were used lately stay. Queued work does not refer to the others.
    if (plans_.size() == kMostPlans) {
      std::erase_if(plans_, [&](const auto& entry) {
        return entry.second.last_use + kMostPlans / 2 <= uses_;
      });
    }
    found = plans_.emplace(problem, make_plan(problem, gemm)).first;
  }
  found->second.last_use = ++uses_;
  return found->second;
}

Products::Descriptor Products::layout_of(const Matrices& m, int32_t batch) {
  Descriptor layout = create(blas().cublasLtMatrixLayoutCreate, blas().cublasLtMatrixLayoutDestroy,
                             m.type, m.rows, m.columns, m.rows);
  const auto setter = blas().cublasLtMatrixLayoutSetAttribute;
  if (batch == 1) return layout;
  set<int32_t>(setter, layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  set<int64_t>(setter, layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
               m.rows * m.columns);
  return layout;
}

Products::Descriptor Products::preference_for(const Problem& p) {
  Descriptor preference =
      create(blas().cublasLtMatmulPreferenceCreate, blas().cublasLtMatmulPreferenceDestroy);
  const auto setter = blas().cublasLtMatmulPreferenceSetAttribute;
  Handle target = preference.get();
  set<uint64_t>(setter, target, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The other schemes round the parts of a split sum to the result's type.
  set<uint32_t>(setter, target, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<uint32_t>(setter, target, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, p.a.alignment);
  set<uint32_t>(setter, target, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, p.b.alignment);
  set<uint32_t>(setter, target, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, p.addend.alignment);
  set<uint32_t>(setter, target, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, p.out.alignment);
  return preference;
}

Products::Plan Products::make_plan(const Problem& p, const gpu::Gemm& gemm) const {
  const bool is_whole = gemm.result == DType::i32;
  // Unlike the FAST types, COMPUTE_32F does not round float32 operands to TF32.
  Plan plan{create(blas().cublasLtMatmulDescCreate, blas().cublasLtMatmulDescDestroy,
                   is_whole ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                   is_whole ? CUDA_R_32I : CUDA_R_32F),
            layout_of(p.a, p.batch), layout_of(p.b, p.batch), layout_of(p.out, p.batch)};
  const auto setter = blas().cublasLtMatmulDescSetAttribute;
  set<int32_t>(setter, plan.product.get(), CUBLASLT_MATMUL_DESC_TRANSA, p.a.operation);
  set<int32_t>(setter, plan.product.get(), CUBLASLT_MATMUL_DESC_TRANSB, p.b.operation);
  point_to_scales(plan.product.get(), gemm);

  std::array<Heuristic, kCandidates> candidates{};
  int found = 0;
  blas().check(blas().cublasLtMatmulAlgoGetHeuristic(
                   library_, plan.product.get(), plan.a.get(), plan.b.get(), plan.out.get(),
                   plan.out.get(), preference_for(p).get(), kCandidates, candidates.data(), &found),
               kMultiplying);
  const auto* best =
      std::ranges::find(candidates.begin(), candidates.begin() + found, 0, &Heuristic::state);
  if (best == candidates.begin() + found) {
    throw DeviceError("cannot {}: cuBLASLt has no algorithm for {} results of {} by {}",
                      kMultiplying, p.batch, p.out.columns, p.out.rows);
  }
  plan.algorithm = best->algorithm;
  return plan;
}

}  // namespace proa::cuda
