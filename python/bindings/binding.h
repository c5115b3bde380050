// What the parts of the Python module share: how values cross between the languages.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "core/error.h"
#include "proa/proa.h"

namespace proa::python {

namespace nb = nanobind;
using namespace nb::literals;

// Python's Tensor. Its subclasses State and Parameter stand for what a state holds when they are
// used.
struct Held {
  Tensor fixed;
  std::optional<State> state;

  Tensor value() const { return state ? state->value() : fixed; }
  const TensorType& type() const { return state ? state->type() : fixed.type(); }
};
struct HeldState : Held {};
struct HeldParameter : HeldState {};

// An int, or a sequence of them.
using Ints = std::variant<int64_t, Shape>;

inline Shape as_list(const Ints& ints) {
  return std::holds_alternative<Shape>(ints) ? std::get<Shape>(ints)
                                             : Shape{std::get<int64_t>(ints)};
}

inline Tensor or_empty(const std::optional<Tensor>& x) {
  return x.value_or(Tensor());
}

inline Tensor flat(const Tensor& x) {
  return reshape(x, {x.type().elements()});
}

inline Tensors promoted(Tensors parts) {
  DType common = parts.empty() ? DType::f32 : parts[0].dtype();
  for (const Tensor& part : parts) common = promote(common, part.dtype());
  for (Tensor& part : parts) part = cast(part, common);
  return parts;
}

inline bool is_list(nb::handle data) {
  return nb::isinstance<nb::list>(data) || nb::isinstance<nb::tuple>(data);
}

// A list may hold itself.
inline void require_shallow(int depth) {
  constexpr int kDeepest = 64;
  if (depth == kDeepest) throw InputError("the lists are nested over {} deep", kDeepest);
}

// Converts a Python or NumPy number, and returns nothing for anything else.
std::optional<Scalar> to_scalar(nb::handle number);

// Arrays keep their types, and Python's numbers become bool, int64, float32 or complex64.
Tensor to_tensor(nb::handle data, std::optional<DType> dtype = {});

// An operand that may be a list, whose numbers keep all their digits beside a 64-bit tensor.
struct Loose {
  Operand operand;
  nb::object list;

  Operand beside(DType dtype) const;
  Operand beside(const Loose& other) const {
    return other.operand.tensor ? beside(other.operand.tensor.dtype()) : operand;
  }
};

// Computes a tensor as a read-only array that shares its memory.
nb::object to_numpy(const Tensor& x);

// Computes a tensor, and exports it through DLPack.
nb::object to_dlpack(const Tensor& x, bool copies);

// The value of a keyword argument that is one of these names.
template <class Choice>
Choice chosen(std::string_view key, std::string_view given,
              std::initializer_list<std::string_view> names) {
  for (int index = 0; const std::string_view name : names) {
    if (name == given) return static_cast<Choice>(index);
    ++index;
  }
  std::string all;
  for (const std::string_view name : names)
    all += fmt::format("{}\"{}\"", all.empty() ? "" : ", ", name);
  throw InputError("{} is \"{}\"; expected one of {}", key, given, all);
}

using TensorClass = nb::class_<Held>;

// Each of these adds one part of the module.
TensorClass bind_tensor(nb::module_& core);
void bind_indexing(TensorClass& tensor, nb::module_& core);
void bind_elementwise(TensorClass& tensor, nb::module_& ops);
void bind_arrays(TensorClass& tensor, nb::module_& ops);
void bind_reductions(TensorClass& tensor, nb::module_& ops);
void bind_products(nb::module_& ops);
void bind_fft(nb::module_ fft);
void bind_linalg(nb::module_ linalg);
void bind_searching(nb::module_ searching);
void bind_random(nb::module_ random);
void bind_transforms(nb::module_& core);
void bind_nn(nb::module_ functions);
void bind_optim(nb::module_ optim);
void bind_pretrained(nb::module_ pretrained);
void bind_training(nb::module_ training);
void bind_distributed(nb::module_ distributed);

// Lets other threads run, and Ctrl-C in, while a program does.
void share_the_interpreter();

}  // namespace proa::python

namespace nanobind::detail {

// A conversion that fails only says so, and nanobind then lists what the function takes.
template <class Convert>
bool succeeds(const Convert& convert) noexcept {
  try {
    return convert();
  } catch (const std::exception&) {
    return false;
  }
}

template <>
struct type_caster<proa::Tensor> {
  NB_TYPE_CASTER(proa::Tensor, io_name("ArrayLike", "proa._core.Tensor"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return succeeds([&] { return static_cast<bool>(value = proa::python::to_tensor(source)); });
  }

  static handle from_cpp(const proa::Tensor& x, rv_policy /*policy*/,
                         cleanup_list* cleanup) noexcept {
    return make_caster<proa::python::Held>::from_cpp(proa::python::Held{x}, rv_policy::move,
                                                     cleanup);
  }
};

// For types that have no default value.
template <class T>
struct OptionalHolder {
  using Value = T;
  template <class U>
  using Cast = movable_cast_t<U>;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator T*() { return &*value; }
  explicit operator T&() { return *value; }
  explicit operator T&&() { return std::move(*value); }

  std::optional<T> value;
};

template <>
struct type_caster<proa::Scalar> : OptionalHolder<proa::Scalar> {
  static constexpr auto Name = const_name("complex");

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return succeeds([&] { return (value = proa::python::to_scalar(source)).has_value(); });
  }
};

template <>
struct type_caster<proa::Operand> : OptionalHolder<proa::Operand> {
  static constexpr auto Name = const_name("ArrayLike");

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return succeeds([&] {
      const std::optional<proa::Scalar> number = proa::python::to_scalar(source);
      value = number ? proa::Operand(*number) : proa::Operand(proa::python::to_tensor(source));
      return true;
    });
  }
};

template <>
struct type_caster<proa::python::Loose> : OptionalHolder<proa::python::Loose> {
  static constexpr auto Name = const_name("ArrayLike");

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<proa::Operand> operand;
    if (!operand.from_python(source, flags, cleanup)) return false;
    value = {*operand.value, proa::python::is_list(source) ? borrow(source) : object()};
    return true;
  }
};

template <>
struct type_caster<proa::State> : OptionalHolder<proa::State> {
  static constexpr auto Name = const_name("proa._core.State");

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return succeeds([&] {
      return (value = nanobind::cast<const proa::python::HeldState&>(source).state).has_value();
    });
  }

  static handle from_cpp(const proa::State& state, rv_policy /*policy*/,
                         cleanup_list* cleanup) noexcept {
    using namespace proa::python;
    if (state.trainable.value() == 0)
      return make_caster<HeldState>::from_cpp(HeldState{{{}, state}}, rv_policy::move, cleanup);
    return make_caster<HeldParameter>::from_cpp(HeldParameter{{{{}, state}}}, rv_policy::move,
                                                cleanup);
  }
};

}  // namespace nanobind::detail
