// The CPU's stable sort. A key's leading bits and its place make one word, for Highway's vectorized
// quicksort, so that only keys which tie in those bits are compared again.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/threads.h"
#include "engine/device/cpu/kernels.h"
#include "engine/ops/scan.h"

namespace proa::cpu_kernels {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

// These give unsigned words in the order of the keys. The zeros tie, and NaN is the largest.
uint64_t ordered_word(int64_t key) {
  return static_cast<uint64_t>(key) ^ kSignBit;
}

uint64_t ordered_word(double key) {
  const auto bits = std::bit_cast<int64_t>(key + 0.0);
  return std::isnan(key) ? UINT64_MAX
                         : static_cast<uint64_t>(bits ^ (bits >> 63)) ^ (bits < 0 ? 0 : kSignBit);
}

template <class T>
void sort_places(const T* keys, int64_t length, bool descending, uint64_t* words) {
  const auto word_at = [=, flip = descending ? UINT64_MAX : 0](uint64_t place) {
    return ordered_word(keys[place]) ^ flip;
  };
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;
  for (int64_t i = 0; i < length; ++i) {
    words[i] = word_at(i);
    least = std::min(least, words[i]);
    most = std::max(most, words[i]);
  }
  const auto place_bits = static_cast<int>(std::bit_width<uint64_t>(length));
  const int lost_bits =
      std::max(0, static_cast<int>(std::bit_width(most - least)) + place_bits - 64);
  for (int64_t i = 0; i < length; ++i) words[i] = (words[i] - least) >> lost_bits << place_bits | i;

  constexpr int64_t kFewKeys = 16;
  if (length <= kFewKeys) {
    std::sort(words, words + length);
  } else {
    thread_local const hwy::Sorter sorter;
    sorter(words, length, hwy::SortAscending());
  }

  const uint64_t place_mask = (uint64_t{1} << place_bits) - 1;
  const auto is_before = [&](uint64_t a, uint64_t b) {
    return std::pair(word_at(a), a) < std::pair(word_at(b), b);
  };
  for (int64_t begin = 0, end = 0; begin < length; begin = end) {
    const uint64_t leading = words[begin] >> place_bits;
    for (; end < length && words[end] >> place_bits == leading; ++end) words[end] &= place_mask;
    if (lost_bits > 0 && end - begin > 1 && !std::is_sorted(words + begin, words + end, is_before))
      std::sort(words + begin, words + end, is_before);
  }
}

template <class T>
Kernel sorted_places(const Call& call) {
  const bool descending = call.attributes[attr::descending];
  const int64_t length = call.inputs[0].shape.back();
  return {[=, rows = call.inputs[0].elements() / length](const Arguments& arguments) {
    parallel_ranges(rows, kGrain / (4 * length), [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * length; at < end * length; at += length)
        sort_places(arguments.in<T>(0) + at, length, descending, arguments.out<uint64_t>(0) + at);
    });
  }};
}

Prepared prepare_argsort(const Call& call) {
  return call.inputs[0].dtype == DType::f64 ? sorted_places<double>(call)
                                            : sorted_places<int64_t>(call);
}

const Registration kArgsortKernel{op::argsort, prepare_argsort};

}  // namespace

}  // namespace proa::cpu_kernels
