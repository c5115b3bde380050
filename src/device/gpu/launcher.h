#pragma once

#include <initializer_list>

#include "device/gpu/queue.h"

namespace proa::gpu {

// How a kernel's work is dealt out to items; see TAKE_RUN and ALONG_ROW in dialect.cpp.
struct Grid {
  int64_t rows;   // 1 in a flat kernel.
  int64_t width;  // Or the count.
  int64_t run;
  bool by_rows;
};

inline Grid flat(int64_t count, int64_t run = 1) {
  return {1, count, run, false};
}

inline Grid by_rows(int64_t rows, int64_t width, int64_t run) {
  return {rows, width, run, true};
}

// The run that every one of these extents, strides and starts is a multiple of.
int64_t run_for(std::initializer_list<int64_t> extents, std::initializer_list<View> starts = {});

// What an op's routine works with. Each routine is first rehearsed without a queue, which measures
// its scratch memory. A copy gives back the scratch that it took.
class Launcher {
 public:
  struct Types {
    std::vector<DType> inputs, outputs;
  };

  Launcher(Queue& queue, const Types& types, const Arguments& arguments);
  Launcher(const Hardware& hardware, const Types& types, int64_t& scratch_bytes);  // To rehearse.

  const Hardware& hardware() const { return hardware_; }

  bool is_rehearsal() const { return queue_ == nullptr; }

  // Waits for the device, unless it knows them already. Not in a rehearsal.
  std::span<const int32_t> read_offsets(View offsets, int64_t count) const {
    return queue_->read_indices(offsets.address, count);
  }

  View in(size_t index) const;
  View out(size_t index) const;
  View scratch(DType dtype, int64_t count);
  View fault() const;

  void launch(const Shader& shader, const Grid& grid, std::span<const Binding> bindings) const;
  void launch(const Shader& shader, const Grid& grid,
              std::initializer_list<Binding> bindings) const {
    launch(shader, grid, std::span(bindings));
  }
  void launch(const Gemm& gemm) const;

 private:
  const Hardware& hardware_;
  const Types& types_;
  Queue* queue_ = nullptr;
  const Arguments* arguments_ = nullptr;
  int64_t* scratch_bytes_ = nullptr;
  int64_t scratch_used_ = 0;
};

}  // namespace proa::gpu
