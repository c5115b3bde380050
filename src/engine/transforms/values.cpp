#include "engine/transforms/values.h"

#include <algorithm>
#include <cstring>
#include <queue>

#include "engine/compiler/expression.h"
#include "engine/compiler/program.h"
#include "engine/distributed/placement.h"
#include "engine/graph/capture.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/movement.h"

namespace proa {
namespace {

CompileOptions& options() {
  static CompileOptions chosen;
  return chosen;
}

bool has_value(const Node& node) {
  return !node.values.empty();
}

bool is_annotated(const Tensor& x) {
  return !annotations_of(x.node()).empty();
}

bool is_free_to_repeat(const Node& node) {
  return node.op == &op::full || node.op == &op::reshape || node.op->layout != nullptr;
}

[[noreturn]] void refuse_to_read(const Tensor& x, std::string_view place) {
  throw TraceError(
      "{}{}this {} has no value: it stands for one in a function that is traced. Branch on it with "
      "cond or where, loop with while_loop, or return it and read it outside",
      place, place.empty() ? "" : ": ", to_string(x.type()));
}

// Lists what the roots depend on, down to known values. The roots' values are to be kept, and so is
// whatever something else holds too, which would otherwise be computed again.
Expression expression_of(const Tensors& roots, const SourceLine& line) {
  struct Read {
    const Tensor* handle;
    bool is_root;
    bool ends_here;  // Nothing will come to the handle again.

    bool operator<(const Read& other) const {
      return handle->node().serial < other.handle->node().serial;
    }
  };
  constexpr size_t kFew = 16;
  std::vector<Read> storage;
  storage.reserve(kFew);
  // The latest node comes first, so a node's turn comes after those of all its readers.
  std::priority_queue<Read> reads({}, std::move(storage));
  for (const Tensor& root : roots) reads.push({&root, true, false});
  Expression terms;
  terms.reserve(kFew);
  while (!reads.empty()) {
    const Tensor& handle = *reads.top().handle;
    const Node& node = handle.node();
    bool is_root = false;
    int64_t last_reads = 0;
    for (; !reads.empty() && &reads.top().handle->node() == &node; reads.pop()) {
      is_root |= reads.top().is_root;
      last_reads += reads.top().ends_here ? 1 : 0;
    }
    Term& term = terms.emplace_back(Term{&handle});
    if (has_value(node)) continue;
    if (node.op == &op::placeholder) refuse_to_read(roots[0], line ? line() : "");
    // Ranks must all run one program, whatever each of them holds.
    const bool is_held = !Axis::any_exists() && handle.handles_to_node() > last_reads;
    term.is_kept = is_root || (is_held && !is_free_to_repeat(node));
    for (const Tensor& input : node.inputs) reads.push({&input, false, term.is_kept || !is_held});
  }
  std::ranges::reverse(terms);
  return terms;
}

// Outside any transform nothing is differentiated later, so history would only hold memory.
void forget_history(Node& node) {
  if (Trace::is_active() || node.op == nullptr) return;
  node.op = nullptr;
  node.attributes = {};
  node.inputs.clear();
}

// Compiles and runs the updates together with the tensors, and returns those tensors' values.
std::vector<BufferPtr> compile_and_run(const Tensors& tensors, Updates updates) {
  std::vector<BufferPtr> values;
  for (const Tensor& x : tensors)
    values.push_back(updates.emplace_back(Variable(x.type()), x).target.node().values[0]);
  Program program(updates, options(), KnownValues::reuse);
  run_users_program([&] { program.run(); });
  return values;
}

// Runs the updates, in one program with whatever is worth keeping on the way to the roots.
void compute(const Tensors& roots, const Updates& updates, const SourceLine& line) {
  const Expression expression = expression_of(roots, line);
  Tensors kept;
  for (const auto& [handle, is_kept] : expression) {
    if (!is_kept) continue;
    std::ranges::move(handle->siblings(), std::back_inserter(kept));
  }
  if (!kept.empty() || !updates.empty()) {
    std::vector<BufferPtr> values =
        updates.empty() && can_reuse_program(expression, options())
            ? run_reused_program(expression, options(), run_users_program)
            : compile_and_run(kept, updates);
    for (size_t i = 0; i < kept.size(); ++i) {
      // Another thread may have been first.
      if (kept[i].node().values.size() == kept[i].index())
        kept[i].node().values.push_back(std::move(values[i]));
    }
  }
  for (const Tensor& x : kept) forget_history(x.node());
  for (const Tensor& x : roots) forget_history(x.node());
}

}  // namespace

const CompileOptions& user_options() {
  return options();
}

void set_user_device(Device& device) {
  options().device = &device;
}

void eval(const Tensors& tensors) {
  for (const Tensor& x : tensors) x.type();  // Refuses one that is empty.
  compute(tensors, {}, {});
}

BufferPtr buffer_of(const Tensor& x, const SourceLine& line) {
  const Tensor whole = is_annotated(x) ? copy(x) : x;
  compute({whole}, {}, line);
  return whole.node().values[whole.index()];
}

std::string_view bytes_in(const BufferPtr& buffer) {
  return {reinterpret_cast<const char*>(buffer->data(Access::read)),
          static_cast<size_t>(buffer->size())};
}

Variable variable_like(const Tensor& like) {
  const Variable variable(like.type());
  shard_tensor(variable, annotations_of(like.node()));
  return variable;
}

bool have_same_placement(const Tensor& a, const Tensor& b) {
  return is_annotated(a) ? is_annotated(b) && a.node().attributes == b.node().attributes
                         : !is_annotated(b);
}

Tensors placed_like(const Tensors& values, const Tensors& counterparts) {
  Tensors leaves = values;
  Tensors roots;
  Updates moves;
  for (size_t i = 0; i < values.size(); ++i) {
    if (have_same_placement(values[i], counterparts[i])) {
      roots.push_back(values[i]);
    } else {
      if (Trace::is_active()) expression_of({values[i]}, {});
      leaves[i] = moves.emplace_back(variable_like(counterparts[i]), values[i]).target;
    }
  }
  compute(roots, moves, {});
  for (Tensor& x : leaves) {
    if (x.node().op != nullptr) x = constant(x.type(), x.node().values[x.index()]);
  }
  return leaves;
}

void Tensor::read_into(void* out, int64_t count, DType dtype,
                       const std::source_location& place) const {
  if (type().elements() != count)
    throw InputError("item: {} does not have exactly one element", to_string(type()));
  if (kind_of(this->dtype()) == Kind::complex && kind_of(dtype) != Kind::complex)
    throw TypeError("{} cannot be read as {}", to_string(type()), name_of(dtype));
  compute({*this}, {}, [&] { return fmt::format("{}:{}", place.file_name(), place.line()); });
  const BufferPtr buffer = buffer_of(cast(*this, dtype));
  if (count > 0) std::memcpy(out, buffer->data(Access::read), buffer->size());
}

}  // namespace proa
