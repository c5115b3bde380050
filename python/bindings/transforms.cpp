// Transforms and files, over flat lists of tensors. The package lets them take nested ones.
#include <nanobind/stl/function.h>

#include "binding.h"
#include "engine/transforms/executable.h"
#include "io/programs/program_file.h"

namespace proa::python {
namespace {

// This walks the tree itself, because the package's `flatten` takes longer than a small op.
void add_tensors_in(nb::handle tree, Tensors& found, int depth = 0) {
  if (nb::isinstance<Held>(tree)) return found.push_back(to_tensor(tree));
  if (nb::isinstance<nb::dict>(tree))
    return add_tensors_in(nb::borrow<nb::dict>(tree).values(), found, depth);
  if (!is_list(tree)) return;
  require_shallow(depth);
  for (const nb::handle part : tree) add_tensors_in(part, found, depth + 1);
}

}  // namespace

void bind_transforms(nb::module_& core) {
  core.def(
      "eval",
      [](const nb::args& trees) {
        Tensors tensors;
        for (const nb::handle tree : trees) add_tensors_in(tree, tensors);
        eval(tensors);
      },
      nb::sig("def eval(*trees: typing.Any) -> None"),
      "Computes tensors now and together, so that they share their work.");
  core.def("use_device", use_device, "name"_a,
           "Chooses where values are computed: \"cpu\", as at first, \"cuda\", \"opencl:1\" or "
           "\"auto\".");
  core.def("with_values", with_values);
  core.def("atomically", atomically);
  core.def("value_and_grad", [](const Function& f, const Tensors& arguments) {
    const auto [values, gradients] = value_and_grad(f, arguments);
    return std::pair(values, gradients);
  });
  core.def("jvp", [](const Function& f, const Tensors& arguments, const Tensors& tangents) {
    const auto [values, found] = jvp(f, arguments, tangents);
    return std::pair(values, found);
  });
  core.def("vjp", [](const Function& f, const Tensors& arguments) {
    const auto [values, pull_back] = vjp(f, arguments);
    return std::pair(values, pull_back);
  });
  core.def("jacobian",
           [](const Function& f, const Tensors& arguments) { return jacobian(f, arguments); });
  core.def("custom_vjp", [](const Function& f, const DerivativeRule& rule,
                            const Tensors& arguments) { return custom_vjp(f, rule)(arguments); });
  core.def("cond", cond);
  core.def("while_loop", while_loop);

  nb::class_<Executable>(core, "Executable")
      .def(nb::init<const Function&, const Tensors&>())
      .def_static("is_nested", Executable::is_nested)
      .def("fits", &Executable::fits)
      .def("__call__", &Executable::operator());

  core.def("save_tensors", save_tensors);
  core.def("load_tensors", load_tensors);
  core.def("assign_states", assign_states);
  core.def("load_states", load_states);
  core.def("trace_and_discard", [](const Function& f, const Tensors& arguments) {
    const Recording recording(f, types_of(arguments));
  });
  core.def("save_program", [](const std::string& path, const Function& f, const Tensors& examples,
                              const std::vector<int>& fixed, bool inspects_batch) {
    save_checked_program(path, f, examples, fixed,
                         inspects_batch ? BatchUse::inspected : BatchUse::unknown);
  });
  nb::class_<SavedProgram>(core, "SavedProgram")
      .def(nb::init<const std::string&>())
      .def("__call__", &SavedProgram::operator());
}

}  // namespace proa::python
