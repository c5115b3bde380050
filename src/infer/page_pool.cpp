#include "infer/page_pool.h"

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

int64_t common_start(const Holding& fresh, const Holding& known) {
  if (fresh.variant != known.variant) return 0;
  // All images have the same ids.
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

bool PagePool::start(Holding& holding, std::span<const Holding* const> running) {
  auto continued = kept_.end();
  const Holding* source = nullptr;
  const auto consider = [&](const Holding& other, bool can_take) {
    int64_t length = common_start(holding, other);
    const bool takes = can_take && length == other.computed;
    if (!takes) length = slots_each_ > 0 ? 0 : length / page_size_ * page_size_;
    if (length <= holding.computed) return false;
    holding.computed = length;
    source = &other;
    continued = kept_.end();
    return takes;
  };
  for (auto each = kept_.begin(); each != kept_.end(); ++each) {
    if (consider(*each, true)) continued = each;
  }
  for (const Holding* other : running) consider(*other, false);

  if (continued != kept_.end()) {
    holding.pages = std::move(continued->pages);
    holding.slots = std::move(continued->slots);
    kept_.erase(continued);
  } else if (source != nullptr) {
    holding.pages.assign(source->pages.begin(),
                         source->pages.begin() + holding.computed / page_size_);
    for (const int32_t page : holding.pages) ++users_[page];
  }
  if (grow(holding, std::ssize(holding.ids))) return true;
  release(holding);
  return false;
}

bool PagePool::grow(Holding& holding, int64_t length) {
  const int64_t pages = ceil_div(length, page_size_) - std::ssize(holding.pages);
  const int64_t slots = slots_each_ - std::ssize(holding.slots);
  while (std::ssize(free_pages_) < pages || std::ssize(free_slots_) < slots) {
    if (!evict()) return false;
  }
  for (int64_t i = 0; i < pages; ++i) users_[holding.pages.emplace_back(pop(free_pages_))] = 1;
  for (int64_t i = 0; i < slots; ++i) holding.slots.push_back(pop(free_slots_));
  return true;
}

void PagePool::keep(Holding& holding) {
  if (holding.computed == 0) return release(holding);
  kept_.push_back(holding);
  holding = {holding.variant, std::move(holding.ids), std::move(holding.images)};
  if (kept_.size() > kMostKept) evict();
}

void PagePool::release(Holding& holding) {
  for (const int32_t page : holding.pages) {
    if (--users_[page] == 0) free_pages_.push_back(page);
  }
  free_slots_.insert(free_slots_.end(), holding.slots.begin(), holding.slots.end());
  holding = {holding.variant, std::move(holding.ids), std::move(holding.images)};
}

bool PagePool::evict() {
  if (kept_.empty()) return false;
  release(kept_.front());
  kept_.pop_front();
  return true;
}

}  // namespace proa
