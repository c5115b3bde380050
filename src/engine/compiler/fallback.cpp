#include "engine/compiler/fallback.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "engine/ops/movement.h"

namespace proa {
namespace {

void report(Device& device, const Op& op, Fallback fallback) {
  const auto [entry, is_new] = device.fallbacks.try_emplace(op.name, fallback);
  if (!is_new && entry->second >= fallback) return;
  entry->second = fallback;
  inform("{} has no kernel for {}, which {}", device.name, op.name,
         fallback == Fallback::host ? "runs on the host" : "runs as simpler ops");
}

bool has_kernel(Device& device, const Node& node) {
  return node.op == nullptr || node.op == &op::reshape ||
         device.prepare({*node.op, node.attributes, types_of(node.inputs), node.types});
}

bool stays_on(Device& device, const Tensors& results, const Node& decomposed) {
  return std::ranges::all_of(ancestors(results, nullptr, decomposed.serial), [&](const Node* node) {
    return has_kernel(device, *node) ||
           (node->op->decompose != nullptr &&
            stays_on(device, node->op->decompose(node->inputs, node->attributes), *node));
  });
}

}  // namespace

Tensors decomposition_for(Device& device, const Node& node) {
  if (node.op->decompose == nullptr || has_kernel(device, node)) return {};
  Tensors results = node.op->decompose(node.inputs, node.attributes);
  if (node.op->is_composite || &device == &cpu() || !has_kernel(cpu(), node)) return results;
  if (!stays_on(device, results, node)) return {};
  report(device, *node.op, Fallback::decomposition);
  return results;
}

std::optional<Kernel> on_host(Device& device, const Call& call) {
  std::optional<Kernel> kernel = !device.uses_host_memory() ? cpu().prepare(call) : std::nullopt;
  if (!kernel) return std::nullopt;
  report(device, call.op, Fallback::host);
  Shape sizes;
  int64_t total = kernel->scratch_bytes;
  for (const Types* types : {&call.inputs, &call.outputs}) {
    for (const TensorType& type : *types) {
      total += round_up(sizes.emplace_back(type.bytes()), kCacheLine);
    }
  }
  const auto run = [memory = device.memory, run_here = std::move(kernel->run), sizes, total,
                    inputs = call.inputs.size()](const Arguments& arguments) {
    thread_local Workspace workspace;
    thread_local std::vector<std::byte*> copies;
    std::byte* next = workspace.reserve(total);
    copies.clear();
    for (const int64_t size : sizes) {
      copies.push_back(std::exchange(next, next + round_up(size, kCacheLine)));
    }
    for (size_t i = 0; i < inputs; ++i) memory->download(copies[i], arguments.in(i), sizes[i]);
    run_here({copies.data(), copies.data() + inputs, next});
    for (size_t i = inputs; i < sizes.size(); ++i) {
      memory->upload(arguments.out(i - inputs), copies[i], sizes[i]);
    }
  };
  return Kernel{run, std::move(kernel->in_place)};
}

}  // namespace proa
