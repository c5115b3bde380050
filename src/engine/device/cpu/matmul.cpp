// Maps op::matmul, with its batches and addend, to the CPU's gemm().
#include "engine/ops/matmul.h"
#include "core/threads.h"
#include "engine/device/cpu/gemm.h"
#include "engine/device/cpu/kernels.h"

namespace proa::cpu_kernels {
namespace {

class Matmul {
 public:
  explicit Matmul(const Call& call)
      : dtype_(call.outputs[0].dtype),
        allow_bf16_(call.attributes[attr::allow_bf16] && !call.attributes[attr::exact]),
        addend_(addend_index(call)),
        rows_(call.outputs[0].shape.end()[-2]),
        columns_(call.outputs[0].shape.back()),
        batch_(element_count({call.outputs[0].shape.begin(), call.outputs[0].shape.end() - 2})),
        addend_stride_(
            addend_ >= 0 && call.inputs[addend_].shape == call.outputs[0].shape ? columns_ : 0) {
    const Shape& transposed = call.attributes[attr::transposed];
    const auto matrix = [&](size_t i) {
      return Matrix{nullptr, call.inputs[i].dtype, call.inputs[i].shape.back(), transposed[i] != 0};
    };
    for (size_t i = 0; i < transposed.size(); i += 2) {
      products_.push_back(
          {matrix(i), matrix(i + 1), call.inputs[i].shape.end()[-1 - transposed[i]]});
      int8_inputs_.push_back(int8_index(call, i / 2));
    }
  }

  void operator()(const Arguments& arguments) const {
    if (batch_ < thread_count()) {
      for (int64_t item = 0; item < batch_; ++item) multiply(arguments, item);
    } else {
      parallel_for(batch_, [&](int64_t item) { multiply(arguments, item); });
    }
  }

 private:
  template <class T>
  const T* addend(const Arguments& arguments, int64_t item) const {
    return addend_ < 0 ? nullptr : arguments.in<T>(addend_) + item * rows_ * addend_stride_;
  }

  void multiply(const Arguments& arguments, int64_t item) const {
    thread_local std::vector<Product> products;
    products.assign(products_.begin(), products_.end());
    for (size_t i = 0; i < products.size(); ++i) {
      auto& [a, b, depth, int8] = products[i];
      int8 = int8_input(arguments, int8_inputs_[i]);
      a.data = arguments.in(2 * i) + item * rows_ * depth * size_of(a.dtype);
      b.data = arguments.in(2 * i + 1) + item * depth * columns_ * size_of(b.dtype);
    }
    Gemm problem{products, rows_,          columns_,    nullptr, columns_,
                 nullptr,  addend_stride_, allow_bf16_, dtype_};
    const int64_t offset = item * rows_ * columns_;
    if (dtype_ == DType::f64) {
      double_gemm(problem, arguments.out<double>(0) + offset, addend<double>(arguments, item));
      return;
    }
    problem.out = arguments.out(0) + offset * size_of(dtype_);
    problem.addend = addend<float>(arguments, item);
    gemm(problem);
  }

  DType dtype_;
  bool allow_bf16_;
  int addend_;
  int64_t rows_, columns_, batch_, addend_stride_;
  std::vector<Product> products_;
  std::vector<int> int8_inputs_;
};

Prepared prepare_matmul(const Call& call) {
  return Kernel{Matmul(call), over_addend(call)};
}

const Registration kMatmulKernel{op::matmul, prepare_matmul, {~0U, 1}};

}  // namespace

}  // namespace proa::cpu_kernels
