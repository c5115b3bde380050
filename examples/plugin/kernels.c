/* A few float32 kernels. Proa builds norms, rotations and AdamW from them, and runs the rest on the
 * host. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "toy.h"

enum { kMostAxes = 8 };

typedef ProaStatus Run(const ProaKernel* kernel, const ProaPlace* inputs, float* out);

/* All that a launch needs from its call. */
struct ProaKernel {
  Run* run;
  int64_t count; /* The elements of the result. */
  union {
    float value;
    float (*unary)(float);
    float (*binary)(float, float);
    struct {
      int64_t rank, offset, shape[kMostAxes], strides[kMostAxes];
    } view;
    struct {
      int64_t length, inner;
    } sum;
    struct {
      int64_t rows, width;
    } table;
    struct {
      int64_t first, second;
    } widths;
    struct {
      int64_t rows, columns, depth, a_transposed, b_transposed;
    } product;
  };
};

static const ProaAttribute* attribute(const ProaCall* call, const char* name) {
  for (int32_t i = 0; i < call->attribute_count; ++i) {
    if (strcmp(call->attributes[i].name, name) == 0) return &call->attributes[i];
  }
  return NULL;
}

static int64_t elements_from(ProaType type, int64_t axis) {
  int64_t count = 1;
  for (; axis < type.rank; ++axis) count *= type.shape[axis];
  return count;
}

static ProaStatus run_full(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  (void)inputs;
  for (int64_t i = 0; i < k->count; ++i) out[i] = k->value;
  return PROA_OK;
}

static ProaStatus run_unary(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  const float* x = toy_address(inputs[0]);
  for (int64_t i = 0; i < k->count; ++i) out[i] = k->unary(x[i]);
  return PROA_OK;
}

static ProaStatus run_binary(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  const float* a = toy_address(inputs[0]);
  const float* b = toy_address(inputs[1]);
  for (int64_t i = 0; i < k->count; ++i) out[i] = k->binary(a[i], b[i]);
  return PROA_OK;
}

static ProaStatus run_view(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  const float* x = toy_address(inputs[0]);
  for (int64_t i = 0; i < k->count; ++i) {
    int64_t from = k->view.offset;
    for (int64_t axis = k->view.rank - 1, rest = i; axis >= 0; rest /= k->view.shape[axis--]) {
      from += rest % k->view.shape[axis] * k->view.strides[axis];
    }
    out[i] = x[from];
  }
  return PROA_OK;
}

static ProaStatus run_concat(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  const float* a = toy_address(inputs[0]);
  const float* b = toy_address(inputs[1]);
  const int64_t width = k->widths.first + k->widths.second;
  for (int64_t i = 0; i < k->count; ++i) out[i] = i % width < k->widths.first ? *a++ : *b++;
  return PROA_OK;
}

static ProaStatus run_sum(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  const float* x = toy_address(inputs[0]);
  const int64_t length = k->sum.length, inner = k->sum.inner;
  for (int64_t i = 0; i < k->count; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < length; ++j) sum += x[(i / inner * length + j) * inner + i % inner];
    out[i] = (float)sum;
  }
  return PROA_OK;
}

static ProaStatus run_gather(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  const float* table = toy_address(inputs[0]);
  const int32_t* indices = toy_address(inputs[1]);
  const int64_t width = k->table.width;
  for (int64_t i = 0; i < k->count; ++i) {
    const int64_t row = indices[i / width];
    if (row < 0 || row >= k->table.rows) return toy_fail(PROA_BAD_DATA, "an index names no row");
    out[i] = table[row * width + i % width];
  }
  return PROA_OK;
}

static ProaStatus run_matmul(const ProaKernel* k, const ProaPlace* inputs, float* out) {
  const float* a = toy_address(inputs[0]);
  const float* b = toy_address(inputs[1]);
  const int64_t rows = k->product.rows, columns = k->product.columns, depth = k->product.depth;
  for (int64_t i = 0; i < k->count; ++i) {
    const int64_t matrix = i / (rows * columns), row = i / columns % rows, column = i % columns;
    double sum = 0;
    for (int64_t d = 0; d < depth; ++d) {
      const int64_t left = k->product.a_transposed ? d * rows + row : row * depth + d;
      const int64_t right = k->product.b_transposed ? column * depth + d : d * columns + column;
      sum += a[matrix * rows * depth + left] * b[matrix * depth * columns + right];
    }
    out[i] = (float)sum;
  }
  return PROA_OK;
}

/* clang-format off */
static float negative(float x) { return -x; }
static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
static float add(float a, float b) { return a + b; }
static float subtract(float a, float b) { return a - b; }
static float multiply(float a, float b) { return a * b; }
static float divide(float a, float b) { return a / b; }
/* clang-format on */

static const struct {
  const char* op;
  ProaKernel kernel;
} kElementwise[] = {
    {"negative", {run_unary, .unary = negative}},
    {"sigmoid", {run_unary, .unary = sigmoid}},
    {"exp", {run_unary, .unary = expf}},
    {"log", {run_unary, .unary = logf}},
    {"sqrt", {run_unary, .unary = sqrtf}},
    {"tanh", {run_unary, .unary = tanhf}},
    {"add", {run_binary, .binary = add}},
    {"subtract", {run_binary, .binary = subtract}},
    {"multiply", {run_binary, .binary = multiply}},
    {"divide", {run_binary, .binary = divide}},
};

static int is(const ProaCall* call, const char* op) {
  return strcmp(call->op, op) == 0;
}

static int is_all_float32(const ProaCall* call) {
  const int32_t reals = is(call, "gather") ? 1 : call->input_count;
  for (int32_t i = 0; i < reals; ++i) {
    if (call->inputs[i].dtype != PROA_FLOAT32) return 0;
  }
  return call->outputs[0].dtype == PROA_FLOAT32;
}

static ProaKernel view_kernel(const ProaCall* call) {
  const ProaType out = call->outputs[0];
  ProaKernel kernel = {run_view,
                       .view = {out.rank, attribute(call, "offset")->integers[0], {0}, {0}}};
  for (int32_t axis = 0; axis < out.rank; ++axis) {
    kernel.view.shape[axis] = out.shape[axis];
    kernel.view.strides[axis] = attribute(call, "strides")->integers[axis];
  }
  return kernel;
}

/* Its `run` is NULL if there is none. */
static ProaKernel kernel_for(const ProaCall* call) {
  const ProaType* in = call->inputs;
  const ProaType out = call->outputs[0];
  for (size_t i = 0; i < sizeof kElementwise / sizeof *kElementwise; ++i) {
    if (is(call, kElementwise[i].op)) return kElementwise[i].kernel;
  }
  if (is(call, "full"))
    return (ProaKernel){run_full, .value = (float)attribute(call, "value")->real};
  if ((is(call, "broadcast") || is(call, "permute") || is(call, "slice")) &&
      out.rank <= kMostAxes) {
    return view_kernel(call);
  }
  if (is(call, "concat") && call->input_count == 2) {
    const int64_t axis = attribute(call, "axis")->integers[0];
    return (ProaKernel){run_concat,
                        .widths = {elements_from(in[0], axis), elements_from(in[1], axis)}};
  }
  if (is(call, "sum")) {
    const int64_t axis = attribute(call, "axis")->integers[0];
    return (ProaKernel){run_sum, .sum = {in[0].shape[axis], elements_from(in[0], axis + 1)}};
  }
  if (is(call, "gather")) {
    return (ProaKernel){run_gather, .table = {in[0].shape[0], elements_from(in[0], 1)}};
  }
  if (is(call, "matmul")) {
    const int64_t* transposed = attribute(call, "transposed")->integers;
    const int64_t* matrix = out.shape + out.rank - 2;
    const int64_t depth = in[0].shape[out.rank - 1 - transposed[0]];
    return (ProaKernel){run_matmul,
                        .product = {matrix[0], matrix[1], depth, transposed[0], transposed[1]}};
  }
  return (ProaKernel){0};
}

ProaStatus toy_prepare(ProaDevice* device, const ProaCall* call, ProaPrepared* prepared) {
  static const ProaInPlace kOverEither[] = {{.input = 0, .output = 0}, {.input = 1, .output = 0}};
  (void)device;
  if (!is_all_float32(call)) return PROA_NO_KERNEL;
  ProaKernel kernel = kernel_for(call);
  if (kernel.run == NULL) return PROA_NO_KERNEL;
  kernel.count = elements_from(call->outputs[0], 0);

  prepared->kernel = malloc(sizeof kernel);
  if (prepared->kernel == NULL) return toy_fail(PROA_FAILED, "the host is out of memory");
  *prepared->kernel = kernel;
  if (kernel.run == run_unary || kernel.run == run_binary) {
    prepared->in_place = kOverEither;
    prepared->in_place_count = call->input_count;
  }
  return PROA_OK;
}

void toy_discard(ProaDevice* device, ProaKernel* kernel) {
  (void)device;
  free(kernel);
}

ProaStatus toy_launch(ProaDevice* device, ProaKernel* kernel, const ProaPlace* inputs,
                      const ProaPlace* outputs, ProaPlace scratch) {
  (void)device, (void)scratch;
  return kernel->run(kernel, inputs, toy_address(outputs[0]));
}
