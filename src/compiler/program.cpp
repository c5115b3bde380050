#include "compiler/program.h"

#include <algorithm>

#include "compiler/control.h"
#include "compiler/evaluate.h"
#include "compiler/fallback.h"
#include "compiler/passes.h"
#include "compiler/profile.h"
#include "ops/ops.h"
#include "parallel/collectives.h"
#include "parallel/partition.h"

namespace proa {
namespace {

Kernel prepare(const CompileOptions& options, const Call& call) {
  const bool is_empty = std::ranges::all_of(
      call.outputs, [](const TensorType& type) { return type.elements() == 0; });
  if (&call.op == &op::reshape || is_empty) return {};
  if (axis_of(call.op, call.attributes) != nullptr) return collective_kernel(*options.device, call);
  std::optional<Kernel> kernel = control_kernel(options, call);
  if (!kernel) kernel = options.device->prepare(call);
  // The host's kernels do not take operands whose storage was narrowed.
  const auto is_narrow = [&](const TensorType& type) { return type.dtype == options.precision; };
  const bool is_narrowed = stores_narrow(options) && (std::ranges::any_of(call.inputs, is_narrow) ||
                                                      std::ranges::any_of(call.outputs, is_narrow));
  if (!kernel && !is_narrowed) kernel = on_host(*options.device, call);
  if (!kernel) {
    throw Error("{}: the device {} has no kernel for {}", call.op.name, options.device->name,
                to_string(call.outputs[0]));
  }
  return std::move(*kernel);
}

std::string label_of(const Call& call) {
  std::string label(call.op.name);
  for (const TensorType& type : call.inputs) label += " " + to_string(type.shape);
  return label + " -> " + to_string(call.outputs[0].shape);
}

double bytes_moved(const Call& call) {
  if (&call.op == &op::gather) return 2.0 * call.outputs[0].bytes();
  if (&call.op == &op::scatter_add) return 3.0 * call.inputs[0].bytes();
  double bytes = 0;
  for (const Types* types : {&call.inputs, &call.outputs}) {
    for (const TensorType& type : *types) bytes += type.bytes();
  }
  return bytes;
}

Program trace_and_compile(const std::function<Updates()>& trace, const CompileOptions& options) {
  const LazyScope lazy;
  return {trace(), options, KnownValues::recompute};
}

}  // namespace

Program::Program(const Updates& updates, const CompileOptions& options, KnownValues known)
    : device_(options.device) {
  const LazyScope lazy;
  Graph graph = lower(partition(updates, known == KnownValues::reuse), options, known);
  optimize(graph, options);
  separate_outputs(graph);

  std::vector<Call> calls;
  std::vector<Kernel> kernels;
  kernels.reserve(graph.code.size());
  for (const Instruction& instruction : graph.code) {
    kernels.push_back(prepare(options, calls.emplace_back(call_of(graph, instruction))));
  }
  const MemoryPlan plan = plan_memory(graph, kernels, options);
  cost_.arena_bytes = plan.arena_bytes;
  cost_.stash_bytes = plan.stash_bytes;

  for (size_t i = 0; i < graph.code.size(); ++i) {
    std::vector<Place> places;
    for (const auto* ids : {&graph.code[i].inputs, &graph.code[i].outputs}) {
      for (const ValueId id : *ids) places.push_back(plan.places[id]);
    }
    if (calls[i].attributes.flag("pauses")) {
      add_launch(calls[i], {sender_of(*device_, calls[i])}, places, 0);
      pause_ = launches_.size();
    }
    if (const Axis* axis = axis_of(calls[i].op, calls[i].attributes)) mesh_ = &axis->mesh;
    add_traffic(cost_.traffic, traffic_of(calls[i]));
    add_launch(calls[i], std::move(kernels[i]), std::move(places), plan.scratch[i]);
  }
  const Attributes none;
  for (const size_t i : plan.late_updates) {
    const Types types{graph.type(graph.targets[i])};
    const Call copy{op::copy, none, types, types};
    add_launch(copy, prepare(options, copy),
               {plan.places[graph.outputs[i]], plan.places[graph.targets[i]]}, 0);
  }
  dump("launches", [&] { return describe_launches(); });
}

void Program::add_launch(const Call& call, Kernel kernel, std::vector<Place> places,
                         int64_t scratch) {
  if (!kernel.run) return;
  const double flops = call.op.flops != nullptr ? call.op.flops(call.inputs, call.attributes) : 0;
  const Rates rates = device_->rates();
  cost_.launches += 1;
  cost_.flops += flops;
  cost_.seconds += flops / rates.flops_per_second + bytes_moved(call) / rates.bytes_per_second +
                   rates.seconds_per_launch;
  addresses_.resize(std::max(addresses_.size(), places.size()));
  launches_.push_back({std::move(kernel.run), std::move(places), call.inputs.size(), scratch, flops,
                       label_of(call)});
}

void Program::run() {
  run(0, launches_.size(), nullptr);
}

void Program::run_to_pause(Workspace& stash) {
  run(0, pause_, &stash);
}

void Program::resume(Workspace& stash) {
  run(pause_, launches_.size(), &stash);
}

void Program::run(size_t begin, size_t end, Workspace* stash) {
  const std::lock_guard lock(device_->arena_mutex);
  std::byte* arena = device_->arena.reserve(cost_.arena_bytes);
  std::byte* stashed = stash != nullptr ? stash->reserve(cost_.stash_bytes) : nullptr;
  launch_all(std::span(launches_).subspan(begin, end - begin), arena, stashed);
}

void Program::launch_all(std::span<const Launch> launches, std::byte* arena, std::byte* stashed) {
  Profile* profile = Profile::current();
  for (const Launch& launch : launches) {
    if (stop_request != nullptr && *stop_request) throw Interrupted();
    for (size_t i = 0; i < launch.places.size(); ++i) {
      const auto& [buffer, offset, is_stashed] = launch.places[i];
      const Access access = i < launch.inputs ? Access::read : Access::write;
      addresses_[i] =
          buffer ? buffer->in(device_->memory, access) : (is_stashed ? stashed : arena) + offset;
    }
    const auto start = profile != nullptr ? Profile::Clock::now() : Profile::Clock::time_point();
    launch.run({addresses_.data(), addresses_.data() + launch.inputs, arena + launch.scratch});
    if (mesh_ != nullptr) mesh_->poll();
    if (profile == nullptr) continue;
    device_->wait();
    profile->record(launch.label, launch.flops, start, Profile::Clock::now());
  }
}

std::string Program::describe_launches() const {
  std::string text = fmt::format("arena of {} bytes\n", cost_.arena_bytes);
  for (const Launch& launch : launches_) {
    text += launch.label + " at";
    for (const Place& place : launch.places) {
      if (&place == &launch.places[launch.inputs]) text += " ->";
      text += place.buffer ? " own" : fmt::format(" {}", place.offset);
    }
    text += '\n';
  }
  return text;
}

Compiled::Compiled(std::function<Updates()> trace, const CompileOptions& options)
    : trace_(std::move(trace)), program_(trace_and_compile(trace_, options)) {
  if (is_eager()) eager_options_ = options;
}

void Compiled::operator()() {
  if (eager_options_) {
    const EvaluationScope scope(*eager_options_);
    assign(trace_());
  } else {
    program_.run();
  }
}

}  // namespace proa
