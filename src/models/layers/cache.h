// The paged KV cache and the recurrent states, as the layers use them.
#pragma once

#include <map>
#include <string>

#include "engine/ops/paged.h"

namespace proa {

class Axis;

// A cache's size and type, which all layers share.
struct CacheLayout {
  int64_t pages = 1;
  int64_t page_size = 16;    // In tokens.
  int64_t states = 1;        // State slots, each for one sequence's recurrent state.
  DType dtype = DType::f32;  // Of the rows, as StoredRows has them. States are float32.
  Axis* heads = nullptr;     // The axis that the heads are sharded over.
  // If not 0, layers with a sliding window have this many pages, with block tables of their own.
  int64_t window_pages = 0;
  bool is_on_host = false;  // It then takes memory only as it fills.
};

// Holds the keys, values and states of many sequences, under names that the layers choose. Each
// entry is made when a pass first asks for it.
class Cache {
 public:
  // The rows of all pages, with their scales if they are quantized.
  struct Pool {
    Variable rows, scales;
    bool is_windowed = false;
  };

  explicit Cache(const CacheLayout& chosen) : layout(chosen) {}

  // Returns a pool with a row of this shape for every `rate` tokens of every page. `window`, unless
  // it is 0, is how many of a sequence's last tokens are read from it.
  const Pool& pool(const std::string& name, Shape row, int64_t rate, int64_t window);

  // Returns a recurrent state of this shape for every state slot. Each pass replaces it.
  const Variable& state(const std::string& name, Shape shape);

  // Returns `length` rows of this shape for every state slot, which a sequence's first pass writes.
  const Variable& encoder_pool(const std::string& name, Shape row, int64_t length);

  // Whether a pass may start at any earlier token. Otherwise it goes on, or starts at the first.
  bool can_rewind() const { return states_.empty(); }

  // What the entries so far need: a page size that is a multiple of this, and this much on a rank.
  int64_t page_multiple() const { return page_multiple_; }
  double bytes_per_token() const { return bytes_per_token_; }

  // The widest window of any pool, and the part of bytes_per_token() that such pools take.
  int64_t window() const { return window_; }
  double window_bytes_per_token() const { return window_bytes_per_token_; }

  int64_t state_bytes() const;

  // Returns the updates that make one page a copy of another, in each pool. Both are int32 [2]: a
  // page, and a window page.
  Updates copy_page(const Tensor& from, const Tensor& to) const;

  const CacheLayout layout;

 private:
  Variable make(const TensorType& type) const;

  int64_t page_multiple_ = 1;
  int64_t window_ = 0;
  double bytes_per_token_ = 0;
  double window_bytes_per_token_ = 0;
  std::map<std::string, Pool> pools_;
  std::map<std::string, Variable> states_;
};

// Reads and writes a cache in one pass, and collects the updates.
class CacheAccess {
 public:
  // Each batch slot reads its state from one state slot, and writes it to another or to the same.
  // `window_pages` is like the batch slots' pages, if the layout has such.
  CacheAccess(Cache& cache, BatchSlots batch_slots, Tensor window_pages, Tensor old_slots,
              Tensor new_slots);

  // The block tables of a layer with this sliding window, or with none.
  const BatchSlots& batch_slots(int64_t window = 0) const {
    return window > 0 ? windowed_slots_ : batch_slots_;
  }
  int64_t page_size() const { return cache_.layout.page_size; }

  // Writes the same number of rows for each batch slot, one for every `rate` tokens. The first is
  // the one that the slot's first token counts towards. Returns the whole pool.
  StoredRows write(const std::string& name, const Tensor& rows, int64_t rate = 1,
                   int64_t window = 0);

  // These read and write each batch slot's state, [slots, shape...]. It is zeros at the start of a
  // sequence.
  Tensor read_state(const std::string& name, const Shape& shape);
  void write_state(const std::string& name, const Tensor& states);

  // The cross-attention keys or values of all sequences. `rows`, unless empty, are those of the
  // pass's only sequence, and are written first.
  StoredRows encoder_rows(const std::string& name, const Tensor& rows, const Shape& row,
                          int64_t length);

  // Returns the block tables that let each token attend to all of its sequence's rows in that pool.
  BatchSlots over_encoder_rows(int64_t tokens, int64_t length) const;

  Updates updates;

 private:
  const Tensor& places(int64_t rows, int64_t rate, int64_t window);

  Cache& cache_;
  BatchSlots batch_slots_, windowed_slots_;
  Tensor old_slots_, new_slots_;
  std::map<std::pair<int64_t, bool>, Tensor> places_;  // By rate, and whether there is a window.
};

}  // namespace proa
