#include "tasks/prenorm.h"

#include <cmath>

#include "ops/ops.h"

namespace proa {
namespace {

Tensor as_rows(const Tensor& x) {
  return reshape(x, {-1, x.extent(-1)});
}

}  // namespace

Tensor PrenormAttention::operator()(const Tensor& x) const {
  const Tensor normed = norm(x);
  const auto tokens = static_cast<int32_t>(x.extent(0));
  const Tensor all = broadcast_to(tensor<int32_t>({0, tokens, 0, 0}, {4}), {tokens, 4});
  return attend(x, heads(query, normed), heads(key, normed), heads(value, normed), all);
}

Tensor PrenormAttention::heads(const Linear* projection, const Tensor& x) const {
  return reshape((*projection)(as_rows(x), Tensor()), {x.extent(0), -1, head_size});
}

Tensor PrenormAttention::attend(const Tensor& x, const Tensor& q, const Tensor& k, const Tensor& v,
                                const Tensor& mask) const {
  const Tensor found = attention(q, k, v, mask, 1 / std::sqrt(head_size));
  const Tensor rows = as_rows(x);
  return reshape(rows + (*out)(reshape(found, rows.shape()), Tensor()), x.shape());
}

Tensor PrenormMlp::operator()(const Tensor& x) const {
  const Tensor rows = as_rows(x);
  return reshape(rows + (*down)(activate(activation, (*up)(norm(rows), Tensor())), Tensor()),
                 x.shape());
}

}  // namespace proa
