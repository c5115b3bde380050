#include "engine/device/device.h"

#include <algorithm>

#include "engine/graph/graph.h"

namespace proa {

double Rates::flops_in(DType operands) const {
  const double narrow = operands == DType::bf16  ? bf16_flops_per_second
                        : operands == DType::f16 ? f16_flops_per_second
                                                 : 0;
  return std::max(narrow, flops_per_second);
}

int addend_index(const Call& call) {
  return call.attributes[attr::addend] ? static_cast<int>(call.inputs.size()) - 1 : -1;
}

int int8_index(const Call& call, int64_t product) {
  if (!call.attributes.contains(attr::int8)) return -1;
  const Shape& products = call.attributes[attr::int8];
  const auto found = std::ranges::find(products, product);
  if (found == products.end()) return -1;
  const int64_t end = std::ssize(call.inputs) - (call.attributes[attr::addend] ? 1 : 0);
  return static_cast<int>(end - (products.end() - found));
}

std::vector<InPlace> over_addend(const Call& call) {
  if (addend_index(call) < 0) return {};
  return {{addend_index(call), call.op.accumulated_output}};
}

Graph body_of(const Call& call) {
  Graph body;
  for (const TensorType& type : call.inputs) body.inputs.push_back(body.add_value({type}));
  body.outputs = {body.add_value({call.outputs[0]})};
  body.code = {{&call.op, call.attributes, body.inputs, body.outputs}};
  return body;
}

}  // namespace proa
