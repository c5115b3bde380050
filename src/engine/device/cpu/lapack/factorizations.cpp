// Matrix factorizations on the system's LAPACK, which is loaded when one is first needed. Unlike
// other kernels these allocate, since LAPACK's C interface makes its own workspace.
#define LAPACK_COMPLEX_CPP
#include <lapacke.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/error.h"
#include "core/shared_library.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/linalg.h"

namespace proa::cpu_kernels {
namespace {

struct Lapack {
  SharedLibrary library{{"liblapacke.so.3", "liblapacke.so"}};
  PROA_IMPORT(LAPACKE_dgesv);
  PROA_IMPORT(LAPACKE_dgetrf);
  PROA_IMPORT(LAPACKE_dpotrf);
  PROA_IMPORT(LAPACKE_dgeqrf);
  PROA_IMPORT(LAPACKE_dorgqr);
  PROA_IMPORT(LAPACKE_dsyevd);
  PROA_IMPORT(LAPACKE_dgesdd);
};

const Lapack& lapack() {
  try {
    static const Lapack loaded;
    return loaded;
  } catch (const MissingDriver& error) {
    throw Error("linalg needs LAPACKE, which is Debian's liblapacke: {}", error.what());
  }
}

constexpr int kByRows = LAPACK_ROW_MAJOR;

// One matrix of a batch. The operands are copies, which LAPACK may overwrite.
struct Problem {
  int rows, columns;
  std::vector<std::vector<double>> in;
  std::vector<std::span<double>> out;
};

// LAPACK's positive status says what is wrong with the matrix, and a negative one that it failed.
void check_status(int status, std::string_view fault = "linalg: the iteration did not converge") {
  if (status < 0) throw Error("linalg: LAPACK failed with status {}", status);
  if (status > 0) throw InputError("{}", fault);
}

void solve_one(Problem& p) {
  std::vector<int> pivots(p.rows);
  const int sides = static_cast<int>(p.in[1].size()) / p.rows;
  check_status(lapack().LAPACKE_dgesv(kByRows, p.rows, sides, p.in[0].data(), p.rows, pivots.data(),
                                      p.in[1].data(), sides),
               "linalg: the matrix is singular");
  std::ranges::copy(p.in[1], p.out[0].begin());
}

void slogdet_one(Problem& p) {
  std::vector<int> pivots(p.rows);
  const int status =
      lapack().LAPACKE_dgetrf(kByRows, p.rows, p.rows, p.in[0].data(), p.rows, pivots.data());
  check_status(std::min(status, 0));
  double sign = 1;
  double log_size = 0;
  for (int64_t i = 0; i < p.rows; ++i) {
    const double pivot = p.in[0][i * p.rows + i];
    if ((pivot < 0) != (pivots[i] != i + 1)) sign = -sign;
    log_size += std::log(std::abs(pivot));
  }
  p.out[0][0] = status > 0 ? 0 : sign;
  p.out[1][0] = log_size;
}

void cholesky_one(Problem& p) {
  check_status(lapack().LAPACKE_dpotrf(kByRows, 'L', p.rows, p.in[0].data(), p.rows),
               "cholesky: the matrix is not positive definite");
  for (int64_t at = 0; at < std::ssize(p.out[0]); ++at)
    p.out[0][at] = at % p.rows <= at / p.rows ? p.in[0][at] : 0;
}

void qr_one(Problem& p) {
  std::vector<double> reflectors(p.columns);
  double* a = p.in[0].data();
  check_status(
      lapack().LAPACKE_dgeqrf(kByRows, p.rows, p.columns, a, p.columns, reflectors.data()));
  for (int64_t at = 0; at < std::ssize(p.out[1]); ++at)
    p.out[1][at] = at % p.columns >= at / p.columns ? a[at] : 0;
  check_status(lapack().LAPACKE_dorgqr(kByRows, p.rows, p.columns, p.columns, a, p.columns,
                                       reflectors.data()));
  std::ranges::copy(p.in[0], p.out[0].begin());
}

void eigh_one(Problem& p) {
  check_status(
      lapack().LAPACKE_dsyevd(kByRows, 'V', 'L', p.rows, p.in[0].data(), p.rows, p.out[0].data()));
  std::ranges::copy(p.in[0], p.out[1].begin());
}

void svd_one(Problem& p) {
  const auto left_vectors = static_cast<int>(p.out[0].size() / p.rows);
  const bool is_full = left_vectors == p.rows && p.out[2].size() / p.columns == p.columns;
  check_status(lapack().LAPACKE_dgesdd(kByRows, is_full ? 'A' : 'S', p.rows, p.columns,
                                       p.in[0].data(), p.columns, p.out[1].data(), p.out[0].data(),
                                       left_vectors, p.out[2].data(), p.columns));
}

template <void (*factor)(Problem&)>
Prepared for_each_matrix(const Call& call) {
  const Shape& shape = call.inputs[0].shape;
  const Problem sizes{static_cast<int>(shape.end()[-2]), static_cast<int>(shape.back())};
  const int64_t count = call.inputs[0].elements() / sizes.rows / sizes.columns;
  return Kernel{[=, inputs = call.inputs, outputs = call.outputs](const Arguments& arguments) {
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      Problem problem = sizes;
      bool is_finite = true;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const int64_t each = inputs[i].elements() / count;
        const double* first = arguments.in<double>(i) + matrix * each;
        is_finite &= std::ranges::all_of(problem.in.emplace_back(first, first + each),
                                         [](double x) { return std::isfinite(x); });
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        const int64_t each = outputs[i].elements() / count;
        std::ranges::fill(problem.out.emplace_back(arguments.out<double>(i) + matrix * each, each),
                          std::numeric_limits<double>::quiet_NaN());
      }
      if (is_finite) factor(problem);
    }
  }};
}

const Registration kSolveKernel{op::solve, for_each_matrix<solve_one>};
const Registration kSlogdetKernel{op::slogdet, for_each_matrix<slogdet_one>};
const Registration kCholeskyKernel{op::cholesky, for_each_matrix<cholesky_one>};
const Registration kQrKernel{op::qr, for_each_matrix<qr_one>};
const Registration kEighKernel{op::eigh, for_each_matrix<eigh_one>};
const Registration kSvdKernel{op::svd, for_each_matrix<svd_one>};

}  // namespace
}  // namespace proa::cpu_kernels
