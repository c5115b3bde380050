#include "engine/compiler/expression.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "core/host_memory.h"
#include "core/watched_file.h"
#include "engine/compiler/evaluate.h"
#include "engine/compiler/program.h"
#include "engine/ops/creation.h"
#include "engine/ops/movement.h"

namespace proa {
namespace {

// A thread drops its programs when they have this many terms in all, each counting as a few more.
constexpr size_t kMostTerms = 1 << 15;
constexpr size_t kTermsOfAProgram = 32;

// A program within both of these is over before another thread could have made use of the wait.
constexpr int64_t kBriefBytes = 1 << 18;
constexpr double kBriefFlops = 1e6;

bool is_operand(const Node& node) {
  return !node.values.empty();
}

// A plain number is an operand too, so that a loop may change it. The passes need to see 0 and 1.
bool is_number_operand(const Node& node) {
  if (node.op != &op::full || kind_of(node.types[0].dtype) == Kind::complex) return false;
  const auto value = fill_value<double>(node.attributes);
  return value != 1 && std::bit_cast<uint64_t>(value) != 0;
}

size_t position_in(const Expression& expression, const Tensor& x) {
  return std::ranges::lower_bound(expression, x.node().serial, {},
                                  [](const Term& term) { return term.handle->node().serial; }) -
         expression.begin();
}

// All that an expression's program depends on, as a list of integers.
class Structure {
 public:
  explicit Structure(const Expression& expression) {
    words_.reserve(16 * expression.size());
    for (const auto& [handle, is_kept] : expression) {
      const Node& node = handle->node();
      add(int64_t{is_kept});
      if (is_operand(node) || is_number_operand(node)) {
        add(int64_t{is_operand(node)});  // No op has either number as its address.
        add(std::ssize(node.types));
        for (const TensorType& type : node.types) {
          add(type.dtype);
          add(type.shape);
        }
        continue;
      }
      add(std::bit_cast<int64_t>(node.op));
      add(std::ssize(node.inputs));
      for (const Tensor& input : node.inputs) {
        add(static_cast<int64_t>(position_in(expression, input)));
        add(int64_t{input.index()});
      }
      add(std::ssize(node.attributes.entries()));
      for (const auto& [name, value] : node.attributes.entries()) {
        add(std::bit_cast<int64_t>(name.data()));
        add(static_cast<int64_t>(value.index()));
        std::visit([this](const auto& each) { this->add(each); }, value);
      }
    }
  }

  bool operator<(const Structure& other) const {
    if (words_.size() != other.words_.size()) return words_.size() < other.words_.size();
    return std::memcmp(words_.data(), other.words_.data(), words_.size() * sizeof(int64_t)) < 0;
  }

 private:
  void add(int64_t word) { words_.push_back(word); }
  void add(double real) { add(std::bit_cast<int64_t>(real)); }
  void add(DType dtype) { add(static_cast<int64_t>(dtype)); }
  void add(const Shape& list) {
    add(std::ssize(list));
    words_.insert(words_.end(), list.begin(), list.end());
  }
  [[noreturn]] static void add(const Subgraph& /*graph*/) {
    throw Error("a program that holds a subgraph cannot be reused");
  }

  std::vector<int64_t> words_;
};

// A program over variables that borrow the memory of each run's operands and results.
class ReusedProgram {
 public:
  ReusedProgram(const Expression& expression, CompileOptions options)
      : program_(compile(expression, std::move(options))) {}

  bool is_brief() const {
    return program_.cost().moved_bytes <= kBriefBytes && program_.cost().flops <= kBriefFlops;
  }

  std::vector<BufferPtr> new_results() const {
    std::vector<BufferPtr> results;
    results.reserve(results_.size());
    for (const BufferPtr& like : results_) results.push_back(recycled_buffer(like->size()));
    return results;
  }

  void run(const std::vector<BufferPtr>& operands, const std::vector<BufferPtr>& results) {
    lend(operands, operands_, Access::read);
    lend(results, results_, Access::write);
    if (!is_brief()) return program_.run();
    // The device's arena may be taken by another thread's long program.
    thread_local Workspace arena;
    program_.run_within(arena.reserve(program_.cost().arena_bytes));
    WatchedFile::require_unchanged();
  }

 private:
  static void lend(const std::vector<BufferPtr>& owners, const std::vector<BufferPtr>& borrowers,
                   Access access) {
    for (size_t i = 0; i < owners.size(); ++i)
      *borrowers[i] = Buffer::borrowed(nullptr, owners[i]->data(access), owners[i]->size());
  }

  static Variable add_variable(std::vector<BufferPtr>& list, const TensorType& type) {
    Variable variable(type);
    list.push_back(variable.node().values[0]);
    return variable;
  }

  Program compile(const Expression& expression, CompileOptions options) {
    const LazyScope lazy;
    std::vector<Tensors> made;
    Updates updates;
    for (const auto& [handle, is_kept] : expression) {
      const Node& node = handle->node();
      Tensors results;
      if (is_operand(node)) {
        for (const TensorType& type : node.types) results.push_back(add_variable(operands_, type));
      } else if (is_number_operand(node)) {
        results = {broadcast_to(add_variable(operands_, {handle->dtype(), {}}), handle->shape())};
      } else {
        Tensors inputs;
        for (const Tensor& x : node.inputs)
          inputs.push_back(made[position_in(expression, x)][x.index()]);
        results = emit(*node.op, std::move(inputs), node.attributes);
      }
      for (size_t i = 0; is_kept && i < results.size(); ++i)
        updates.push_back({add_variable(results_, results[i].type()), results[i]});
      made.push_back(std::move(results));
    }
    // What it folded would be held for as long as the program is.
    options.disabled_passes.emplace_back("fold_constants");
    return {updates, options, KnownValues::recompute};
  }

  std::vector<BufferPtr> operands_, results_;
  Program program_;
};

// Each thread has its own, since a program borrows for one run at a time.
std::shared_ptr<ReusedProgram> program_for(const Expression& expression,
                                           const CompileOptions& options) {
  thread_local std::map<Structure, std::shared_ptr<ReusedProgram>> programs;
  thread_local size_t terms = 0;
  Structure structure(expression);
  if (const auto known = programs.find(structure); known != programs.end()) return known->second;
  if (terms > kMostTerms) {
    programs.clear();
    terms = 0;
  }
  auto program = std::make_shared<ReusedProgram>(expression, options);
  terms += expression.size() + kTermsOfAProgram;
  return programs[std::move(structure)] = std::move(program);
}

std::vector<BufferPtr> operands_of(const Expression& expression) {
  std::vector<BufferPtr> operands;
  operands.reserve(expression.size());
  for (const Term& term : expression) {
    const Node& node = term.handle->node();
    if (is_operand(node)) {
      for (const BufferPtr& value : node.values) operands.emplace_back(value)->data(Access::read);
    } else if (is_number_operand(node)) {
      visit_dtype(node.types[0].dtype, [&]<class T>(T) {
        const T number = fill_value<T>(node.attributes);
        std::memcpy(operands.emplace_back(recycled_buffer(sizeof number))->data(), &number,
                    sizeof number);
      });
    }
  }
  return operands;
}

}  // namespace

// A GPU gains more from folding small ops on the host, and a mesh's programs depend on placements.
bool can_reuse_program(const Expression& expression, const CompileOptions& options) {
  const auto holds_subgraph = [](const Term& term) {
    return std::ranges::any_of(term.handle->node().attributes.entries(), [](const auto& entry) {
      return std::holds_alternative<Subgraph>(entry.value);
    });
  };
  return options.device == &cpu() && !Axis::any_exists() &&
         std::ranges::none_of(expression, holds_subgraph);
}

std::vector<BufferPtr> run_reused_program(const Expression& expression,
                                          const CompileOptions& options,
                                          void (*long_run)(const std::function<void()>& run)) {
  const std::shared_ptr<ReusedProgram> program = program_for(expression, options);
  const std::vector<BufferPtr> operands = operands_of(expression);
  std::vector<BufferPtr> results = program->new_results();
  const auto run = [&] { program->run(operands, results); };
  program->is_brief() ? run() : long_run(run);
  return results;
}

}  // namespace proa
