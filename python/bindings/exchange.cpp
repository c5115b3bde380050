// Numbers and arrays, to and from Python.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <complex>
#include <cstring>

#include "binding.h"
#include "core/host_memory.h"
#include "engine/transforms/values.h"

namespace proa::python {
namespace {

using Code = nb::dlpack::dtype_code;

// In the order of DType.
constexpr std::array kCodes{Code::Bool,  Code::UInt,  Code::Int,     Code::Int,
                            Code::Int,   Code::Int,   Code::Bfloat,  Code::Float,
                            Code::Float, Code::Float, Code::Complex, Code::Complex};

nb::dlpack::dtype dlpack_type(DType dtype) {
  return {static_cast<uint8_t>(kCodes[static_cast<size_t>(dtype)]),
          static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_from(nb::dlpack::dtype given) {
  for (size_t index = 0; index < kCodes.size(); ++index) {
    if (dlpack_type(static_cast<DType>(index)) == given) return static_cast<DType>(index);
  }
  throw TypeError("the array's {}-bit elements have no type here; convert it with astype",
                  given.bits);
}

nb::module_ numpy() {
  return nb::module_::import_("numpy");
}

using Array = nb::ndarray<nb::ro, nb::device::cpu>;

// Strides may be anything: negative, zero, or those of a transpose.
std::byte* copy_dense(const Array& array, size_t axis, const std::byte* from, std::byte* to) {
  const auto size = static_cast<int64_t>(array.itemsize());
  if (axis == array.ndim()) return std::copy_n(from, size, to);
  const auto extent = static_cast<int64_t>(array.shape(axis));
  if (axis + 1 == array.ndim() && array.stride(axis) == 1)
    return std::copy_n(from, extent * size, to);
  for (int64_t i = 0; i < extent; ++i)
    to = copy_dense(array, axis + 1, from + i * array.stride(axis) * size, to);
  return to;
}

// Always a copy, because the array may change and a tensor does not.
Tensor copy_array(const Array& array) {
  const TensorType type{dtype_from(array.dtype()),
                        {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  const auto buffer = recycled_buffer(type.bytes());
  if (type.bytes() > 0)
    copy_dense(array, 0, static_cast<const std::byte*>(array.data()), buffer->data());
  return constant(type, buffer);
}

bool holds_tensors(nb::handle data, int depth = 0) {
  if (!is_list(data)) return nb::isinstance<Held>(data);
  require_shallow(depth);
  return std::any_of(data.begin(), data.end(),
                     [&](nb::handle item) { return holds_tensors(item, depth + 1); });
}

bool has_own_type(nb::handle data) {
  return is_list(data) ? nb::len(data) > 0 && has_own_type(data[0]) : nb::hasattr(data, "dtype");
}

// Stacking keeps the derivatives of the tensors among them.
Tensor stacked(nb::handle list, std::optional<DType> dtype) {
  Tensors parts;
  for (const nb::handle item : list) parts.push_back(to_tensor(item, dtype));
  return stack(promoted(std::move(parts)), 0);
}

template <class... Options>
nb::object view_of(const TensorType& type, BufferPtr buffer) {
  const std::vector<size_t> shape(type.shape.begin(), type.shape.end());
  std::byte* data = buffer->data(Access::read);
  const nb::capsule owner(new BufferPtr(std::move(buffer)),
                          [](void* held) noexcept { delete static_cast<BufferPtr*>(held); });
  return nb::ndarray<Options...>(data, shape.size(), shape.data(), owner, nullptr,
                                 dlpack_type(type.dtype), nb::device::cpu::value)
      .cast();
}

BufferPtr value_of(const Tensor& x) {
  return buffer_of(x, [] {
    PyFrameObject* frame = PyEval_GetFrame();
    if (frame == nullptr) return std::string();
    const nb::str file =
        nb::handle(reinterpret_cast<PyObject*>(frame)).attr("f_code").attr("co_filename");
    return fmt::format("{}:{}", file.c_str(), PyFrame_GetLineNumber(frame));
  });
}

// A device may drop its tensor's copy on the host, so a view of that would not last.
BufferPtr host_copy(const BufferPtr& buffer) {
  const auto copy = recycled_buffer(buffer->size());
  std::copy_n(buffer->data(Access::read), buffer->size(), copy->data());
  return copy;
}

BufferPtr shared_value(const Tensor& x) {
  return user_options().device->memory == nullptr ? value_of(x) : host_copy(value_of(x));
}

}  // namespace

std::optional<Scalar> to_scalar(nb::handle number) {
  PyObject* object = number.ptr();
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyComplex_Check(object))
    return std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  if (PyLong_Check(object)) {
    int64_t whole = 0;
    if (!nb::try_cast(number, whole))
      throw InputError("{:.40} does not fit in int64", nb::str(number).c_str());
    return whole;
  }
  if (nb::isinstance<Held>(number) || !nb::isinstance(number, numpy().attr("generic")))
    return std::nullopt;
  const nb::object plain = number.attr("item")();
  return plain.type().is(number.type()) ? std::nullopt : to_scalar(plain);
}

Tensor to_tensor(nb::handle data, std::optional<DType> dtype) {
  const auto converted = [&](const Tensor& x) { return cast(x, dtype.value_or(x.dtype())); };
  if (nb::isinstance<Held>(data)) return converted(nb::cast<const Held&>(data).value());
  if (holds_tensors(data)) return stacked(data, dtype);
  if (Array array; nb::try_cast(data, array, false)) return converted(copy_array(array));

  // NumPy reads lists, and straightens what DLPack cannot describe.
  const nb::object read = numpy().attr("asarray")(data);
  if (std::string_view("biufc").find(nb::cast<std::string>(read.attr("dtype").attr("kind"))) ==
      std::string_view::npos)
    throw TypeError("cannot make a tensor of {:.60}: it holds more than numbers",
                    nb::repr(data).c_str());
  const Tensor x = copy_array(
      nb::cast<Array>(read.attr("astype")(read.attr("dtype").attr("newbyteorder")("="), "C")));
  if (has_own_type(data)) return converted(x);
  const Tensor result = cast(x, dtype.value_or(promote(DType::boolean, kind_of(x.dtype()))));
  if (kind_of(result.dtype()) == Kind::integer && x.dtype() == DType::i64 &&
      result.dtype() != x.dtype() && result.values<int64_t>() != x.values<int64_t>())
    throw InputError("{:.60} does not fit in {}", nb::repr(data).c_str(), name_of(result.dtype()));
  return result;
}

Operand Loose::beside(DType dtype) const {
  if (!list || has_own_type(list) || (dtype != DType::f64 && dtype != DType::c128)) return operand;
  const DType given = operand.tensor.dtype();
  return kind_of(given) < Kind::real ? operand
                                     : Operand(to_tensor(list, promote(given, DType::f64)));
}

nb::object to_numpy(const Tensor& x) {
  if (x.dtype() == DType::bf16)
    throw TypeError("NumPy has no bfloat16; use astype(proa.float32) first");
  return view_of<nb::numpy, nb::ro>(x.type(), shared_value(x));
}

nb::object to_dlpack(const Tensor& x, bool copies) {
  if (copies) return view_of<nb::array_api>(x.type(), host_copy(value_of(x)));
  return view_of<nb::array_api, nb::ro>(x.type(), shared_value(x));
}

}  // namespace proa::python
