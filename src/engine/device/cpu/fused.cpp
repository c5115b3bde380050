// Runs a fused region a tile at a time through precompiled loops. A tile's intermediates stay in
// L1, so the region costs one pass over memory, and users need no compiler.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/threads.h"
#include "engine/device/cpu/idioms.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/cpu/loops.h"
#include "engine/device/cpu/strided.h"
#include "engine/graph/graph.h"
#include "engine/ops/complex.h"
#include "engine/ops/creation.h"
#include "engine/ops/fused.h"
#include "engine/ops/reduce.h"

namespace proa::cpu_kernels {
namespace {

constexpr int64_t kTile = 512;

// A transpose is read a band of rows at a time, so that it uses each cache line whole. This is
// the band's height, unless it would then hold more than so many elements.
constexpr int64_t kBandRows = 32;
constexpr int64_t kLargestBand = 1 << 19;

// Operands of this size in all are unlikely to be in a cache.
constexpr int64_t kUncachedBytes = 32 << 20;

// Where a value of the region lives.
struct Slot {
  enum class Home { tile, band, input, output } home = Home::tile;
  int64_t index = 0;  // This is an argument's index, or else an offset in bytes.
  int64_t element_size = 0;

  bool operator==(const Slot&) const = default;
};

// Some bytes of an argument's tile.
struct Stretch {
  Slot slot;
  int64_t begin, end;
};

struct Step {
  std::vector<Slot> inputs;
  Slot output;
  Loop loop = nullptr;                  // An elementwise op,
  std::optional<StridedReader> reader;  // or a movement op or a constant, or else a sum of rows.
  std::array<std::byte, 16> constant{};
  bool once = false;                // Its tile is the same throughout a task.
  bool is_whole = false;            // It makes a task's whole share of its result at the start.
  std::vector<Stretch> prefetches;  // These are of the next tile.
};

class Region {
 public:
  explicit Region(const Graph& body) {
    std::vector<Slot> slots(body.values.size());
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      slots[body.inputs[i]] = {Slot::Home::input, static_cast<int64_t>(i)};
    }
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      slots[body.outputs[i]] = {Slot::Home::output, static_cast<int64_t>(i)};
    }
    for (size_t id = 0; id < slots.size(); ++id) {
      slots[id].element_size = size_of(body.values[id].type.dtype);
    }
    const std::vector<Shortcut> code = with_idioms(body);
    for (const Shortcut& each : code) add_step(body, *each.instruction, each.loop);
    grain_ = round_up(grain_, row_);
    for (size_t i = 0; i < steps_.size(); ++i) place(steps_[i], code[i], slots);
    share_out_prefetches();
  }

  // An output may replace an input that no later step reads, and that none reads out of order.
  std::vector<InPlace> in_place() const {
    std::vector<InPlace> pairs;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& writer = steps_[i];
      if (writer.output.home != Slot::Home::output || writer.loop == nullptr) continue;
      for (size_t j = 0; j <= i; ++j) {
        for (const Slot& slot : steps_[j].inputs) {
          if (slot.home == Slot::Home::input && !needed_beyond(slot.index, i)) {
            pairs.push_back({static_cast<int>(slot.index), static_cast<int>(writer.output.index)});
          }
        }
      }
    }
    return pairs;
  }

  void operator()(const Arguments& arguments) const {
    parallel_ranges(elements_, grain_, [&](int64_t begin, int64_t end) {
      thread_local Workspace memory;
      std::byte* tiles = memory.reserve(tile_bytes_);
      for (int64_t first = begin; first < end; first += kTile) {
        for (const Step& step : steps_) {
          if (first + 2 * kTile <= end) prefetch(step, arguments, first + kTile);
          if ((step.once || step.is_whole) && first != begin) continue;
          run(step, arguments, tiles, begin, first,
              step.is_whole ? end - begin : std::min(kTile, end - first));
        }
      }
    });
  }

 private:
  void add_step(const Graph& body, const Instruction& instruction, Loop idiom) {
    const Op& op = *instruction.op;
    const TensorType& result = body.type(instruction.outputs[0]);
    Step& step = steps_.emplace_back();
    if (&op == &op::sum) {
      row_ = body.type(instruction.inputs[0]).shape.back();
      elements_ = result.elements() * row_;
      return;
    }
    elements_ = result.elements();
    if (&op == &op::full) {
      step.reader.emplace(result, Layout{0, Shape(result.shape.size())});
      visit_dtype(part_dtype(result.dtype), [&]<class T>(T) {
        const T value = fill_value<T>(instruction.attributes);
        std::memcpy(step.constant.data(), &value, sizeof value);
      });
    } else if (op.layout != nullptr) {
      step.reader.emplace(
          result, op.layout(body.type(instruction.inputs[0]).shape, instruction.attributes));
    } else {
      step.loop = idiom != nullptr
                      ? idiom
                      : find_loop(op, body.type(instruction.inputs.back()).dtype, result.dtype);
    }
    if (!step.reader || !step.reader->transposes()) return;
    const int64_t length = step.reader->row_length();
    const int64_t rows = std::min(kBandRows, kLargestBand / length);
    if (rows > 1) grain_ = round_up(std::max(kGrain, rows * length), length);
  }

  void place(Step& step, const Shortcut& source, std::vector<Slot>& slots) {
    Slot& output = slots[source.instruction->outputs[0]];
    step.is_whole = step.reader && (output.home == Slot::Home::output ||
                                    (step.reader->transposes() && grain_ <= kLargestBand));
    if (output.home == Slot::Home::tile) {
      step.once = step.reader && step.reader->repeats_every(kTile);
      if (step.is_whole) output.home = Slot::Home::band;
      output.index = tile_bytes_;
      tile_bytes_ += round_up(step.is_whole ? std::min(grain_, elements_) : kTile, kTile) *
                     output.element_size;
    }
    step.output = output;
    for (const ValueId input : source.inputs) step.inputs.push_back(slots[input]);
  }

  // Memory would otherwise be idle during the steps that work from tile to tile.
  void share_out_prefetches() {
    std::vector<Slot> streams;
    int64_t bytes = 0;
    const auto note = [&](const Slot& slot) {
      if (slot.home < Slot::Home::input || std::ranges::count(streams, slot) > 0) return;
      bytes += elements_ * streams.emplace_back(slot).element_size;
    };
    std::vector<Step*> per_tile;
    for (Step& step : steps_) {
      if (!step.once && !step.is_whole) per_tile.push_back(&step);
      if (step.loop == nullptr) continue;
      std::ranges::for_each(step.inputs, note);
      note(step.output);
    }
    const int64_t count = std::ssize(per_tile);
    if (bytes < kUncachedBytes || count < 2) return;
    for (const Slot& slot : streams) {
      const int64_t lines = kTile * slot.element_size / kCacheLine;
      for (int64_t i = 0; i < count; ++i)
        per_tile[i]->prefetches.push_back(
            {slot, lines * i / count * kCacheLine, lines * (i + 1) / count * kCacheLine});
    }
  }

  static std::byte* in_argument(const Slot& slot, const Arguments& arguments, int64_t element) {
    const auto* list = slot.home == Slot::Home::input ? arguments.inputs : arguments.outputs;
    return list[slot.index] + element * slot.element_size;
  }

  // GCC drops a call that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] static void prefetch(const Step& step, const Arguments& arguments,
                                              int64_t first) {
    for (const auto& [slot, begin, end] : step.prefetches) {
      for (int64_t at = begin; at < end; at += kCacheLine)
        __builtin_prefetch(in_argument(slot, arguments, first) + at);
    }
  }

  bool needed_beyond(int64_t input, size_t last_step) const {
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (const Slot& slot : steps_[i].inputs) {
        const bool reads = slot.home == Slot::Home::input && slot.index == input;
        if (reads && (i > last_step || steps_[i].reader)) return true;
      }
    }
    return false;
  }

  void run(const Step& step, const Arguments& arguments, std::byte* tiles, int64_t begin,
           int64_t first, int64_t count) const {
    const auto address = [&](const Slot& slot, int64_t element) {
      if (slot.home == Slot::Home::tile) return tiles + slot.index;
      if (slot.home == Slot::Home::band)
        return tiles + slot.index + (element - begin) * slot.element_size;
      return in_argument(slot, arguments, element);
    };
    if (step.loop != nullptr) {
      std::array<const void*, 4> in{};
      for (size_t i = 0; i < step.inputs.size(); ++i) in[i] = address(step.inputs[i], first);
      step.loop(in.data(), address(step.output, first), count);
    } else if (step.reader) {
      const std::byte* source =
          step.inputs.empty() ? step.constant.data() : address(step.inputs[0], 0);
      step.reader->read(source, first, count, address(step.output, first));
    } else {
      sum_rows(reinterpret_cast<const float*>(address(step.inputs[0], first)), first, count,
               arguments.out<float>(step.output.index));
    }
  }

  void sum_rows(const float* values, int64_t first, int64_t count, float* sums) const {
    for (const int64_t end = first + count; first < end;) {
      const int64_t run = std::min(end - first, row_ - first % row_);
      float& sum = sums[first / row_];
      sum = static_cast<float>((first % row_ == 0 ? 0 : sum) + sum_floats(values, run));
      first += run;
      values += run;
    }
  }

  std::vector<Step> steps_;
  int64_t elements_ = 0;
  int64_t row_ = 1;  // A task takes whole rows.
  int64_t grain_ = kGrain;
  int64_t tile_bytes_ = 0;
};

Kernel region_kernel(const Graph& body) {
  Region region(body);
  std::vector<InPlace> in_place = region.in_place();
  return {std::move(region), std::move(in_place)};
}

Prepared prepare_fused(const Call& call) {
  return region_kernel(call.attributes[attr::body]);
}

const Registration kFusedKernel{op::fused, prepare_fused};

}  // namespace

Prepared prepare_single_step(const Call& call) {
  return region_kernel(body_of(call));
}

}  // namespace proa::cpu_kernels
