// What may change, beside tensors, which never do.
#pragma once

#include <functional>

#include "proa/tensor.h"

namespace proa {

// A whole number that decides what a function does, such as whether a model is training. A compiled
// function is traced again when one that it read has another value. Copies share the number.
class Switch {
 public:
  explicit Switch(int64_t initial = 0) : number_(std::make_shared<int64_t>(initial)) {}

  int64_t value() const;
  void assign(int64_t number) const;

  bool operator==(const Switch&) const = default;

 private:
  std::shared_ptr<int64_t> number_;
};

// A place that holds a tensor: a weight, a moment, a running mean. A compiled function reads and
// assigns it on each call. Copies share the place.
class State {
 public:
  explicit State(const Tensor& initial, bool is_trainable = false);

  Tensor value() const;
  operator Tensor() const { return value(); }

  // The type and shape must stay as they are.
  void assign(const Tensor& value) const;

  const TensorType& type() const { return held_->type(); }

  bool operator==(const State& other) const { return held_ == other.held_; }

  Switch trainable;  // Whether optimizers change it.

 private:
  friend class Overlay;

  std::shared_ptr<Tensor> held_;
};

using States = std::vector<State>;
using NamedStates = std::vector<std::pair<std::string, State>>;

// The states that `body` assigns are computed together, and change only if all of it succeeds.
void atomically(const std::function<void()>& body);

// Calls `body` while these states seem to hold these values.
Tensors with_values(const States& states, const Tensors& values,
                    const std::function<Tensors()>& body);

// Computes tensors together, so that they share their work. Reading one computes it too.
void eval(const Tensors& tensors);

// Where values are computed from now on: "cpu", as at first, "cuda", "opencl:1", "auto".
void use_device(std::string_view name);

}  // namespace proa
