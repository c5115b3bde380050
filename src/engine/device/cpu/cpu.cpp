#include "engine/device/cpu/cpu.h"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "core/host.h"
#include "core/strings.h"
#include "core/threads.h"
#include "engine/device/cpu/int8_gemm.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/grouped.h"

namespace proa {
namespace {

// These save launches and trips to memory that cost a CPU little.
constexpr std::array<std::string_view, 5> kPassesForGpus{
    "fold_scales", "join_low_rank", "join_rotations", "join_casts", "fuse_horizontally"};

struct RegisteredKernel {
  cpu_kernels::Prepare prepare;
  Convertible convertible;
};

// The table is made on first use, because the kernels' files may be initialized before this one.
std::unordered_map<const Op*, RegisteredKernel>& registered_kernels() {
  static std::unordered_map<const Op*, RegisteredKernel> table;
  return table;
}

const std::vector<int64_t>& host_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

std::string instruction_set_in_use() {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  return lower_case(hwy::TargetName(targets & -targets));  // The lowest bit is the best.
}

bool is_faster_in_bf16() {
  const std::optional<std::string> said = environment("PROA_CPU_BF16");
  if (said && said != "0" && said != "1")
    throw InputError("PROA_CPU_BF16 is \"{}\"; expected 0 or 1", *said);
  return said ? said == "1" : cpu_kernels::is_faster_in_bf16();
}

class Cpu final : public Device {
 public:
  Cpu() : Device("cpu", nullptr) {
    if (const auto wanted = environment("PROA_ISA")) use_instruction_set(*wanted);
  }

  std::string description() const override {
    return fmt::format("{} threads, {}", thread_count(), instruction_set_in_use());
  }

  int64_t available_memory() override { return proa::available_memory(); }

  bool takes_pass(std::string_view pass) const override {
    return std::ranges::count(kPassesForGpus, pass) == 0;
  }

  // Arithmetic and bandwidth grow with the cores, but each thread needs rows of its own to fill.
  Rates rates() const override {
    const double threads = thread_count();
    return {150e9 * threads, 25e9 * std::min(threads, 4 + threads / 8), 2e-6,
            is_faster_in_bf16() ? 300e9 * threads : 0};
  }

  Convertible convertible(const Call& call) const override {
    const auto kernel = registered_kernels().find(&call.op);
    // An exact product, and one that rounds its input to integers, must see every bit.
    const bool is_exact = call.attributes[attr::exact] || call.attributes[attr::allow_int8];
    return kernel == registered_kernels().end() || is_exact ? Convertible()
                                                            : kernel->second.convertible;
  }

  std::optional<Int8Form> int8_form(const TensorType& weights, bool transposed) const override {
    const int64_t stride = weights.shape.back();
    const int64_t size = weights.shape.end()[-2] * stride;
    const int64_t depth = transposed ? stride : size / stride;
    const int64_t count = weights.elements() / size;
    const int64_t bytes = cpu_kernels::int8_bytes(depth, size / depth);
    const auto convert = [=, dtype = weights.dtype](const std::byte* from, std::byte* to) {
      for (int64_t i = 0; i < count; ++i) {
        cpu_kernels::pack_int8({from + i * size * size_of(dtype), dtype, stride, transposed}, depth,
                               size / depth, to + i * bytes);
      }
    };
    return Int8Form{count * bytes, convert};
  }

  std::optional<Kernel> prepare(const Call& call) override {
    // Kernels may divide by their results' extents.
    if (std::ranges::all_of(call.outputs,
                            [](const TensorType& type) { return type.elements() == 0; }))
      return Kernel{[](const Arguments& /*arguments*/) {}};
    if (call.op.elementwise || call.op.layout != nullptr)
      return cpu_kernels::prepare_single_step(call);
    const auto kernel = registered_kernels().find(&call.op);
    return kernel == registered_kernels().end() ? std::nullopt : kernel->second.prepare(call);
  }
};

}  // namespace

cpu_kernels::Registration::Registration(const Op& op, Prepare prepare, Convertible convertible) {
  registered_kernels().emplace(&op, RegisteredKernel{prepare, convertible});
}

Device& cpu() {
  static Cpu device;
  return device;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : host_targets()) names.push_back(lower_case(hwy::TargetName(target)));
  return names;
}

void use_instruction_set(const std::string& name) {
  const std::vector<std::string> names = instruction_sets();
  const auto found = std::ranges::find(names, lower_case(name));
  if (found == names.end()) {
    const std::vector<std::string_view> choices(names.begin(), names.end());
    throw InputError("the instruction set \"{}\" is not available here; expected {}", name,
                     list_choices(choices));
  }
  hwy::SetSupportedTargetsForTest(host_targets()[found - names.begin()]);
}

}  // namespace proa
