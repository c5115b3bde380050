#include "engine/device/gpu/gpu.h"

#include <algorithm>

#include "core/host.h"
#include "core/strings.h"
#include "engine/device/gpu/kernels/int8.h"
#include "engine/device/gpu/kernels/kernels.h"
#include "engine/device/gpu/trial.h"
#include "engine/graph/graph.h"
#include "engine/ops/fused.h"

namespace proa::gpu {
namespace {

// Left to the driver, for code and for its libraries' working memory.
constexpr double kReservedShare = 1.0 / 32;

// A portable kernel, and the widest type that it computes with.
struct Entry {
  Prepare prepare;
  DType widest;
};

// The table is made on first use, because the kernels' files may be initialized before this one.
std::unordered_map<const Op*, Entry>& registered_kernels() {
  static std::unordered_map<const Op*, Entry> table;
  return table;
}

const Entry* entry_for(const Op& op) {
  static const Entry single_step{prepare_single_step, DType::f64};
  if (op.elementwise || op.layout != nullptr) return &single_step;
  const auto found = registered_kernels().find(&op);
  return found == registered_kernels().end() ? nullptr : &found->second;
}

// The last, in the order of DType, of the types that a call computes with.
DType widest_type(const Call& call) {
  DType widest = DType::boolean;
  for (const Types* types : {&call.inputs, &call.outputs}) {
    for (const TensorType& type : *types) widest = std::max(widest, type.dtype);
  }
  if (&call.op != &op::fused) return widest;
  for (const Value& value : call.attributes[attr::body].values) {
    widest = std::max(widest, value.type.dtype);
  }
  return widest;
}

Prepared portable_routine(const Call& call, const Hardware& hardware) {
  const Entry* entry = entry_for(call.op);
  if (entry == nullptr) return std::nullopt;
  const DType limit = std::min(entry->widest, hardware.has_float64 ? DType::f64 : DType::f32);
  if (widest_type(call) > limit) return std::nullopt;
  return entry->prepare(call);
}

// PROA_PORTABLE names the ops that keep to their portable kernels, or is "all".
bool is_kept_portable(const Op& op) {
  const std::vector<std::string> names = split_list(environment("PROA_PORTABLE").value_or(""));
  return std::ranges::count(names, "all") + std::ranges::count(names, op.name) > 0;
}

class Gpu final : public Device {
 public:
  Gpu(const std::string& device_name, std::unique_ptr<Queue> queue)
      : Device(device_name, queue.get()),
        queue_(std::move(queue)),
        trials_(*this, *queue_,
                [this](const Call& call) { return portable_routine(call, hardware()); }) {}

  ~Gpu() override { arena = Workspace(); }  // While the queue can still take it back.

  std::string description() const override { return hardware().description; }
  Rates rates() const override { return hardware().rates; }
  int64_t largest_allocation() override { return hardware().largest_allocation; }
  void wait() override { queue_->driver().wait(); }

  bool takes_pass(std::string_view pass) const override {
    return pass != "fuse_horizontally" || hardware().parameter_bytes > 0;
  }

  std::optional<Int8Form> int8_form(const TensorType& weights, bool transposed) const override {
    return hardware().has_int8 ? gpu::int8_form(weights, transposed) : std::nullopt;
  }

  int64_t available_memory() override {
    return static_cast<int64_t>(queue_->driver().free_memory() * (1 - kReservedShare));
  }

  std::function<void()> record(const std::function<void()>& launches) override {
    std::function<void()> replay = queue_->driver().record(launches);
    if (!replay) return {};
    return [this, replay = std::move(replay)] {
      replay();
      queue_->forget_all();
    };
  }

  std::optional<Kernel> prepare(const Call& call) override {
    Prepared routine = routine_for(call);
    if (!routine) return std::nullopt;
    const Script script = dry_run(*routine, hardware(), call.inputs, call.outputs);
    const auto* first =
        script.commands.empty() ? nullptr : std::get_if<Launch>(&script.commands[0]);
    Kernel kernel{.in_place = routine->in_place,
                  .scratch_bytes = script.scratch_bytes,
                  .is_replayable = !script.reads_device,
                  .fusion_key = first != nullptr && !script.reads_device ? first->key : 0};
    const auto own = std::make_shared<const Ready>(
        Ready{hardware(), std::move(*routine), call.inputs, call.outputs});
    kernel.count = [own](const Arguments& at) { return work_of(own->commands(nullptr, at)); };
    kernel.load = [this, own](const Arguments& at) { queue_->load(own->commands(nullptr, at)); };
    kernel.run = [this, own, scratch = script.scratch_bytes](const Arguments& at) {
      queue_->submit(own->commands(queue_.get(), at));
      for (size_t i = 0; i < own->outputs.size(); ++i)
        queue_->forget(address_of(at.out(i)), own->outputs[i].bytes());
      queue_->forget(address_of(at.scratch), scratch);
    };
    return kernel;
  }

 private:
  // A routine with the types that it was prepared for.
  struct Ready {
    Commands commands(Queue* queue, const Arguments& arguments) const {
      Script script;
      Launcher launcher(hardware, queue, inputs, outputs, arguments, script);
      routine.run(launcher);
      return std::move(script.commands);
    }

    const Hardware& hardware;
    Routine routine;
    Types inputs, outputs;
  };

  const Hardware& hardware() const { return queue_->driver().hardware(); }

  Prepared routine_for(const Call& call) {
    if (&call.op == &op::horizontal) return side_by_side(call.attributes[attr::body]);
    const bool has_int8 = call.attributes.contains(attr::int8);
    for (const Offer* offer : hardware().offers) {
      if (offer->op != &call.op || is_kept_portable(call.op) || has_int8) continue;
      Prepared routine = offer->prepare(call, hardware());
      if (routine && trials_.passes(*offer, call, *routine)) return routine;
    }
    return portable_routine(call, hardware());
  }

  Prepared side_by_side(const Graph& body) {
    struct Member {
      Routine routine;
      int first_input, first_output;
    };
    std::vector<Member> members;
    std::vector<InPlace> in_place;
    int inputs = 0;
    int outputs = 0;
    for (const Instruction& step : body.code) {
      Prepared routine = routine_for(
          {*step.op, step.attributes, body.types(step.inputs), body.types(step.outputs)});
      if (!routine) return std::nullopt;
      for (const auto [input, output] : routine->in_place)
        in_place.push_back({inputs + input, outputs + output});
      members.push_back({std::move(*routine), inputs, outputs});
      inputs += static_cast<int>(step.inputs.size());
      outputs += static_cast<int>(step.outputs.size());
    }
    const auto run = [members = std::move(members)](Launcher& gpu) {
      gpu.in_parallel(members.size(), [&](Launcher& own, size_t i) {
        own.skip_operands(members[i].first_input, members[i].first_output);
        members[i].routine.run(own);
      });
    };
    return Routine{run, in_place};
  }

  std::unique_ptr<Queue> queue_;
  Trials trials_;
};

}  // namespace

Registration::Registration(const Op& op, Prepare prepare, DType widest) {
  registered_kernels().emplace(&op, Entry{prepare, widest});
}

std::unique_ptr<Device> make_device(const std::string& name, std::unique_ptr<Driver> driver) {
  return std::make_unique<Gpu>(name, std::make_unique<Queue>(std::move(driver)));
}

}  // namespace proa::gpu
