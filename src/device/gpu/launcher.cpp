#include "device/gpu/launcher.h"

#include <algorithm>
#include <utility>

namespace proa::gpu {
namespace {

constexpr int64_t kRun = 4;
constexpr int64_t kWarp = 32;
constexpr int64_t kRunsOfAWarp = 4 * kWarp;  // A longer row gets a whole group.

}  // namespace

int64_t run_for(std::initializer_list<int64_t> extents, std::initializer_list<View> starts) {
  const bool fits =
      std::ranges::all_of(extents, [](int64_t extent) { return extent % kRun == 0; }) &&
      std::ranges::all_of(starts,
                          [](View at) { return at.address % (kRun * size_of(at.dtype)) == 0; });
  return fits ? kRun : 1;
}

Launcher::Launcher(Queue& queue, const Types& types, const Arguments& arguments)
    : hardware_(queue.driver().hardware()), types_(types), queue_(&queue), arguments_(&arguments) {}

Launcher::Launcher(const Hardware& hardware, const Types& types, int64_t& scratch_bytes)
    : hardware_(hardware), types_(types), scratch_bytes_(&scratch_bytes) {}

View Launcher::in(size_t index) const {
  return {types_.inputs[index], queue_ != nullptr ? address_of(arguments_->in(index)) : 0};
}

View Launcher::out(size_t index) const {
  return {types_.outputs[index], queue_ != nullptr ? address_of(arguments_->out(index)) : 0};
}

View Launcher::scratch(DType dtype, int64_t count) {
  const int64_t bytes = round_up(count * size_of(dtype), kCacheLine);
  const int64_t offset = std::exchange(scratch_used_, scratch_used_ + bytes);
  if (queue_ != nullptr) return {dtype, address_of(arguments_->scratch) + offset};
  *scratch_bytes_ = std::max(*scratch_bytes_, scratch_used_);
  return {dtype, 0};
}

View Launcher::fault() const {
  return queue_ != nullptr ? queue_->fault() : View{DType::i64, 0};
}

void Launcher::launch(const Shader& shader, const Grid& grid,
                      std::span<const Binding> bindings) const {
  if (queue_ == nullptr) return;
  thread_local std::vector<Binding> all;
  all.assign(bindings.begin(), bindings.end());
  all.push_back({"RUN", Fixed{grid.run}});
  if (grid.by_rows) {
    const int64_t lanes = grid.width <= kRunsOfAWarp * grid.run ? kWarp : kGroupSize;
    all.insert(all.end(), {{"rows", grid.rows}, {"width", grid.width}, {"LANES", Fixed{lanes}}});
    queue_->launch(shader, ceil_div(grid.rows * lanes, kGroupSize), all);
  } else {
    all.push_back({"count", grid.width});
    queue_->launch(shader, ceil_div(grid.width, grid.run * kGroupSize), all);
  }
}

void Launcher::launch(const Gemm& gemm) const {
  if (queue_ != nullptr) queue_->driver().queue_gemm(gemm);
}

}  // namespace proa::gpu
