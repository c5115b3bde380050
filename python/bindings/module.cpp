// The entry point of the extension module, and its exceptions.

#include "binding.h"
#include "engine/transforms/values.h"

namespace proa::python {
namespace {

void translate(const std::exception_ptr& thrown, void* trace_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const TraceError& error) {
    PyErr_SetString(static_cast<PyObject*>(trace_error), error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const InputError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const Error& error) {
    const bool is_memory =
        std::string_view(error.what()).find("out of memory") != std::string_view::npos;
    PyErr_SetString(is_memory ? PyExc_MemoryError : PyExc_RuntimeError, error.what());
  }
}

void bind(nb::module_& core) {
  nb::set_leak_warnings(false);  // Users' cycles through compiled functions may outlive Python.
  share_the_interpreter();
  const nb::exception<TraceError> trace_error(core, "TraceError", PyExc_RuntimeError);
  trace_error.attr("__doc__") =
      "A traced function asked for a value that it only has a stand-in for.";
  nb::register_exception_translator(translate, trace_error.ptr());
  core.attr("version") = PROA_VERSION;

  TensorClass tensor = bind_tensor(core);
  bind_indexing(tensor, core);
  nb::module_ ops = core.def_submodule("ops");
  bind_elementwise(tensor, ops);
  bind_arrays(tensor, ops);
  bind_reductions(tensor, ops);
  bind_products(ops);
  bind_fft(core.def_submodule("fft"));
  bind_linalg(core.def_submodule("linalg"));
  bind_searching(core.def_submodule("searching"));
  bind_random(core.def_submodule("random"));
  bind_transforms(core);
  bind_nn(core.def_submodule("nn"));
  bind_optim(core.def_submodule("optim"));
  bind_pretrained(core.def_submodule("pretrained"));
  bind_training(core.def_submodule("training"));
  bind_distributed(core.def_submodule("distributed"));
}

}  // namespace
}  // namespace proa::python

NB_MODULE(_core, core) {
  proa::python::bind(core);
}
