#include "engine/distributed/walk.h"

#include <algorithm>
#include <unordered_set>

namespace proa {
namespace {

template <class Stop>
Tensors walk(const Tensors& roots, const Stop& stop) {
  Tensors found;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Tensor& x) {
    if (seen.insert(&x.node()).second) found.push_back(x);
  };
  std::ranges::for_each(roots, visit);
  for (size_t next = 0; next < found.size();) {
    const Tensor& x = found[next++];
    if (!stop(x)) std::ranges::for_each(x.node().inputs, visit);
  }
  std::ranges::sort(found, {}, key_of);
  return found;
}

}  // namespace

Tensors nodes_behind(const Tensors& roots, bool (*stop)(const Node&)) {
  return walk(roots, [stop](const Tensor& x) { return stop != nullptr && stop(x.node()); });
}

Tensors nodes_since(const Tensors& roots, uint64_t first_serial) {
  const auto is_older = [first_serial](const Tensor& x) { return x.node().serial < first_serial; };
  Tensors found = walk(roots, is_older);
  std::erase_if(found, is_older);
  return found;
}

Tensors emit_again(const Node& node, Tensors inputs) {
  const OriginScope scope(node.origin);
  return emit(*node.op, std::move(inputs), node.attributes);
}

Tensors substitute(const Tensors& roots, std::map<TensorKey, Tensor> replacements) {
  const auto is_replaced = [&](const Tensor& x) { return replacements.contains(key_of(x)); };
  const auto replaced = [&](Tensors all) {
    for (Tensor& x : all) x = is_replaced(x) ? replacements[key_of(x)] : x;
    return all;
  };
  for (const Tensor& x : walk(roots, is_replaced)) {
    if (x.node().op == nullptr || is_replaced(x)) continue;
    for (const Tensor& result : emit_again(x.node(), replaced(x.node().inputs)))
      replacements.try_emplace({x.node().serial, result.index()}, result);
  }
  return replaced(roots);
}

}  // namespace proa
