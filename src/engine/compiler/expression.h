// Computes lazy tensors with programs that are kept by the structure of what they compute, so that
// a loop of uncompiled ops compiles only in its first turn.
#pragma once

#include <functional>

#include "engine/compiler/options.h"

namespace proa {

// One node of an expression. A node that has its values is an operand.
struct Term {
  const Tensor* handle;  // This is any one of the node's results.
  bool is_kept = false;
};

// Nodes, by rising serial number. Any that lacks values has its inputs among them.
using Expression = std::vector<Term>;

// Tells whether one program can serve every expression of this structure.
bool can_reuse_program(const Expression& expression, const CompileOptions& options);

// Returns the values of the kept terms, in order. Unless the program is brief, it runs inside
// `long_run`, during which the terms may change.
std::vector<BufferPtr> run_reused_program(const Expression& expression,
                                          const CompileOptions& options,
                                          void (*long_run)(const std::function<void()>& run));

}  // namespace proa
