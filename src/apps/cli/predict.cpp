// `proa predict`: runs a saved program, or hands any other model to predict_task.cpp.
#include <nlohmann/json.hpp>

#include "api/graph_export.h"
#include "apps/cli/commands.h"
#include "convert/export.h"
#include "core/strings.h"
#include "core/terminal.h"
#include "io/programs/npy.h"
#include "models/families/registry.h"
#include "models/source.h"
#include "proa/files.h"
#include "proa/ops.h"

namespace proa {
namespace {

template <class T>
void collect(const Json& nested, std::span<const int64_t> shape, std::vector<T>& values) {
  if (shape.empty() &&
      (nested.is_boolean() || (nested.is_number() && std::is_floating_point_v<T>) ||
       nested.is_number_integer())) {
    values.push_back(nested.is_boolean() ? static_cast<T>(nested.get<bool>()) : nested.get<T>());
    return;
  }
  if (shape.empty() || !nested.is_array() || nested.size() != shape[0]) {
    throw InputError("expected lists of equal lengths that hold {}, but found {:.40}",
                     std::is_floating_point_v<T> ? "numbers" : "integers", nested.dump());
  }
  for (const Json& part : nested) collect(part, shape.subspan(1), values);
}

template <class T>
Tensor tensor_from(const Json& nested) {
  Shape shape;
  for (const Json* first = &nested; first != nullptr && first->is_array();
       first = first->empty() ? nullptr : &first->front())
    shape.push_back(std::ssize(*first));
  std::vector<T> values;
  collect(nested, shape, values);
  return tensor(values, shape);
}

// A .npy file, a JSON file, or JSON itself.
Tensor read_argument(const std::string& input, DType dtype) {
  std::error_code too_long;
  const bool is_file = fs::exists(input, too_long);
  if (lower_case(input).ends_with(".npy")) return read_npy(input);
  const std::string place =
      is_file ? input : fmt::format("{:.40} (no file, so read as JSON)", input);
  const Json nested = parse_json(is_file ? read_file(input) : input, place);
  try {
    if (kind_of(dtype) >= Kind::real) return tensor_from<double>(nested);
    const Tensor whole = tensor_from<int64_t>(nested);
    if (cast(whole, dtype).values<int64_t>() != whole.values<int64_t>())
      throw InputError("its numbers do not fit in {}", name_of(dtype));
    return cast(whole, dtype);
  } catch (const InputError& error) {
    throw InputError("{}: {}", place, error.what());
  }
}

template <class T>
Json nested_from(const T*& next, std::span<const int64_t> shape) {
  if (shape.empty()) return *next++;
  Json list = Json::array();
  while (list.size() < shape[0]) list.push_back(nested_from(next, shape.subspan(1)));
  return list;
}

template <class T>
Json nested_from(const Tensor& x) {
  const std::vector<T> values = x.values<T>();
  const T* next = values.data();
  return nested_from(next, x.shape());
}

Json to_json(const Tensor& x) {
  if (kind_of(x.dtype()) == Kind::complex)
    return {{"real", to_json(real(x))}, {"imag", to_json(imag(x))}};
  return kind_of(x.dtype()) == Kind::real ? nested_from<double>(x) : nested_from<int64_t>(x);
}

}  // namespace

void run_predict(const PredictOptions& options) {
  const fs::path saved = find_program(options.model);
  if (saved.empty() && is_task_model(options.model)) return run_predict_task(options);
  if (saved.empty()) {
    const fs::path folder = resolve_model(options.model, ModelParts::config);
    if (fs::exists(folder / "config.json")) family_of(Config::read(folder / "config.json"));
    const std::string type = Config::read_if_present(folder / "config.json").text("model_type", "");
    throw InputError(
        "{}: is no program, and no model for a task in proa models{}; write a program with proa "
        "export export_format=program, or use proa generate",
        options.model, type.empty() ? "" : ", but a " + type + " model that generates text");
  }
  if (options.bf16 || options.int8)
    throw InputError("--bf16 and --int8 are for models; a program keeps its types");
  use_device(options.device);
  const SavedProgram program(saved);
  const Types& types = program.argument_types();
  const size_t runs = types.empty() ? 1 : options.inputs.size() / types.size();
  if (runs == 0 || runs * types.size() != options.inputs.size()) {
    throw InputError("{}: takes {} for each run, but there are {} inputs", options.model,
                     to_string(types), options.inputs.size());
  }
  std::optional<NewOutput> staged;
  if (!options.output.empty()) staged.emplace("--output", options.output);
  for (size_t run = 0; run < runs; ++run) {
    Tensors arguments;
    for (size_t i = 0; i < types.size(); ++i)
      arguments.push_back(read_argument(options.inputs[run * types.size() + i], types[i].dtype));
    Json outputs = Json::array();
    for (const Tensor& result : program(arguments)) {
      if (options.output.empty()) {
        outputs.push_back(to_json(result));
        continue;
      }
      const fs::path file =
          fs::path(options.output) / fmt::format("{}-{}.npy", run, outputs.size());
      write_npy(staged->path() / file.filename(), result);
      outputs.push_back(file.string());
    }
    if (options.json) outputs = Json::array({Json{{"outputs", std::move(outputs)}}});
    for (const Json& line : outputs)
      print_text("{}\n", line.is_string() ? line.get<std::string>() : to_json_line(line));
  }
  if (staged) staged->commit();
}

}  // namespace proa
