// Norms, activations and dropout, which all models' layers are made of.
#pragma once

#include "engine/ops/attention_dropout.h"
#include "nn/parameter.h"

namespace proa {

// An RMS norm or a layer norm, over the last axis.
struct Norm {
  const Parameter* scale = nullptr;
  const Parameter* bias = nullptr;  // With one it is a layer norm; without, an RMS norm.
  double epsilon = 0;
  double offset = 0;  // Added to the scale.

  Tensor operator()(const Tensor& x) const;
};

// An RMS norm without a scale.
Tensor unit_rms(const Tensor& x, double epsilon);

// The activation functions.
enum class Activation { silu, relu, gelu, gelu_tanh, quick_gelu };

// Applies one of them.
Tensor activate(Activation activation, const Tensor& x);

// The gate of an MLP: activation(sharpness * gate) / sharpness * (up + up_offset).
struct Gating {
  Activation activation = Activation::silu;
  double limit = 0;  // If set, it first caps the gate, and the magnitude of `up`.
  double sharpness = 1;
  double up_offset = 0;

  Tensor operator()(Tensor gate, Tensor up) const;
  bool operator==(const Gating&) const = default;
};

// log(1 + e^x), with small results exact to their last digits.
Tensor softplus(const Tensor& x);

// The softmax along one axis.
Tensor softmax(const Tensor& x, int64_t axis);

// Zeroes x where the mask holds, and scales up the rest to keep the mean for this rate.
Tensor apply_dropout(const Tensor& x, const Tensor& is_dropped, double rate);

// Zeroes a share of x [tokens, width] and scales up the rest. `noise` holds an int64 key for each
// token, so the mask does not depend on the micro-batch size; without it nothing is dropped.
Tensor dropout(const Tensor& x, double rate, const Tensor& noise, std::string_view site);

// linear(dropout(x, ...), weight), for which the backward pass needs no dropped copy of x.
Tensor dropout_linear(const Tensor& x, const Tensor& weight, double rate, const Tensor& noise,
                      std::string_view site);

// A model's own dropout.
struct DropoutRates {
  double embedding = 0;
  double attention = 0;       // Of the softmax's weights.
  double residual = 0;        // Of what a sublayer adds.
  double activation = 0;      // Within an MLP.
  bool spares_mixer = false;  // `residual` applies only to the feed-forward's term.

  bool any() const { return embedding + attention + residual + activation > 0; }
};

// For attention with this many heads, keyed as dropout is. Without noise, nothing is dropped.
AttentionDropout attention_dropout(double rate, const Tensor& noise, const Tensor& positions,
                                   int64_t heads, std::string_view site);

// [tokens, width], uniform from -1 to 1, and keyed as dropout is.
Tensor uniform_noise(const Tensor& noise, int64_t width, std::string_view site);

}  // namespace proa
