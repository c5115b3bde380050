// The allocator of the paged KV cache, with prefix caching.
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "generate/prompt_image.h"

namespace proa {

// A sequence's tokens, and the pages and state slots that it holds.
struct BlockTable {
  int32_t variant = 0;  // An index into RunnerOptions::variants.
  std::vector<int32_t> ids;
  std::vector<PromptImage> images;
  EncoderInput media;
  int64_t computed = 0;  // How many of the ids are in the cache.
  std::vector<int32_t> pages;
  // The slots of recurrent state. The first has the state after the computed ids, and a pass writes
  // to the last.
  std::vector<int32_t> slots;
};

// Hands out a cache's pages and state slots. What a finished sequence held is kept until its room
// is needed, for prompts with the same prefix.
class PagePool {
 public:
  // Page 0 and slot 0 are never handed out. Pages can be shared only where there are no states.
  PagePool(int64_t pages, int64_t page_size, int64_t slots, int64_t slots_each);

  // Gives an empty table room for its ids, and reuses their longest cached prefix, short of the
  // last id and of at most `reusable` ids. Returns false, and leaves the table empty, if there is
  // no room.
  bool start(BlockTable& table, std::span<const BlockTable* const> running, int64_t reusable);

  // Gives an empty table the cached ids of `twin`, which has the same prompt, but for the prompt's
  // last. Full pages are shared, so the caller must copy the one after them. Returns false, and
  // leaves the table empty, if there is no room.
  bool fork(BlockTable& table, const BlockTable& twin);

  // Drops all that is kept for reuse.
  void clear();

  // Makes room for this many tokens. Returns false if there is none.
  bool grow(BlockTable& table, int64_t length);

  // These take back a table's pages and slots, and leave it its inputs. keep() saves the contents
  // for reuse.
  void keep(BlockTable& table);
  void release(BlockTable& table);

  int64_t capacity() const { return (std::ssize(users_) - 1) * page_size_; }  // In tokens.

 private:
  bool finish_start(BlockTable& table, const BlockTable* source);
  bool evict();

  int64_t page_size_, slots_each_;
  std::vector<int32_t> users_;  // Each page's reference count.
  std::vector<int32_t> free_pages_, free_slots_;
  std::list<BlockTable> kept_;  // The least recently used comes first.
};

}  // namespace proa
