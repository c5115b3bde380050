#include "engine/device/cpu/onednn.h"

#include <dnnl.h>

#include <array>

#include "core/log.h"
#include "core/shared_library.h"
#include "engine/device/device.h"

namespace proa::onednn {
namespace {

// Version 3 made descriptors opaque, and joined the two steps that describe a primitive.
#if DNNL_VERSION_MAJOR < 3
using Descriptor = const dnnl_memory_desc_t*;
#else
using Descriptor = const_dnnl_memory_desc_t;
#endif

void check(dnnl_status_t status) {
  if (status != dnnl_success)
    throw DeviceError("oneDNN failed with status {}", static_cast<int>(status));
}

struct Api {
  Api() { check(dnnl_engine_create(&engine, dnnl_cpu, 0)); }

  SharedLibrary library{{fmt::format("libdnnl.so.{}", DNNL_VERSION_MAJOR)}};
  dnnl_engine_t engine = nullptr;
  int (*omp_get_max_threads)() = library.find<int (*)()>("omp_get_max_threads");
  void (*omp_set_num_threads)(int) = library.find<void (*)(int)>("omp_set_num_threads");
  PROA_IMPORT(dnnl_engine_create);
  PROA_IMPORT(dnnl_stream_create);
  PROA_IMPORT(dnnl_stream_destroy);
  PROA_IMPORT(dnnl_memory_create);
  PROA_IMPORT(dnnl_memory_destroy);
  PROA_IMPORT(dnnl_memory_desc_get_size);
  PROA_IMPORT(dnnl_primitive_attr_create);
  PROA_IMPORT(dnnl_primitive_attr_destroy);
  PROA_IMPORT(dnnl_primitive_attr_set_scratchpad_mode);
  PROA_IMPORT(dnnl_primitive_attr_set_post_ops);
  PROA_IMPORT(dnnl_post_ops_create);
  PROA_IMPORT(dnnl_post_ops_append_sum);
  PROA_IMPORT(dnnl_post_ops_destroy);
  PROA_IMPORT(dnnl_get_effective_cpu_isa);
  PROA_IMPORT(dnnl_primitive_desc_query_md);
  PROA_IMPORT(dnnl_primitive_desc_destroy);
  PROA_IMPORT(dnnl_primitive_create);
  PROA_IMPORT(dnnl_primitive_execute);
  PROA_IMPORT(dnnl_primitive_destroy);
  PROA_IMPORT(dnnl_reorder_primitive_desc_create);
#if DNNL_VERSION_MAJOR < 3
  PROA_IMPORT(dnnl_memory_desc_init_by_tag);
  PROA_IMPORT(dnnl_primitive_desc_create);
  PROA_IMPORT(dnnl_matmul_desc_init);
  PROA_IMPORT(dnnl_dilated_convolution_forward_desc_init);
  PROA_IMPORT(dnnl_dilated_convolution_backward_data_desc_init);
  PROA_IMPORT(dnnl_dilated_convolution_backward_weights_desc_init);
#else
  PROA_IMPORT(dnnl_memory_desc_create_with_tag);
  PROA_IMPORT(dnnl_memory_desc_destroy);
  PROA_IMPORT(dnnl_matmul_primitive_desc_create);
  PROA_IMPORT(dnnl_convolution_forward_primitive_desc_create);
  PROA_IMPORT(dnnl_convolution_backward_data_primitive_desc_create);
  PROA_IMPORT(dnnl_convolution_backward_weights_primitive_desc_create);
#endif
};

const Api& api() {
  static const Api& loaded = *new Api;  // Never destroyed: programs may outlive statics.
  return loaded;
}

// Owns what create(&handle, arguments...) makes.
template <class T>
std::shared_ptr<T> made(dnnl_status_t (*destroy)(T*), auto create, auto... arguments) {
  T* handle = nullptr;
  check(create(&handle, arguments...));
  return {handle, destroy};
}

// The count belongs to the calling thread, whose other libraries get it back.
class OnThisThread {
 public:
  OnThisThread() { lib_.omp_set_num_threads(1); }
  ~OnThisThread() { lib_.omp_set_num_threads(outer_); }
  OnThisThread(const OnThisThread&) = delete;
  OnThisThread& operator=(const OnThisThread&) = delete;

 private:
  const Api& lib_ = api();
  int outer_ = lib_.omp_get_max_threads();
};

}  // namespace

struct MemoryLayout {
  Descriptor descriptor;
  std::shared_ptr<const void> owner;
};

namespace {

using Description = std::shared_ptr<dnnl_primitive_desc>;

Format tagged(const Shape& shape, dnnl_format_tag_t tag, dnnl_data_type_t type = dnnl_f32) {
  const auto rank = static_cast<int>(shape.size());
#if DNNL_VERSION_MAJOR < 3
  const auto owner = std::make_shared<dnnl_memory_desc_t>();
  check(api().dnnl_memory_desc_init_by_tag(owner.get(), rank, shape.data(), type, tag));
#else
  const auto owner = made(api().dnnl_memory_desc_destroy, api().dnnl_memory_desc_create_with_tag,
                          rank, shape.data(), type, tag);
#endif
  return std::make_shared<MemoryLayout>(MemoryLayout{owner.get(), owner});
}

Format format_in(const Description& description, dnnl_query_t which) {
  return std::make_shared<MemoryLayout>(
      MemoryLayout{api().dnnl_primitive_desc_query_md(description.get(), which, 0), description});
}

// With the library's own scratch memory, a primitive could run only on the thread that made it.
std::shared_ptr<dnnl_primitive_attr> with_callers_scratch() {
  auto settings = made(api().dnnl_primitive_attr_destroy, api().dnnl_primitive_attr_create);
  check(api().dnnl_primitive_attr_set_scratchpad_mode(settings.get(), dnnl_scratchpad_mode_user));
  return settings;
}

Description describe(Result result, const Convolution& problem) {
  const Api& lib = api();
  const auto settings = with_callers_scratch();
  Shape gaps = problem.conv.dilation;
  for (int64_t& gap : gaps) --gap;
  const Descriptor x = problem.x->descriptor;
  const Descriptor weight = problem.weight->descriptor;
  const Descriptor y = problem.y->descriptor;
  const int64_t* stride = problem.conv.stride.data();
  const int64_t* before = problem.conv.padding.data();
  const int64_t* after = problem.end_padding.data();
  constexpr dnnl_alg_kind_t kDirect = dnnl_convolution_direct;
  const Description forward =
      result == Result::output ? nullptr : describe(Result::output, problem);
#if DNNL_VERSION_MAJOR < 3
  dnnl_convolution_desc_t what;
  if (result == Result::output) {
    check(lib.dnnl_dilated_convolution_forward_desc_init(&what, dnnl_forward_inference, kDirect, x,
                                                         weight, nullptr, y, stride, gaps.data(),
                                                         before, after));
  } else if (result == Result::input_grad) {
    check(lib.dnnl_dilated_convolution_backward_data_desc_init(&what, kDirect, x, weight, y, stride,
                                                               gaps.data(), before, after));
  } else {
    check(lib.dnnl_dilated_convolution_backward_weights_desc_init(
        &what, kDirect, x, weight, nullptr, y, stride, gaps.data(), before, after));
  }
  return made(lib.dnnl_primitive_desc_destroy, lib.dnnl_primitive_desc_create, &what,
              settings.get(), lib.engine, forward.get());
#else
  if (result == Result::output) {
    return made(lib.dnnl_primitive_desc_destroy, lib.dnnl_convolution_forward_primitive_desc_create,
                lib.engine, dnnl_forward_training, kDirect, x, weight, nullptr, y, stride,
                gaps.data(), before, after, settings.get());
  }
  if (result == Result::input_grad) {
    return made(lib.dnnl_primitive_desc_destroy,
                lib.dnnl_convolution_backward_data_primitive_desc_create, lib.engine, kDirect, x,
                weight, y, stride, gaps.data(), before, after, forward.get(), settings.get());
  }
  return made(lib.dnnl_primitive_desc_destroy,
              lib.dnnl_convolution_backward_weights_primitive_desc_create, lib.engine, kDirect, x,
              weight, nullptr, y, stride, gaps.data(), before, after, forward.get(),
              settings.get());
#endif
}

}  // namespace

bool is_available() {
  static const bool is_loaded = [] {
    try {
      return api().engine != nullptr;
    } catch (const DeviceError& cause) {
      inform("convolutions run as simpler ops, and products without AMX, which is slower: {}",
             cause.what());
      return false;
    }
  }();
  return is_loaded;
}

bool uses_amx() {
  return is_available() && (api().dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) ==
                               dnnl_cpu_isa_avx512_core_amx;
}

Format row_major(const Shape& shape) {
  constexpr std::array kTags{dnnl_abc, dnnl_abcd, dnnl_abcde, dnnl_abcdef};
  return tagged(shape, kTags.at(shape.size() - 3));
}

Format channels_last(const Shape& shape) {
  constexpr std::array kTags{dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  Shape channels_first = grid_of(shape);
  channels_first.insert(channels_first.begin(), {shape[0], shape.back()});
  return tagged(channels_first, kTags.at(shape.size() - 3));
}

Format any_format(const Shape& shape) {
  return tagged(shape, dnnl_format_tag_any);
}

int64_t bytes_of(const Format& format) {
  return static_cast<int64_t>(api().dnnl_memory_desc_get_size(format->descriptor));
}

struct Primitive::State {
  struct Operand {
    int role;
    Format format;
  };

  Description description;
  std::vector<Operand> operands;
  Format scratch = format_in(description, dnnl_query_scratchpad_md);
  std::shared_ptr<dnnl_primitive> code;
};

Primitive::Primitive(Result result, const Convolution& problem) {
  const OnThisThread alone;
  const Description description = describe(result, problem);
  const bool gives_weight = result == Result::weight_grad;
  const Format weight =
      format_in(description, gives_weight ? dnnl_query_diff_weights_md : dnnl_query_weights_md);
  state_ = std::make_shared<State>(
      State{description,
            {{result == Result::input_grad ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, problem.x},
             {gives_weight ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, weight},
             {result == Result::output ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, problem.y}}});
}

Primitive::Primitive(const Matmul& problem) {
  const OnThisThread alone;
  const Api& lib = api();
  const dnnl_data_type_t type = problem.operands == DType::bf16 ? dnnl_bf16 : dnnl_f32;
  const Format a =
      tagged({problem.rows, problem.depth}, problem.a_transposed ? dnnl_ba : dnnl_ab, type);
  const Format b =
      tagged({problem.depth, problem.columns}, problem.b_transposed ? dnnl_ba : dnnl_ab, type);
  const Format sum = tagged({problem.rows, problem.columns}, dnnl_ab);
  const auto settings = with_callers_scratch();
  const auto epilogue = made(lib.dnnl_post_ops_destroy, lib.dnnl_post_ops_create);
#if DNNL_VERSION_MAJOR < 3
  check(lib.dnnl_post_ops_append_sum(epilogue.get(), 1));
  check(lib.dnnl_primitive_attr_set_post_ops(settings.get(), epilogue.get()));
  dnnl_matmul_desc_t what;
  check(lib.dnnl_matmul_desc_init(&what, a->descriptor, b->descriptor, nullptr, sum->descriptor));
  const Description description =
      made(lib.dnnl_primitive_desc_destroy, lib.dnnl_primitive_desc_create, &what, settings.get(),
           lib.engine, nullptr);
#else
  check(lib.dnnl_post_ops_append_sum(epilogue.get(), 1, 0, dnnl_data_type_undef));
  check(lib.dnnl_primitive_attr_set_post_ops(settings.get(), epilogue.get()));
  const Description description =
      made(lib.dnnl_primitive_desc_destroy, lib.dnnl_matmul_primitive_desc_create, lib.engine,
           a->descriptor, b->descriptor, nullptr, sum->descriptor, settings.get());
#endif
  state_ = std::make_shared<State>(
      State{description, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, sum}}});
}

Primitive::Primitive(const Format& from, const Format& to) {
  const OnThisThread alone;
  const Api& lib = api();
  const auto settings = with_callers_scratch();
  state_ = std::make_shared<State>(
      State{made(lib.dnnl_primitive_desc_destroy, lib.dnnl_reorder_primitive_desc_create,
                 from->descriptor, lib.engine, to->descriptor, lib.engine, settings.get()),
            {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}});
}

Format Primitive::weight_format() const {
  return state_->operands[1].format;
}

int64_t Primitive::scratch_bytes() const {
  return bytes_of(state_->scratch);
}

void Primitive::run(std::initializer_list<const std::byte*> operands, std::byte* scratch) const {
  const OnThisThread alone;
  const Api& lib = api();
  State& state = *state_;
  if (!state.code)
    state.code =
        made(lib.dnnl_primitive_destroy, lib.dnnl_primitive_create, state.description.get());
  std::array<std::shared_ptr<dnnl_memory>, 4> memories;
  std::array<dnnl_exec_arg_t, 4> arguments{};
  int count = 0;
  const auto bind = [&](int role, const Format& format, const std::byte* address) {
    memories[count] = made(lib.dnnl_memory_destroy, lib.dnnl_memory_create, format->descriptor,
                           lib.engine, const_cast<std::byte*>(address));
    arguments[count] = {role, memories[count].get()};
    ++count;
  };
  for (const std::byte* address : operands)
    bind(state.operands[count].role, state.operands[count].format, address);
  if (scratch_bytes() > 0) bind(DNNL_ARG_SCRATCHPAD, state.scratch, scratch);
  const auto stream =
      made(lib.dnnl_stream_destroy, lib.dnnl_stream_create, lib.engine, dnnl_stream_default_flags);
  check(lib.dnnl_primitive_execute(state.code.get(), stream.get(), count, arguments.data()));
}

}  // namespace proa::onednn
