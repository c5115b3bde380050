// Every portable kernel, written or generated, through the real NVRTC.
#include <nvrtc.h>

#include <cstring>
#include <future>
#include <set>

#include "core/cache.h"
#include "core/host.h"
#include "engine/compiler/evaluate.h"
#include "engine/device/gpu/cuda/api.h"
#include "engine/device/gpu/cuda/compiler.h"
#include "engine/device/gpu/cuda/prelude.h"
#include "engine/device/gpu/dialect.h"
#include "engine/device/gpu/gpu.h"
#include "engine/ops/creation.h"
#include "generate/runner.h"
#include "models/model.h"
#include "support/steps.h"
#include "train/device_check.h"

namespace proa {
namespace {

using gpu::Address;
using Sources = std::set<std::string>;
using testing::ContainsRegex;
using testing::Not;

// Runs nothing. Its memory is the host's, since grouped products read their offsets back.
class Collector final : public gpu::Driver {
 public:
  explicit Collector(Sources& sources) : sources_(sources) {}

  const gpu::Hardware& hardware() const override { return hardware_; }
  int64_t free_memory() override { return int64_t{1} << 32; }
  std::string_view prelude() const override { return cuda::prelude(); }

  Address allocate(int64_t size) override {
    return reinterpret_cast<Address>(std::memset(std::aligned_alloc(kCacheLine, size), 0, size));
  }
  void release(Address address) noexcept override { std::free(std::bit_cast<void*>(address)); }
  std::byte* allocate_pinned(int64_t size) override { return pinned_.emplace_back(size).data(); }
  void queue_upload(Address to, const std::byte* pinned, int64_t size) override {
    std::memcpy(std::bit_cast<void*>(to), pinned, size);
  }
  void queue_download(std::byte* to, Address from, int64_t size) override {
    std::memcpy(to, std::bit_cast<void*>(from), size);
  }
  void wait() override {}

  std::string compile(const std::string& source) override { return source; }
  void* load(const std::string& binary, int64_t /*shared_bytes*/) override {
    sources_.insert(binary);
    return this;
  }
  void queue_launch(void* /*kernel*/, const gpu::Geometry& /*geometry*/,
                    std::span<const gpu::Parameter> /*parameters*/,
                    int64_t /*moved_bytes*/) override {}
  void queue_gemm(const gpu::Gemm& /*gemm*/) override {}

 private:
  gpu::Hardware hardware_{.description = "a collector",
                          .rates = {200e12, 1500e9, 5e-6},
                          .has_float64 = true,
                          .narrow_operands = {DType::f16, DType::bf16},
                          .has_int8 = true,
                          .parameter_bytes = 4096};
  Sources& sources_;
  std::vector<std::vector<std::byte>> pinned_;
};

// Group sizes that no kernel has computed are refused, which ends only that launch.
class Lenient final : public Device {
 public:
  explicit Lenient(Device& inner) : Device(inner.name, inner.memory), inner_(inner) {}

  std::string description() const override { return inner_.description(); }
  Rates rates() const override { return inner_.rates(); }
  int64_t available_memory() override { return inner_.available_memory(); }
  bool takes_pass(std::string_view pass) const override { return inner_.takes_pass(pass); }

  std::optional<Kernel> prepare(const Call& call) override {
    std::optional<Kernel> kernel = inner_.prepare(call);
    if (!kernel || !call.op.name.starts_with("grouped")) return kernel;
    kernel->run = [run = kernel->run](const Arguments& arguments) {
      try {
        run(arguments);
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
      }
    };
    return kernel;
  }

 private:
  Device& inner_;
};

void generate_on(Device& device, const std::string& family) {
  const Model model({.folder = fixture("models") / family}, Weights::stored);
  Runner runner({.variants = {&model.network}, .device = &device, .cache_tokens = 128});
  runner.run({{{{1, 2, 3}, {1}, 0, 1, 1}}});
  runner.run({{{{4}, {1}, 3, 1, 1}}});
}

Sources collect() {
  const TempDir cache;
  const std::string usual_cache = environment("XDG_CACHE_HOME").value_or("");
  setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  Sources sources;
  const auto device = gpu::make_device("collector", std::make_unique<Collector>(sources));
  for (const DType precision : {DType::f32, DType::bf16, DType::f16}) {
    for (const auto cases : {op_table, aligned_cases}) {
      for (const OpCase& op_case : cases()) check_op(*device, op_case, precision);
    }
    check_int8(*device, precision);
    check_training(*device, precision);
  }
  Lenient lenient(*device);
  for (const fs::directory_entry& entry : fs::directory_iterator(fixture("models"))) {
    if (!entry.is_directory()) continue;
    const std::string family = entry.path().filename();
    Steps(family, false, {.device = &lenient, .precision = DType::bf16}).take();
    Steps(family, true, {.device = &lenient}).take();
    generate_on(lenient, family);
  }
  const LazyScope lazy;
  const Tensor ramp = iota(5);  // The op table's is folded into a constant.
  Program({{Variable(ramp.type()), ramp}},
          {.device = device.get(), .disabled_passes = {"fold_constants"}}, KnownValues::recompute)
      .run();
  setenv("XDG_CACHE_HOME", usual_cache.c_str(), 1);
  return sources;
}

const Sources& sources() {
  static const Sources collected = collect();
  return collected;
}

// The first raw string after each "Shader k" in the portable files. The emulator's tests compile
// CUDA's own.
std::vector<std::string> written_kernels() {
  std::vector<std::string> bodies;
  for (const fs::path& file : fs::recursive_directory_iterator(PROA_GPU_SOURCES)) {
    if (file.extension() != ".cpp" || file.string().find("gpu/cuda/") != std::string::npos)
      continue;
    const std::string text = read_file(file);
    for (size_t at = 0; (at = text.find("Shader k", at)) != std::string::npos;) {
      const size_t begin = text.find("R\"(", at) + 3;
      at = text.find(")\"", begin);
      bodies.push_back(text.substr(begin, at - begin));
    }
  }
  return bodies;
}

TEST(CudaKernels, AreAllReachedByTheChecks) {
  const std::vector<std::string> bodies = written_kernels();
  ASSERT_FALSE(bodies.empty());
  for (const std::string& body : bodies) {
    EXPECT_TRUE(std::ranges::any_of(
        sources(),
        [&](const std::string& source) { return source.find(body) != std::string::npos; }))
        << "no case of the op table launches" << body;
  }
}

// A source that has compiled is remembered by its content.
void compile_all(const Sources& all, std::string_view architecture) {
  for (const std::string& source : all) {
    const std::string key = fmt::format("{} {} {}", cuda::compiler_version(), architecture, source);
    if (read_cached("nvrtc-test", key)) continue;
    try {
      ASSERT_TRUE(cuda::compile(source, architecture).starts_with("\177ELF"));
      write_cached("nvrtc-test", key, "");
    } catch (const DeviceError& error) {
      ADD_FAILURE() << error.what() << source.substr(source.find("#define GROUP_SIZE"));
    }
  }
}

TEST(CudaKernels, CompileForAmpereAndHopper) {
  const Sources& all = sources();
  RecordProperty("kernels", static_cast<int>(all.size()));
  auto ampere = std::async(std::launch::async, [&] { compile_all(all, "sm_80"); });
  compile_all(all, "sm_90a");
  ampere.get();
}

std::string ptx_of(const std::string& source) {
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), nullptr, 0, nullptr, nullptr);
  const char* option = "--gpu-architecture=compute_80";
  EXPECT_EQ(nvrtcCompileProgram(program, 1, &option), NVRTC_SUCCESS);
  size_t size = 0;
  nvrtcGetPTXSize(program, &size);
  std::string ptx(size, '\0');
  nvrtcGetPTX(program, ptx.data());
  nvrtcDestroyProgram(&program);
  return ptx;
}

TEST(CudaKernels, MoveARunInOneAccess) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    const std::vector<gpu::Binding> bindings{{"to", gpu::View{dtype}},
                                             {"from", gpu::View{dtype}},
                                             {"count", int64_t{0}},
                                             {"RUN", gpu::Fixed{4}}};
    const gpu::Shader twice{"TAKE_RUN(at); LOAD(x, from, at); STORE(to, at, 2 * x[k]);"};
    const std::string ptx = ptx_of(std::string(cuda::prelude()) + source_of(twice, {1}, bindings));
    const std::string whole = dtype == DType::f32 ? "v4\\..32" : "(v4\\..16|v2\\..32|.64)";
    EXPECT_THAT(ptx, ContainsRegex("ld\\.global\\." + whole));
    EXPECT_THAT(ptx, ContainsRegex("st\\.global\\." + whole));
    EXPECT_THAT(ptx, Not(ContainsRegex("(ld|st)\\.(local|global\\..(8|16|32))")));
  }
}

}  // namespace
}  // namespace proa
