// The compiler's passes. They are in passes/, whose files say what each does.
#pragma once

#include "engine/compiler/options.h"
#include "engine/graph/graph.h"

namespace proa {

namespace pass {
void simplify(Graph& graph, const CompileOptions& options);
void fold_constants(Graph& graph, const CompileOptions& options);
void share_subexpressions(Graph& graph, const CompileOptions& options);
void remove_dead_code(Graph& graph, const CompileOptions& options);
void merge_forward(Graph& graph, const CompileOptions& options);
void fold_scales(Graph& graph, const CompileOptions& options);
void accumulate(Graph& graph, const CompileOptions& options);
void join_products(Graph& graph, const CompileOptions& options);
void join_low_rank(Graph& graph, const CompileOptions& options);
void join_rotations(Graph& graph, const CompileOptions& options);
void narrow(Graph& graph, const CompileOptions& options);
void recompute(Graph& graph, const CompileOptions& options);
void recompute_elementwise(Graph& graph, const CompileOptions& options);
void int8(Graph& graph, const CompileOptions& options);
void join_casts(Graph& graph, const CompileOptions& options);
void fuse(Graph& graph, const CompileOptions& options);
void fuse_horizontally(Graph& graph, const CompileOptions& options);
}  // namespace pass

// Returns the names that CompileOptions::disabled_passes may hold.
std::vector<std::string_view> pass_names();

// Tells whether a pass is neither turned off nor refused by the device.
bool is_enabled(const CompileOptions& options, std::string_view pass_name);

// Tells whether the values around products are stored in 16 bits.
bool stores_narrow(const CompileOptions& options);

// Runs the enabled passes. If PROA_DUMP names a folder, the graph is written there after each.
void optimize(Graph& graph, const CompileOptions& options);

// Writes one stage of this thread's latest compilation, if PROA_DUMP is set.
void dump(std::string_view stage, const std::function<std::string()>& text);

}  // namespace proa
