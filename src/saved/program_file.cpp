// A program is a safetensors file: "program" holds its description as JSON, "constant.N" are the
// graph's last inputs, and "checksum" covers both.
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "function/recording.h"
#include "function/values.h"
#include "graph/capture.h"
#include "proa/files.h"
#include "proa/ops.h"
#include "saved/batch_size.h"
#include "saved/graph_json.h"

namespace proa {
namespace {

constexpr int kVersion = 1;

// They are unlike usual extents, because an op that changes nothing is left out of a graph.
constexpr int64_t kSmallBatch = 23, kMiddleBatch = 211;
constexpr std::array<int64_t, 3> kLargeBatches{(1 << 24) + 43, (1 << 18) + 3, (1 << 12) + 3};

std::string constant_name(size_t index) {
  return fmt::format("constant.{}", index);
}

std::string_view bytes_in(const BufferPtr& buffer) {
  return {reinterpret_cast<const char*>(buffer->data(Access::read)),
          static_cast<size_t>(buffer->size())};
}

int64_t checksum_of(const Tensors& tensors) {
  uint64_t sum = 0;
  for (const Tensor& x : tensors) {
    const std::string type = to_string(x.type());
    const BufferPtr buffer = buffer_of(x);
    sum = XXH3_64bits_withSeed(type.data(), type.size(), sum);
    sum = XXH3_64bits_withSeed(bytes_in(buffer).data(), buffer->size(), sum);
  }
  return static_cast<int64_t>(sum);
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && ((&a.node() == &b.node() && a.index() == b.index()) ||
                                  bytes_in(buffer_of(a)) == bytes_in(buffer_of(b)));
}

struct Traced {
  Json graph;
  Tensors constants;
};

Types with_batch(Types types, int64_t batch) {
  for (TensorType& type : types) std::ranges::replace(type.shape, int64_t{-1}, batch);
  return types;
}

Traced trace(const Function& f, const Types& types) {
  const Recording recording(f, types);
  if (!recording.writes.empty()) {
    throw TraceError(
        "save_program: the function assigns a state or draws random numbers; put a model in "
        "evaluation mode first");
  }
  return {describe(*recording.graph),
          joined_lists({values_of(recording.reads), recording.captured})};
}

void require_same_constants(const Traced& one, const Traced& other) {
  if (!std::ranges::equal(one.constants, other.constants, are_equal))
    throw InputError("it makes constants that depend on the batch size");
}

// Two sizes give the formulas, and a third checks them. Larger batches than that are refused later.
int64_t generalize(Traced& traced, const Function& f, const Types& types) {
  const Traced middle = trace(f, with_batch(types, kMiddleBatch));
  require_same_constants(traced, middle);
  traced.graph = generalized(traced.graph, kSmallBatch, middle.graph, kMiddleBatch);
  for (const int64_t batch : kLargeBatches) {
    try {
      const Traced large = trace(f, with_batch(types, batch));
      require_same_constants(traced, large);
      if (at_batch(traced.graph, batch) == large.graph) return batch;
    } catch (const std::exception&) {
      if (batch == kLargeBatches.back()) throw;
    }
  }
  throw InputError("its ops change as the batch grows");
}

int64_t batch_of(const Types& expected, const Tensors& arguments) {
  for (size_t i = 0; i < std::min(expected.size(), arguments.size()); ++i) {
    if (std::ranges::count(expected[i].shape, -1) > 0 && arguments[i].rank() > 0)
      return arguments[i].extent(0);
  }
  return 0;
}

struct Contents {
  Json description;
  Tensors constants;
};

Contents read_contents(const std::string& path) {
  const NamedTensors listed = load_tensors(path);
  const std::map<std::string, Tensor> tensors(listed.begin(), listed.end());
  if (!tensors.contains("program") || !tensors.contains("checksum"))
    throw InputError("{}: holds tensors, but no program", path);
  const BufferPtr text = buffer_of(tensors.at("program"));
  Contents contents{parse_json(bytes_in(text), path)};
  if (contents.description.at("version") != kVersion) {
    throw InputError("{}: has format version {}, but this Proa reads up to {}; upgrade it", path,
                     contents.description["version"].dump(), kVersion);
  }
  while (tensors.contains(constant_name(contents.constants.size())))
    contents.constants.push_back(tensors.at(constant_name(contents.constants.size())));
  const int64_t checksum = checksum_of(joined_lists({{tensors.at("program")}, contents.constants}));
  if (!are_equal(tensors.at("checksum"), tensor<int64_t>({checksum}, {})))
    throw InputError("{}: is damaged: its checksum is wrong; copy or save it again", path);
  return contents;
}

}  // namespace

void save_program(const std::string& path, const Function& f, const Tensors& examples,
                  const std::vector<int>& fixed) {
  for (const int place : fixed) {
    if (place < 0 || place >= examples.size())
      throw IndexError("save_program: there is no argument {} to fix", place);
  }
  Types types = types_of(examples);
  Json arguments = Json::array();
  for (int i = 0; i < types.size(); ++i) {
    if (!types[i].shape.empty() && std::ranges::count(fixed, i) == 0) types[i].shape[0] = -1;
    arguments.push_back(describe(types[i]));
  }
  Traced traced = trace(f, types_of(examples));  // Its own faults are reported as they are.
  int64_t largest_batch = 0;
  if (types != types_of(examples)) {
    try {
      traced = trace(f, with_batch(types, kSmallBatch));
      largest_batch = generalize(traced, f, types);
    } catch (const std::exception& error) {
      throw InputError(
          "save_program: the function cannot take batches of any size; name as fixed the arguments "
          "whose first axis is no batch. The cause: {}",
          error.what());
    }
  }
  const std::string text = to_json_line({{"version", kVersion},
                                         {"arguments", arguments},
                                         {"largest_batch", largest_batch},
                                         {"graph", traced.graph}});
  const Tensor program = constant({DType::u8, {std::ssize(text)}}, std::as_bytes(std::span(text)));
  const int64_t checksum = checksum_of(joined_lists({{program}, traced.constants}));
  NamedTensors tensors{{"program", program}, {"checksum", tensor<int64_t>({checksum}, {})}};
  for (size_t i = 0; i < traced.constants.size(); ++i)
    tensors.emplace_back(constant_name(i), traced.constants[i]);
  save_tensors(path, tensors);
}

SavedProgram::SavedProgram(const std::string& path) : path_(path) {
  try {
    const auto contents = std::make_shared<const Contents>(read_contents(path));
    for (const Json& type : contents->description.at("arguments"))
      argument_types_.push_back(type_from(type));
    const int64_t largest = contents->description.at("largest_batch");
    run_ = compile([=, types = argument_types_](const Tensors& arguments) {
      const int64_t batch = batch_of(types, arguments);
      if (batch > largest)
        throw InputError("{}: takes batches of up to {}, not {}", path, largest, batch);
      return replay(graph_from(at_batch(contents->description.at("graph"), batch)),
                    joined_lists({arguments, contents->constants}));
    });
  } catch (const Json::exception& error) {
    throw InputError("{}: is damaged: {}; copy or save it again", path, error.what());
  }
}

Tensors SavedProgram::operator()(const Tensors& arguments) const {
  const Types expected = with_batch(argument_types_, batch_of(argument_types_, arguments));
  Tensors converted = arguments;
  for (size_t i = 0; i < std::min(expected.size(), arguments.size()); ++i) {
    const DType from = arguments[i].dtype();
    const DType to = expected[i].dtype;
    if (kind_of(from) <= kind_of(to) && (kind_of(to) >= Kind::real || size_of(from) < size_of(to)))
      converted[i] = cast(arguments[i], to);
  }
  if (types_of(converted) != expected) {
    throw InputError("{}: takes {}, where -1 is the batch, but got {}", path_,
                     to_string(argument_types_), to_string(types_of(arguments)));
  }
  return run_(converted);
}

}  // namespace proa
