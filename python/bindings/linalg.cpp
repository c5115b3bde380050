// Binds linear algebra, and the searches. Python gives several results their names.
#include "binding.h"

namespace proa::python {

void bind_linalg(nb::module_ linalg) {
  linalg.def("solve", linalg::solve, "a"_a, "b"_a,
             "x with a @ x = b, where b is one vector or has matrices.");
  linalg.def("inv", linalg::inv, "a"_a, "The inverse.");
  linalg.def("det", linalg::det, "a"_a, "The determinant.");
  linalg.def("cholesky", linalg::cholesky, "a"_a,
             "The lower triangular L with L @ L.mT = a. It reads a's lower triangle.");
  linalg.def("pinv", linalg::pinv, "a"_a, "rcond"_a = nb::none(),
             "The pseudo-inverse. Singular values up to rcond times the largest count as 0.");
  linalg.def("slogdet", [](const Tensor& a) {
    const auto [sign, log_abs] = linalg::slogdet(a);
    return Tensors{sign, log_abs};
  });
  linalg.def("eigh", [](const Tensor& a) {
    const auto [values, vectors] = linalg::eigh(a);
    return Tensors{values, vectors};
  });
  linalg.def("qr", [](const Tensor& a) {
    const auto [q, r] = linalg::qr(a);
    return Tensors{q, r};
  });
  linalg.def("svd", [](const Tensor& a, bool full_matrices) {
    const auto [u, s, vh] = linalg::svd(a, full_matrices);
    return Tensors{u, s, vh};
  });
  linalg.def(
      "lstsq",
      [](const Tensor& a, const Tensor& b, std::optional<double> cutoff) {
        const auto [solution, residuals, rank, values] = linalg::lstsq(a, b, cutoff);
        return Tensors{solution, residuals, rank, values};
      },
      "a"_a, "b"_a, "rcond"_a.none());
}

void bind_searching(nb::module_ searching) {
  searching.def("topk", [](const Tensor& x, int64_t count, int64_t axis, bool largest) {
    const auto [values, indices] = topk(x, count, axis, largest);
    return Tensors{values, indices};
  });
  searching.def("unique", [](const Tensor& x) {
    const auto [values, indices, inverse, counts] = unique(x);
    return Tensors{values, indices, inverse, counts};
  });
  searching.def(
      "searchsorted", [](const Tensor& sorted, const Loose& given, std::string_view side) {
        const Operand values = given.beside(sorted.dtype());
        const Tensor wanted =
            values.scalar ? full({promote(sorted.dtype(), values.scalar->kind), {}}, *values.scalar)
                          : values.tensor;
        // The two are only compared, so types with no common one meet in the widest of their kinds.
        const DType wide = std::max(kind_of(sorted.dtype()), kind_of(wanted.dtype())) == Kind::real
                               ? DType::f64
                               : DType::i64;
        const bool is_right = chosen<int>("side", side, {"left", "right"}) == 1;
        if (sorted.dtype() == wanted.dtype() || kind_of(sorted.dtype()) == Kind::complex ||
            kind_of(wanted.dtype()) == Kind::complex)
          return searchsorted(sorted, wanted, is_right);
        return searchsorted(cast(sorted, wide), cast(wanted, wide), is_right);
      });
}

}  // namespace proa::python
