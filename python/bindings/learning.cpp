// The functions of proa.nn, and what proa.optim stands on.
#include <nanobind/stl/function.h>

#include "binding.h"

namespace proa::python {
namespace {

using Optional = std::optional<Tensor>;

nn::Reduction reduction_of(std::string_view name) {
  return chosen<nn::Reduction>("reduction", name, {"mean", "sum", "none"});
}

nn::Window window_of(const Ints& stride, const Ints& padding, const Ints& dilation) {
  return {as_list(stride), as_list(padding), as_list(dilation)};
}

void bind_windows(nb::module_& functions) {
  functions.def(
      "conv",
      [](const Tensor& x, const Tensor& weight, const Optional& bias, const Ints& stride,
         const Ints& padding, const Ints& dilation, int64_t groups) {
        return nn::conv(x, weight, or_empty(bias), window_of(stride, padding, dilation), groups);
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1,
      "Convolves x [batch, channels, positions...] with a weight [out, in / groups, kernel...].");
  functions.def(
      "conv_transpose",
      [](const Tensor& x, const Tensor& weight, const Optional& bias, const Ints& stride,
         const Ints& padding, const Ints& dilation) {
        return nn::conv_transpose(x, weight, or_empty(bias), window_of(stride, padding, dilation));
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "The adjoint of conv, with a weight [in, out, kernel...].");
  for (const auto& [name, pool] :
       {std::pair("max_pool", &nn::max_pool), std::pair("avg_pool", &nn::avg_pool)}) {
    functions.def(
        name,
        [pool = pool](const Tensor& x, const Ints& kernel, const std::optional<Ints>& stride,
                      const Ints& padding) {
          return pool(x, as_list(kernel), window_of(stride.value_or(kernel), padding, 1));
        },
        "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
        "Pools windows of x [batch, channels, positions...]. By default they do not overlap.");
  }
}

void bind_norms(nb::module_& functions) {
  const auto weight = "weight"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  functions.def(
      "layer_norm",
      [](const Tensor& x, const Optional& scale, const Optional& offset, double epsilon) {
        return nn::layer_norm(x, or_empty(scale), or_empty(offset), epsilon);
      },
      "x"_a, weight, bias, "eps"_a = 1e-5,
      "Gives each row, along the last axis, a mean of 0 and a variance of 1.");
  functions.def(
      "rms_norm",
      [](const Tensor& x, const Optional& scale, double epsilon) {
        return nn::rms_norm(x, or_empty(scale), epsilon);
      },
      "x"_a, weight, "eps"_a = 1e-6, "Gives each row, along the last axis, a mean square of 1.");
  functions.def(
      "group_norm",
      [](const Tensor& x, int64_t groups, const Optional& scale, const Optional& offset,
         double epsilon) {
        return nn::group_norm(x, groups, or_empty(scale), or_empty(offset), epsilon);
      },
      "x"_a, "num_groups"_a, weight, bias, "eps"_a = 1e-5,
      "Normalizes each group of channels of x [batch, channels, ...].");
  functions.def(
      "batch_norm",
      [](const Tensor& x, const State& mean, const State& variance, const Optional& scale,
         const Optional& offset, bool is_training, double momentum, double epsilon) {
        return nn::batch_norm(x, mean, variance, or_empty(scale), or_empty(offset), is_training,
                              momentum, epsilon);
      },
      "x"_a, "running_mean"_a, "running_var"_a, weight, bias, "training"_a = false,
      "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Normalizes each channel of x [batch, channels, ...]. In training it uses the batch's "
      "statistics, and updates the running ones.");
}

void bind_losses(nb::module_& functions) {
  const auto reduction = "reduction"_a = "mean";
  for (const auto& [name, loss, summary] :
       {std::tuple("mse_loss", &nn::mse_loss, "The squared size of the error."),
        std::tuple("l1_loss", &nn::l1_loss, "The size of the error."),
        std::tuple("binary_cross_entropy_with_logits", &nn::binary_cross_entropy_with_logits,
                   "The loss of logits against probabilities.")}) {
    functions.def(
        name,
        [loss = loss](const Tensor& x, const Tensor& target, std::string_view how) {
          return loss(x, target, reduction_of(how));
        },
        "x"_a, "target"_a, nb::kw_only(), reduction, summary);
  }
  functions.def(
      "huber_loss",
      [](const Tensor& x, const Tensor& target, double delta, std::string_view how) {
        return nn::huber_loss(x, target, delta, reduction_of(how));
      },
      "x"_a, "target"_a, nb::kw_only(), "delta"_a = 1.0, reduction,
      "Half the squared error up to `delta`, and linear beyond.");
  functions.def(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& labels, double smoothing, std::string_view how) {
        return nn::cross_entropy(logits, labels, smoothing, reduction_of(how));
      },
      "logits"_a, "labels"_a, nb::kw_only(), "label_smoothing"_a = 0.0, reduction,
      "The loss of logits [..., classes] against integer labels [...]. A label of -100 does not "
      "count.");
}

}  // namespace

void bind_nn(nb::module_ functions) {
  functions.def("relu", nn::relu, "x"_a, "max(x, 0).");
  functions.def("leaky_relu", nn::leaky_relu, "x"_a, "negative_slope"_a = 0.01,
                "x where it is positive, and a share of it elsewhere.");
  functions.def("silu", nn::silu, "x"_a, "x * sigmoid(x).");
  functions.def(
      "gelu",
      [](const Tensor& x, std::string_view how) {
        return nn::gelu(x, chosen<bool>("approximate", how, {"none", "tanh"}));
      },
      "x"_a, "approximate"_a = "none", "x times the normal distribution function of x.");
  functions.def("softplus", nn::softplus, "x"_a, "log(1 + exp(x)).");
  functions.def("softmax", nn::softmax, "x"_a, "axis"_a = -1,
                "exp(x), scaled to sum to 1 along an axis.");
  functions.def("log_softmax", nn::log_softmax, "x"_a, "axis"_a = -1,
                "The logarithm of softmax, without overflow.");
  functions.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const Optional& bias) {
        return nn::linear(x, weight, or_empty(bias));
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "x @ weight.T + bias.");
  functions.def("embedding", nn::embedding, "ids"_a, "weight"_a,
                "A row of the weight for each id.");
  functions.def("dropout", nn::dropout, "x"_a, "p"_a,
                "Zeroes a share p of the elements, and scales up the rest.");
  functions.def(
      "attention",
      [](const Tensor& q, const Tensor& k, const Tensor& v, const Optional& mask, bool is_causal,
         std::optional<double> scale) {
        return nn::attention(q, k, v, or_empty(mask), is_causal, scale);
      },
      "q"_a, "k"_a, "v"_a, "mask"_a = nb::none(), nb::kw_only(), "is_causal"_a = false,
      "scale"_a = nb::none(),
      "Scaled dot-product attention over [batch, heads, tokens, size]. k and v may have fewer "
      "heads. A boolean mask says what is seen, and a real one is added to the scores.");
  functions.def(
      "initial_weight",
      [](const Shape& shape, int64_t inputs, DType dtype) {
        return nn::initial_weight({dtype, shape}, inputs);
      },
      "shape"_a, "fan_in"_a, "dtype"_a = DType::f32,
      "Uniform within 1 / sqrt(fan_in), as layers start.");
  bind_windows(functions);
  bind_norms(functions);
  bind_losses(functions);
}

void bind_optim(nb::module_ optim) {
  using namespace proa::optim;
  optim.def("linear_schedule", linear_schedule, "steps"_a, "warmup"_a = 0, "last"_a = 0.0,
            "A factor that rises from 0 to 1 during the warm-up, then falls evenly to `last`.");
  optim.def(
      "cosine_schedule", cosine_schedule, "steps"_a, "warmup"_a = 0, "last"_a = 0.0,
      "A factor that rises from 0 to 1 during the warm-up, then falls to `last` along a cosine.");
  optim.def("step_schedule", step_schedule, "every"_a, "factor"_a,
            "A factor that is multiplied by `factor` after each run of so many steps.");
  nb::class_<Options>(optim, "Options")
      .def(
          "__init__",
          [](Options* self, double rate, double decay, double limit,
             const std::optional<Schedule>& schedule) {
            new (self) Options{rate, decay, limit, schedule.value_or(nullptr)};
          },
          "lr"_a, "weight_decay"_a, "max_grad_norm"_a, "schedule"_a.none());
  nb::class_<Optimizer>(optim, "Optimizer")
      .def("step",
           [](const Optimizer& self, const std::vector<Optional>& given) {
             Tensors gradients;
             for (const Optional& gradient : given) gradients.push_back(or_empty(gradient));
             self.step(gradients);
           })
      .def("minimize", &Optimizer::minimize)
      .def("states", &Optimizer::states)
      .def_ro("learning_rate", &Optimizer::learning_rate);
  nb::class_<SGD, Optimizer>(optim, "SGD").def(nb::init<const States&, Options, double, bool>());
  nb::class_<AdamW, Optimizer>(optim, "AdamW")
      .def(nb::init<const States&, Options, double, double, double>());
  nb::class_<LBFGS>(optim, "LBFGS")
      .def(nb::init<const States&, int64_t>())
      .def("minimize", &LBFGS::minimize);
}

}  // namespace proa::python
