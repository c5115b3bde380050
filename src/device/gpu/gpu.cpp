#include "device/gpu/gpu.h"

#include <algorithm>

#include "device/gpu/kernels/kernels.h"
#include "graph/graph.h"
#include "ops/adamw.h"
#include "ops/fused.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace proa::gpu {
namespace {

// Left to the driver, for code and for its libraries' working memory.
constexpr double kReservedShare = 1.0 / 32;

struct Entry {
  Prepared (*prepare)(const Call&);
  bool takes_float64;
};

const Entry* entry_for(const Op& op) {
  namespace k = kernels;
  static const Entry single_step{k::single_step, true};
  static const std::unordered_map<const Op*, Entry> entries{
      {&op::fused, {k::fused, true}},
      {&op::iota, {k::iota, true}},
      {&op::concat, {k::concat, true}},
      {&op::sum, {k::reduce, true}},
      {&op::max, {k::reduce, true}},
      {&op::running_sum, {k::running_sum, true}},
      {&op::gather, {k::gather, true}},
      {&op::scatter, {k::scatter, true}},
      {&op::scatter_add, {k::scatter_add, true}},
      {&op::top_k, {k::top_k}},
      {&op::group_rows, {k::group_rows}},
      {&op::grouped_matmul, {k::grouped_matmul}},
      {&op::grouped_outer, {k::grouped_outer}},
      {&op::matmul, {k::matmul}},
      {&op::norm, {k::norm}},
      {&op::norm_grad, {k::norm_grad}},
      {&op::rope, {k::rope}},
      {&op::attention, {k::attention}},
      {&op::attention_grad, {k::attention_grad}},
      {&op::log_prob, {k::log_prob}},
      {&op::log_prob_grad, {k::log_prob}},
      {&op::adamw, {k::adamw}},
  };
  if (op.elementwise || op.layout != nullptr) return &single_step;
  const auto found = entries.find(&op);
  return found == entries.end() ? nullptr : &found->second;
}

// The last, in the order of DType, of the types that a call computes with.
DType widest_type(const Call& call) {
  DType widest = DType::boolean;
  for (const Types* types : {&call.inputs, &call.outputs}) {
    for (const TensorType& type : *types) widest = std::max(widest, type.dtype);
  }
  if (&call.op != &op::fused) return widest;
  for (const Value& value : call.attributes.graph("body").values) {
    widest = std::max(widest, value.type.dtype);
  }
  return widest;
}

class Gpu final : public Device {
 public:
  Gpu(const std::string& device_name, std::unique_ptr<Queue> queue)
      : Device(device_name, queue.get()), queue_(std::move(queue)) {}

  ~Gpu() override { arena = Workspace(); }  // While the queue can still take it back.

  std::string description() const override { return hardware().description; }
  Rates rates() const override { return hardware().rates; }
  bool takes_pass(std::string_view /*pass*/) const override { return true; }
  void wait() override { queue_->driver().wait(); }

  int64_t available_memory() override {
    return static_cast<int64_t>(queue_->driver().free_memory() * (1 - kReservedShare));
  }

  std::optional<Kernel> prepare(const Call& call) override {
    const Entry* entry = entry_for(call.op);
    if (entry == nullptr) return std::nullopt;
    const bool takes_float64 = entry->takes_float64 && hardware().has_float64;
    if (widest_type(call) > (takes_float64 ? DType::f64 : DType::f32)) return std::nullopt;
    Prepared routine = entry->prepare(call);
    if (!routine) return std::nullopt;

    Launcher::Types types;
    for (const TensorType& type : call.inputs) types.inputs.push_back(type.dtype);
    Shape sizes;
    for (const TensorType& type : call.outputs) {
      types.outputs.push_back(type.dtype);
      sizes.push_back(type.bytes());
    }
    Kernel kernel{.in_place = std::move(routine->in_place)};
    Launcher rehearsal(hardware(), types, kernel.scratch_bytes);
    routine->run(rehearsal);
    kernel.run = [this, types, sizes, scratch = kernel.scratch_bytes,
                  run = std::move(routine->run)](const Arguments& arguments) {
      Launcher launcher(*queue_, types, arguments);
      run(launcher);
      for (size_t i = 0; i < types.outputs.size(); ++i)
        queue_->forget(launcher.out(i).address, sizes[i]);
      queue_->forget(address_of(arguments.scratch), scratch);
    };
    return kernel;
  }

 private:
  const Hardware& hardware() const { return queue_->driver().hardware(); }

  std::unique_ptr<Queue> queue_;
};

}  // namespace

std::unique_ptr<Device> make_device(const std::string& name, std::unique_ptr<Driver> driver) {
  return std::make_unique<Gpu>(name, std::make_unique<Queue>(std::move(driver)));
}

}  // namespace proa::gpu
