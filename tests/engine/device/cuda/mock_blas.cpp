// The calls of cuBLASLt that need a GPU, as they are documented. Descriptors need none, so those
// are the real library's, which lies behind this one.
#include <cublasLt.h>
#include <dnnl.h>

#include <cmath>
#include <stdexcept>
#include <utility>

#include "core/scalar.h"
#include "engine/device/cuda/mock.h"

namespace {

using proa::mock::state;

template <class Value, class Descriptor, class Name>
Value attribute(cublasStatus_t (*get)(Descriptor, Name, void*, size_t, size_t*), Descriptor of,
                Name name) {
  Value value{};
  size_t written = 0;
  if (get(of, name, static_cast<void*>(&value), sizeof value, &written) != CUBLAS_STATUS_SUCCESS) {
    throw std::logic_error("an attribute cannot be read");
  }
  return value;
}

struct E4m3 {
  explicit E4m3(float /*value*/) { throw std::logic_error("no result is FP8"); }
  explicit operator float() const {
    const int exponent = code >> 3 & 15;
    const float size = std::ldexp(static_cast<float>(code % 8 + (exponent > 0 ? 8 : 0)),
                                  std::max(exponent, 1) - 10);
    return code % 128 == 127 ? NAN : code < 128 ? size : -size;
  }

  uint8_t code = 0;
};

// Column-major, after the operation.
struct Matrices {
  Matrices(const void* data, cublasLtMatrixLayout_t layout, bool transposed)
      : first(static_cast<std::byte*>(const_cast<void*>(data))), is_transposed(transposed) {
    const auto get = cublasLtMatrixLayoutGetAttribute;
    type = attribute<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    rows = attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    batch = attribute<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    const int64_t size = type == CUDA_R_32F || type == CUDA_R_32I      ? 4
                         : type == CUDA_R_8F_E4M3 || type == CUDA_R_8I ? 1
                                                                       : 2;
    height = rows;
    leading = attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    next = size * attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    starts = reinterpret_cast<uintptr_t>(data) | size * leading | next;
    if (transposed) std::swap(rows, columns);
  }

  // Calls visit(first element) with a pointer of the matrix's type.
  template <class Visit>
  void with_type(int64_t matrix, const Visit& visit) const {
    std::byte* at = first + matrix * next;
    if (type == CUDA_R_16BF) return visit(reinterpret_cast<proa::BFloat16*>(at));
    if (type == CUDA_R_16F) return visit(reinterpret_cast<proa::Float16*>(at));
    if (type == CUDA_R_8F_E4M3) return visit(reinterpret_cast<E4m3*>(at));
    if (type == CUDA_R_8I) return visit(reinterpret_cast<int8_t*>(at));
    if (type == CUDA_R_32I) return visit(reinterpret_cast<int32_t*>(at));
    visit(reinterpret_cast<float*>(at));
  }

  // Calls visit(element, its value in `dense`), which is laid out alike but has no gaps.
  template <class Visit>
  void beside(int64_t matrix, std::vector<float>& dense, const Visit& visit) const {
    if (std::ssize(dense) < rows * columns) dense.resize(rows * columns);
    with_type(matrix, [&](auto* elements) {
      for (int64_t line = 0; line < rows * columns / height; ++line) {
        float* values = &dense[line * height];
        for (int64_t i = 0; i < height; ++i) visit(elements[line * leading + i], values[i]);
      }
    });
  }

  void read(int64_t matrix, std::vector<float>& dense) const {
    beside(matrix, dense, [](auto element, float& value) { value = static_cast<float>(element); });
    const int64_t lines = rows * columns / height;
    const int64_t tiles = (height + 511) / 512 * 4;
    for (int64_t at = 0; scales != nullptr && at < rows * columns; ++at) {
      const int64_t line = at / height;
      const int64_t tile = at % height / 128;
      dense[at] *= scales[is_in_blocks ? line / 128 * tiles + tile : tile * lines + line];
    }
  }

  std::byte* first;
  bool is_transposed;
  int64_t type, rows, columns, batch, height, leading, next;
  uint64_t starts;
  const float* scales = nullptr;  // For each 128 of a column, or for each block of 128 x 128.
  bool is_in_blocks = false;
};

// oneDNN is row-major, so it is given the transposes in the other order.
void multiply(float alpha, const Matrices& a, const Matrices& b, float beta, const Matrices& c,
              const Matrices& d) {
  static auto* const buffers = new std::array<std::vector<float>, 3>;
  auto& [left, right, sums] = *buffers;
  for (int64_t matrix = 0; matrix < d.batch; ++matrix) {
    a.read(matrix, left);
    b.read(matrix, right);
    c.read(matrix, sums);
    if (beta == 0) std::fill_n(sums.begin(), d.rows * d.columns, 0);
    dnnl_sgemm(b.is_transposed ? 'T' : 'N', a.is_transposed ? 'T' : 'N', d.columns, d.rows,
               a.columns, alpha, right.data(), b.height, left.data(), a.height, beta, sums.data(),
               d.rows);
    d.beside(matrix, sums, []<class T>(T& element, float value) { element = T(value); });
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are cuBLASLt's.
cublasStatus_t cublasLtCreate(cublasLtHandle_t* /*handle*/) {
  return CUBLAS_STATUS_SUCCESS;
}

// The algorithm needs all the alignment and workspace that it is offered.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  ++state().heuristics;
  const auto get = cublasLtMatmulPreferenceGetAttribute;
  uint64_t* needs = results->algo.data;
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    *needs++ = attribute<uint32_t>(get, preference, name);
  }
  *needs = attribute<uint64_t>(get, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_size, cudaStream_t stream) {
  if (proa::mock::status_on(stream) != CUDA_SUCCESS) return CUBLAS_STATUS_EXECUTION_FAILED;
  const auto setting = [&](cublasLtMatmulDescAttributes_t name) {
    return attribute<int32_t>(cublasLtMatmulDescGetAttribute, product, name);
  };
  Matrices a(a_data, a_layout, setting(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T);
  Matrices b(b_data, b_layout, setting(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T);
  const Matrices c(c_data, c_layout, false);
  const Matrices d(d_data, d_layout, false);
  if (a.rows != d.rows || a.columns != b.rows || b.columns != d.columns || a.batch != d.batch ||
      b.batch != d.batch || workspace_size < algorithm->data[4] ||
      reinterpret_cast<uintptr_t>(workspace) % 256 != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool is_fp8 = a.type == CUDA_R_8F_E4M3;
  if (is_fp8) {
    const auto get = cublasLtMatmulDescGetAttribute;
    a.scales = attribute<const float*>(get, product, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
    b.scales = attribute<const float*>(get, product, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
    a.is_in_blocks =
        setting(CUBLASLT_MATMUL_DESC_A_SCALE_MODE) == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    if (!a.is_transposed || b.is_transposed || d.rows % 4 != 0 || d.columns % 4 != 0 ||
        (a.starts | b.starts) % 16 != 0 ||
        setting(CUBLASLT_MATMUL_DESC_B_SCALE_MODE) != CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F) {
      return CUBLAS_STATUS_NOT_SUPPORTED;
    }
  }
  const bool is_int8 = a.type == CUDA_R_8I;
  if (is_int8 && (!a.is_transposed || b.is_transposed || d.rows % 4 != 0 || a.columns % 4 != 0 ||
                  (a.starts | b.starts) % 16 != 0)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const int32_t sums = is_int8 ? CUDA_R_32I : CUDA_R_32F;
  if (setting(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) !=
          (is_int8 ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F) ||
      setting(CUBLASLT_MATMUL_DESC_SCALE_TYPE) != sums || a.type != b.type ||
      (!is_fp8 && (is_int8 || d.type != a.type) && d.type != sums) || d.batch > 65535) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  for (int i = 0; const Matrices* operand : {&std::as_const(a), &std::as_const(b), &c, &d}) {
    if (operand->starts % algorithm->data[i++] != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const auto factor = [=](const void* at) {
    return is_int8 ? static_cast<float>(*static_cast<const int32_t*>(at))
                   : *static_cast<const float*>(at);
  };
  proa::mock::launch(
      [=, scale = factor(alpha), keep = factor(beta)] { multiply(scale, a, b, keep, c, d); });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
