// cuDNN's attention, for Hopper, if PROA_CUDNN=1 asks for it. It takes only plainly causal rows,
// and only so many. So a kernel finds those at the start of the mask, and flash attention does the
// rest.
#include <algorithm>
#include <bit>

#include "core/host.h"
#include "core/log.h"
#include "engine/device/gpu/cuda/cudnn_module/module.h"
#include "engine/device/gpu/cuda/driver.h"
#include "engine/device/gpu/cuda/kernels/attention.h"
#include "engine/device/gpu/cuda/kernels/attention_mask.h"
#include "engine/device/gpu/cuda/kernels/attention_trial.h"
#include "engine/device/gpu/cuda/kernels/offers.h"
#include "engine/device/gpu/cuda/kernels/tiles.h"
#include "engine/device/gpu/cuda/libraries.h"
#include "engine/ops/attention.h"
#include "engine/ops/soft_cap.h"

namespace proa::cuda {
namespace {

using gpu::Fixed;
using gpu::Launcher;
using gpu::View;

constexpr int kHopper = 90;
constexpr int64_t kOldestVersion = 90600;  // It brought packed log-sum-exps and grouped heads.
constexpr int64_t kPackItems = 1024;
constexpr int64_t kMostRows = 1023;
constexpr int64_t kSpareRows = 4;
constexpr int64_t kRounding = 128;  // Of the bounds on lengths, to cuDNN's tiles.
constexpr int64_t kStartLists = cudnn::kOperandCount - cudnn::kQStarts;

// One group. The reach promises that no later key is seen from the rows that it finds. `rest` is
// the mask without their keys, and `taken` counts them.
constexpr gpu::Shader kFindRows{R"(
  LOCAL i32 row_starts[GROUP_SIZE], rows_ended[32], has_stopped[32];
  int found = 0;
  bool is_done = false;
  if (ITEM == 0) row_starts[0] = 0;
  for (int key = ITEM; !is_done; key += GROUP_SIZE) {
    const auto [own] = visibility_of(mask, key, tokens);
    const int end = min(own[0][1], (int)tokens);
    const int next_end = min(visibility_of(mask, key + 1, tokens).runs[0][1], (int)tokens);
    const u32 odd = ballot(own[0][0] != key || end <= key || end - key > reach ||
                           own[1][0] < own[1][1] || (end > key + 1 && next_end != end));
    const u32 ends = ballot(end == key + 1) & ~odd & (odd - 1);
    if (WARP_LANE == 0) {
      rows_ended[WARP] = count_bits(ends);
      has_stopped[WARP] = odd != 0;
    }
    BARRIER();
    for (int warp = 0; warp < GROUP_SIZE / 32 && !is_done; ++warp) {
      const int row = found + count_bits(ends << (31 - WARP_LANE));
      if (warp == WARP && ends >> WARP_LANE & 1 && row <= rows) row_starts[row] = end;
      found = min(found + rows_ended[warp], (int)rows);
      is_done = has_stopped[warp];
    }
    BARRIER();
  }
  const int start = row_starts[min(ITEM, found)], total = row_starts[found];
  if (ITEM < rows) lengths[ITEM] = row_starts[min(ITEM + 1, found)] - start;
  const i64 widths[] = {heads * size, groups * size, groups * value_size, heads * value_size, heads};
  UNROLLED(list, 5) if (ITEM <= rows) starts[list * pitch + ITEM] = start * widths[list];
  if (ITEM == 0) taken[0] = total;
  for (int key = ITEM; key < tokens; key += GROUP_SIZE) {
    store_words((Words*)rest + key, key < total ? Words{} : ((const Words*)mask)[key]);
  }
)",
                                {kTiles, kAttentionMask}};

// Proa's log-sum-exps are [heads, tokens], and cuDNN's are [tokens, heads].
constexpr gpu::Shader kTransposeLogSums{R"(
  TAKE_RUN(at);
  const i64 head = QUOTIENT(at, tokens), token = at - head * tokens;
  if (TO_CUDNN) theirs[token * heads + head] = ours[at];
  else if (token < taken[0]) ours[at] = theirs[token * heads + head];
)"};

struct Module {
  SharedLibrary library;
  PROA_IMPORT(proa_cudnn_version);
  PROA_IMPORT(proa_cudnn_attend);
};

Module load_module() {
  find_library({"libcudnn.so.9"});  // The module then finds it, wherever it lies.
  const fs::path own = fs::read_symlink("/proc/self/exe").parent_path();
  std::vector<std::string> names;
  for (const auto& folders : {library_folders(), {own, own / "../lib/proa"}}) {
    for (const fs::path& folder : folders) names.push_back(folder / "libproa_cudnn.so");
  }
  Module module{SharedLibrary(names)};
  if (module.proa_cudnn_version() < kOldestVersion) throw DeviceError("cuDNN is older than 9.6");
  return module;
}

// Null, after one warning, if it cannot be used.
const Module* module() {
  static const std::optional<Module> loaded = []() -> std::optional<Module> {
    try {
      return load_module();
    } catch (const DeviceError& error) {
      warn("PROA_CUDNN is ignored: {}; it needs cuDNN 9 and `make cudnn`", error.what());
      return std::nullopt;
    }
  }();
  return loaded ? &*loaded : nullptr;
}

cudnn::Problem problem_of(const Call& call) {
  const Shape& q = call.inputs[0].shape;
  const Shape& v = call.inputs[2].shape;
  const int64_t longest = std::min(call.attributes[attr::reach], q[0]);
  const int64_t usual = call.attributes[attr::typical_row];
  cudnn::Problem problem{
      .rows = std::min(2 * ceil_div(q[0], usual > 0 ? usual : longest) + kSpareRows, kMostRows),
      .longest = round_up(longest, kRounding),
      .tokens = round_up(q[0], kRounding),
      .heads = q[1],
      .groups = v[1],
      .size = q[2],
      .value_size = v[2],
      .scale = static_cast<float>(call.attributes[attr::scale]),
      .is_bf16 = call.inputs[0].dtype == DType::bf16,
      .is_backward = &call.op == &op::attention_grad};
  problem.workspace_bytes = cudnn::workspace_bytes_for(problem);
  return problem;
}

class CudnnAttention {
 public:
  CudnnAttention(const Call& call, MaskedAttention flash, int64_t version)
      : p_(problem_of(call)),
        tokens_(call.inputs[0].shape[0]),
        reach_(call.attributes[attr::reach]),
        version_(version),
        flash_(std::move(flash)) {}

  void operator()(Launcher& gpu) const {
    const int64_t pitch = round_up(p_.rows + 1, 2);  // cuDNN wants each list on 16 bytes.
    const View starts = gpu.scratch(DType::i64, kStartLists * pitch);
    const View lengths = gpu.scratch(DType::i32, p_.rows);
    const View taken = gpu.scratch(DType::i32, 1);
    const View rest = gpu.scratch(DType::i32, gpu.in(3).count);
    const View log_sums = gpu.scratch(DType::f32, p_.tokens * p_.heads);
    gpu.launch(kFindRows, gpu::Geometry{1, kPackItems},
               {{"mask", gpu.in(3)},
                {"rest", rest},
                {"taken", taken},
                {"lengths", lengths},
                {"starts", starts},
                {"pitch", pitch},
                {"rows", p_.rows},
                {"tokens", tokens_},
                {"reach", reach_},
                {"heads", p_.heads},
                {"groups", p_.groups},
                {"size", p_.size},
                {"value_size", p_.value_size},
                {"CUDNN_VERSION", Fixed{version_}}});  // Another version gets its own trial.
    Launcher for_flash = gpu;
    flash_(for_flash, rest);  // It writes zeros where cuDNN then writes.

    std::array<View, cudnn::kOperandCount> views{};
    views[cudnn::kWorkspace] = gpu.scratch(DType::u8, p_.workspace_bytes);
    views[cudnn::kLogSums] = log_sums;
    views[cudnn::kLengths] = lengths;
    for (int i = 0; i < kStartLists; ++i)
      views.at(cudnn::kQStarts + i) = (starts + i * pitch).moving(p_.rows + 1);
    for (int i = 0; i < 3; ++i) {
      views.at(cudnn::kQ + i) = gpu.in(i);
      if (p_.is_backward) views.at(cudnn::kDq + i) = gpu.out(i);
    }
    views[cudnn::kY] = p_.is_backward ? gpu.in(4) : gpu.out(0);
    if (p_.is_backward) views[cudnn::kDy] = gpu.in(6);

    if (!p_.is_backward) gpu.launch(call_on(views));
    gpu.launch(kTransposeLogSums, gpu::flat(tokens_ * p_.heads),
               {{"ours", p_.is_backward ? gpu.in(5) : gpu.out(1)},
                {"theirs", log_sums},
                {"taken", taken},
                {"tokens", tokens_},
                {"heads", p_.heads},
                {"TO_CUDNN", Fixed{p_.is_backward}}});
    if (p_.is_backward) gpu.launch(call_on(views));
  }

 private:
  gpu::LibraryCall call_on(const std::array<View, cudnn::kOperandCount>& views) const {
    cudnn::Addresses addresses{};
    int64_t moved_bytes = 0;
    for (size_t i = 0; i < views.size(); ++i) {
      addresses.at(i) = std::bit_cast<void*>(views.at(i).address);
      moved_bytes += views.at(i).count * size_of(views.at(i).dtype);
    }
    const auto call = [problem = p_, addresses](gpu::Driver& driver) {
      Handle stream = dynamic_cast<Streams&>(driver).main();
      if (const char* failure = module()->proa_cudnn_attend(problem, addresses, stream))
        throw DeviceError("cannot attend through cuDNN: {}", failure);
    };
    return {call, moved_bytes};
  }

  cudnn::Problem p_;
  int64_t tokens_, reach_, version_;
  MaskedAttention flash_;
};

// cuDNN writes only 16-bit results, and takes no cotangent of the log-sum-exp.
gpu::Prepared prepare_cudnn(const Call& call, const gpu::Hardware& hardware) {
  const auto results = std::span(call.outputs).first(&call.op == &op::attention ? 1 : 3);
  const auto is_narrow = [&](const TensorType& type) { return type.dtype == call.inputs[0].dtype; };
  if (hardware.capability != kHopper || environment("PROA_CUDNN") != "1" ||
      call.attributes[attr::reach] <= 0 || call.inputs.size() > 7 ||
      soft_cap_of(call.attributes) != 0 || !std::ranges::all_of(results, is_narrow)) {
    return std::nullopt;
  }
  MaskedAttention flash = flash_attention_for(call, hardware);
  if (!flash || (hardware.runs_kernels && module() == nullptr)) return std::nullopt;
  const int64_t version = hardware.runs_kernels ? module()->proa_cudnn_version() : 0;
  return gpu::Routine{CudnnAttention(call, std::move(flash), version)};
}

}  // namespace

// cuDNN plans for each shape by itself, so these are tried at their full size.
const gpu::Offer offer::cudnn_attention{"cuDNN attention", &op::attention, prepare_cudnn, nullptr,
                                        attention_operands_with_plain_rows};
const gpu::Offer offer::cudnn_attention_grad{"cuDNN attention's gradient", &op::attention_grad,
                                             prepare_cudnn, nullptr,
                                             attention_operands_with_plain_rows};

}  // namespace proa::cuda
