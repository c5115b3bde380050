#include "generate/page_pool.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/shape.h"

namespace proa {
namespace {

constexpr size_t kMostKept = 64;  // Each prompt is compared with them all.

// Low numbers go first and come back first, so that memory is touched only as it is needed.
std::vector<int32_t> stack_of(int64_t count) {
  std::vector<int32_t> numbers(std::max<int64_t>(count - 1, 0));
  std::iota(numbers.rbegin(), numbers.rend(), 1);
  return numbers;
}

int32_t pop(std::vector<int32_t>& stack) {
  const int32_t top = stack.back();
  stack.pop_back();
  return top;
}

BlockTable inputs_of(BlockTable table) {
  return {table.variant, std::move(table.ids), std::move(table.images), table.media, table.is_long};
}

int64_t common_prefix(const BlockTable& fresh, const BlockTable& known) {
  if (fresh.variant != known.variant || fresh.media != known.media ||
      fresh.is_long != known.is_long)
    return 0;
  // All images have the same ids, so a prefix ends at the first image that differs.
  size_t alike = fresh.ids.size() - 1;
  const auto [own, other] = std::ranges::mismatch(fresh.images, known.images);
  if (own != fresh.images.end()) alike = std::min<size_t>(alike, own->start);
  if (other != known.images.end()) alike = std::min<size_t>(alike, other->start);
  const std::span wanted = std::span(fresh.ids).first(alike);
  return std::ranges::mismatch(wanted, std::span(known.ids).first(known.computed)).in1 -
         wanted.begin();
}

}  // namespace

PagePool::Pages::Pages(int64_t count) : users(count), free(stack_of(count)) {}

int32_t PagePool::Pages::take() {
  users[free.back()] = 1;
  return pop(free);
}

void PagePool::Pages::share(int32_t page) {
  if (page != 0) ++users[page];
}

void PagePool::Pages::drop(int32_t page) {
  if (page != 0 && --users[page] == 0) free.push_back(page);
}

PagePool::PagePool(const CacheLayout& layout, int64_t window, int64_t slots_each)
    : page_size_(layout.page_size),
      window_(layout.window_pages > 0 ? window : 0),
      slots_each_(slots_each),
      pages_(layout.pages),
      window_pages_(layout.window_pages),
      free_slots_(stack_of(layout.states)) {}

// The first page that the token at this position reads in a layer with a window.
int64_t PagePool::first_in_window(int64_t position) const {
  return std::max<int64_t>(position + 1 - window_, 0) / page_size_;
}

bool PagePool::holds_window(const BlockTable& table, int64_t position) const {
  if (window_ == 0) return true;
  const std::span before = std::span(table.window_pages).first(ceil_div(position, page_size_));
  return std::ranges::count(before.subspan(first_in_window(position)), 0) == 0;
}

bool PagePool::start(BlockTable& table, int64_t reusable) {
  auto continued = kept_.end();
  const BlockTable* source = nullptr;
  int64_t longest_common = 0;
  const auto consider = [&](const BlockTable& other, bool can_take) {
    int64_t length = std::min(common_prefix(table, other), reusable);
    longest_common = std::max(longest_common, length);
    const bool takes = can_take && length == other.computed;
    if (!takes) length = slots_each_ > 0 ? 0 : length / page_size_ * page_size_;
    while (length > table.computed && !holds_window(other, length)) length -= page_size_;
    if (length <= table.computed) return false;
    table.computed = length;
    source = &other;
    continued = kept_.end();
    return takes;
  };
  for (auto each = kept_.begin(); each != kept_.end(); ++each) {
    if (consider(*each, true)) continued = each;
  }
  for (const BlockTable* other : running_) consider(*other, false);

  table.branch_points = {longest_common, std::ssize(table.ids)};
  if (continued != kept_.end()) {
    table.pages = std::move(continued->pages);
    table.window_pages = std::move(continued->window_pages);
    table.branch_points[0] = continued->branch_points[0];
    table.slots = std::move(continued->slots);
    kept_.erase(continued);
    source = nullptr;
  }
  return finish_start(table, source);
}

bool PagePool::fork(BlockTable& table, const BlockTable& twin) {
  const int64_t computed = std::ssize(table.ids) - 1;
  if (!holds_window(twin, computed)) return false;
  table.computed = computed;
  table.branch_points = twin.branch_points;
  if (!finish_start(table, &twin)) return false;
  advance_window(table, computed);
  if (holds_window(twin, computed)) return true;
  release(table);  // The page to copy was given back to make room.
  return false;
}

void PagePool::clear() {
  while (evict()) {
  }
}

// Shares the full pages of the computed ids with `source`, if there is one, and adds the rest.
bool PagePool::finish_start(BlockTable& table, const BlockTable* source) {
  if (source != nullptr) {
    const int64_t full = table.computed / page_size_;
    table.pages.assign(source->pages.begin(), source->pages.begin() + full);
    for (const int32_t page : table.pages) pages_.share(page);
    table.window_pages.assign(source->window_pages.begin(),
                              source->window_pages.begin() + (window_ > 0 ? full : 0));
    for (const int32_t page : table.window_pages) window_pages_.share(page);
  }
  running_.push_back(&table);
  if (grow(table, std::ssize(table.ids))) return true;
  release(table);
  return false;
}

bool PagePool::grow(BlockTable& table, int64_t length) {
  const int64_t pages = ceil_div(length, page_size_) - std::ssize(table.pages);
  const int64_t slots = slots_each_ - std::ssize(table.slots);
  while (std::ssize(pages_.free) < pages || std::ssize(free_slots_) < slots) {
    if (!evict()) return false;
  }
  for (int64_t i = 0; i < pages; ++i) table.pages.push_back(pages_.take());
  for (int64_t i = 0; i < slots; ++i) table.slots.push_back(pop(free_slots_));
  return true;
}

void PagePool::advance_window(BlockTable& table, int64_t length) {
  if (window_ == 0) return;
  const int64_t pages = std::min(ceil_div(length, page_size_), std::ssize(table.pages));
  free_window_pages(pages - std::ssize(table.window_pages));
  while (std::ssize(table.window_pages) < pages) table.window_pages.push_back(window_pages_.take());
}

void PagePool::trim_window(BlockTable& table, bool spares_branch_points) {
  const int64_t first_needed = first_in_window(table.computed);
  for (int64_t i = 0; i < first_needed; ++i) {
    // A prefix is reused by whole pages, and a template may rewrite a prompt's last tokens.
    const auto is_before = [&](int64_t point) {
      return i >= first_in_window(point - 2 * page_size_) && i * page_size_ < point;
    };
    if (!spares_branch_points || std::ranges::none_of(table.branch_points, is_before))
      window_pages_.drop(std::exchange(table.window_pages[i], 0));
  }
}

// What is least likely to be reused goes first.
void PagePool::free_window_pages(int64_t count) {
  const auto is_short = [&] { return std::ssize(window_pages_.free) < count; };
  const auto trim_running = [&](bool spares_branch_points) {
    for (BlockTable* table : running_) {
      if (is_short()) trim_window(*table, spares_branch_points);
    }
  };
  for (BlockTable& table : kept_) {
    if (is_short()) trim_window(table, true);
  }
  trim_running(true);
  while (is_short() && evict()) {
  }
  trim_running(false);
  if (is_short()) throw Error("the cache has too few pages for the sliding window");
}

void PagePool::keep(BlockTable& table) {
  if (table.computed == 0) return release(table);
  std::erase(running_, &table);
  kept_.push_back(table);
  table = inputs_of(std::move(table));
  if (kept_.size() > kMostKept) evict();
}

void PagePool::release(BlockTable& table) {
  std::erase(running_, &table);
  for (const int32_t page : table.pages) pages_.drop(page);
  for (const int32_t page : table.window_pages) window_pages_.drop(page);
  free_slots_.insert(free_slots_.end(), table.slots.begin(), table.slots.end());
  table = inputs_of(std::move(table));
}

bool PagePool::evict() {
  if (kept_.empty()) return false;
  release(kept_.front());
  kept_.pop_front();
  return true;
}

}  // namespace proa
