// The allocator of the paged KV cache, with prefix caching.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "generate/prompt_image.h"
#include "models/layers/cache.h"

namespace proa {

// A sequence's tokens, and the pages and state slots that it holds.
struct BlockTable {
  int32_t variant = 0;  // An index into RunnerOptions::variants.
  std::vector<int32_t> ids;
  std::vector<PromptImage> images;
  EncoderInput media;
  bool is_long = false;  // Its cached tokens have LongRoPE's long frequencies.
  int64_t computed = 0;  // How many of the ids are in the cache.
  std::vector<int32_t> pages;
  // The pages of the layers with a sliding window. One that has been given back is 0.
  std::vector<int32_t> window_pages;
  // Where other prompts are likely to branch off: at the end of the prefix that this one had in
  // common with another, and at its own end. The window before each is the last to be given back.
  std::array<int64_t, 2> branch_points{};
  // The slots of recurrent state. The first has the state after the computed ids, and a pass writes
  // to the last.
  std::vector<int32_t> slots;
};

// Hands out a cache's pages and state slots. What a finished sequence held is kept until its room
// is needed, for prompts with the same prefix. So are the pages that a sliding window has left.
class PagePool {
 public:
  // Page 0 and slot 0 are never handed out. Pages can be shared only where there are no states.
  PagePool(const CacheLayout& layout, int64_t window, int64_t slots_each);

  // Gives an empty table room for its ids, and reuses their longest cached prefix, short of the
  // last id and of at most `reusable` ids. Returns false, and leaves the table empty, if there is
  // no room. Otherwise the table must stay where it is, until keep() or release().
  bool start(BlockTable& table, int64_t reusable);

  // Starts an empty table with the cached ids of `twin`, which has the same prompt, but for the
  // prompt's last. Full pages are shared, so the caller must copy the one after them.
  bool fork(BlockTable& table, const BlockTable& twin);

  // Drops all that is kept for reuse.
  void clear();

  // Makes room for this many tokens. Returns false if there is none.
  bool grow(BlockTable& table, int64_t length);

  // Gives the table window pages up to this many tokens, for which it has grown. The layout has
  // enough for the window of each sequence, and for one pass.
  void advance_window(BlockTable& table, int64_t length);

  // These take back a table's pages and slots, and leave it its inputs. keep() saves the contents
  // for reuse.
  void keep(BlockTable& table);
  void release(BlockTable& table);

  int64_t capacity() const { return (std::ssize(pages_.users) - 1) * page_size_; }  // In tokens.

 private:
  // Pages with reference counts.
  struct Pages {
    explicit Pages(int64_t count);
    int32_t take();
    void share(int32_t page);
    void drop(int32_t page);

    std::vector<int32_t> users, free;
  };

  int64_t first_in_window(int64_t position) const;
  bool holds_window(const BlockTable& table, int64_t position) const;
  bool finish_start(BlockTable& table, const BlockTable* source);
  void trim_window(BlockTable& table, bool spares_branch_points);
  void free_window_pages(int64_t count);
  bool evict();

  int64_t page_size_, window_, slots_each_;
  Pages pages_, window_pages_;
  std::vector<int32_t> free_slots_;
  std::vector<BlockTable*> running_;
  std::list<BlockTable> kept_;  // The least recently used comes first.
};

}  // namespace proa
