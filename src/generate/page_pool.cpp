#include "generate/page_pool.h"

#include <algorithm>
#include <numeric>

#include "core/shape.h"

namespace proa {
namespace {

constexpr size_t kMostKept = 64;  // Each prompt is compared with them all.

// Low numbers go first and come back first, so that memory is touched only as it is needed.
std::vector<int32_t> stack_of(int64_t count) {
  std::vector<int32_t> numbers(count - 1);
  std::iota(numbers.rbegin(), numbers.rend(), 1);
  return numbers;
}

int32_t pop(std::vector<int32_t>& stack) {
  const int32_t top = stack.back();
  stack.pop_back();
  return top;
}

int64_t common_prefix(const BlockTable& fresh, const BlockTable& known) {
  if (fresh.variant != known.variant || fresh.media != known.media) return 0;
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

PagePool::PagePool(int64_t pages, int64_t page_size, int64_t slots, int64_t slots_each)
    : page_size_(page_size),
      slots_each_(slots_each),
      users_(pages),
      free_pages_(stack_of(pages)),
      free_slots_(stack_of(slots)) {}

bool PagePool::start(BlockTable& table, std::span<const BlockTable* const> running,
                     int64_t reusable) {
  auto continued = kept_.end();
  const BlockTable* source = nullptr;
  const auto consider = [&](const BlockTable& other, bool can_take) {
    int64_t length = std::min(common_prefix(table, other), reusable);
    const bool takes = can_take && length == other.computed;
    if (!takes) length = slots_each_ > 0 ? 0 : length / page_size_ * page_size_;
    if (length <= table.computed) return false;
    table.computed = length;
    source = &other;
    continued = kept_.end();
    return takes;
  };
  for (auto each = kept_.begin(); each != kept_.end(); ++each) {
    if (consider(*each, true)) continued = each;
  }
  for (const BlockTable* other : running) consider(*other, false);

  if (continued != kept_.end()) {
    table.pages = std::move(continued->pages);
    table.slots = std::move(continued->slots);
    kept_.erase(continued);
    source = nullptr;
  }
  return finish_start(table, source);
}

bool PagePool::fork(BlockTable& table, const BlockTable& twin) {
  table.computed = std::ssize(table.ids) - 1;
  return finish_start(table, &twin);
}

void PagePool::clear() {
  while (evict()) {
  }
}

// Shares the full pages of the computed ids with `source`, if there is one, and adds the rest.
bool PagePool::finish_start(BlockTable& table, const BlockTable* source) {
  if (source != nullptr) {
    table.pages.assign(source->pages.begin(), source->pages.begin() + table.computed / page_size_);
    for (const int32_t page : table.pages) ++users_[page];
  }
  if (grow(table, std::ssize(table.ids))) return true;
  release(table);
  return false;
}

bool PagePool::grow(BlockTable& table, int64_t length) {
  const int64_t pages = ceil_div(length, page_size_) - std::ssize(table.pages);
  const int64_t slots = slots_each_ - std::ssize(table.slots);
  while (std::ssize(free_pages_) < pages || std::ssize(free_slots_) < slots) {
    if (!evict()) return false;
  }
  for (int64_t i = 0; i < pages; ++i) users_[table.pages.emplace_back(pop(free_pages_))] = 1;
  for (int64_t i = 0; i < slots; ++i) table.slots.push_back(pop(free_slots_));
  return true;
}

void PagePool::keep(BlockTable& table) {
  if (table.computed == 0) return release(table);
  kept_.push_back(table);
  table = {table.variant, std::move(table.ids), std::move(table.images), table.media};
  if (kept_.size() > kMostKept) evict();
}

void PagePool::release(BlockTable& table) {
  for (const int32_t page : table.pages) {
    if (--users_[page] == 0) free_pages_.push_back(page);
  }
  free_slots_.insert(free_slots_.end(), table.slots.begin(), table.slots.end());
  table = {table.variant, std::move(table.ids), std::move(table.images), table.media};
}

bool PagePool::evict() {
  if (kept_.empty()) return false;
  release(kept_.front());
  kept_.pop_front();
  return true;
}

}  // namespace proa
