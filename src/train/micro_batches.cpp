#include "train/micro_batches.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include "models/batch.h"

namespace proa {
namespace {

// Longest first, each into the emptiest micro-batch.
std::vector<Bin> split_evenly(std::span<const int64_t> lengths, int64_t count) {
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t row) { return lengths[row]; });
  std::vector<Bin> bins(count);
  using Load = std::pair<int64_t, int64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> emptiest;
  for (int64_t i = 0; i < count; ++i) emptiest.emplace(0, i);
  for (const int64_t row : order) {
    const int64_t index = emptiest.top().second;
    emptiest.pop();
    bins[index].rows.push_back(row);
    emptiest.emplace(bins[index].tokens += lengths[row], index);
  }
  std::ranges::stable_sort(bins, std::greater(), &Bin::tokens);
  return bins;
}

}  // namespace

int64_t Round::most(const std::function<int64_t(int64_t row)>& count_in) const {
  int64_t most = 0;
  for (const Bin& micro_batch : micro_batches) {
    int64_t count = 0;
    for (const int64_t row : micro_batch.rows) count += count_in(row);
    most = std::max(most, count);
  }
  return most;
}

std::vector<Round> split_into_micro_batches(std::span<const int64_t> lengths, int64_t budget,
                                            const ParallelLayout& layout) {
  std::vector<Bin> bins = pack_into_bins(lengths, budget);
  const int64_t ranks = layout.data();
  const int64_t multiple = ranks * (layout.virtual_stages > 1 ? layout.pipeline : 1);
  const auto is_over = [&](const Bin& bin) { return bin.tokens > budget && bin.rows.size() > 1; };
  for (int64_t count = round_up(std::ssize(bins), multiple); multiple > 1; count += multiple) {
    bins = split_evenly(lengths, count);
    if (std::ranges::none_of(bins, is_over)) break;
  }
  std::vector<Round> rounds;
  for (auto first = bins.begin(); first != bins.end(); first += ranks)
    rounds.push_back({{first, first + ranks}, padded_length(first->tokens, layout)});
  return rounds;
}

std::vector<Round> split_into_micro_batches(std::span<const int64_t> lengths,
                                            std::span<int32_t> shared, int64_t longest_run,
                                            int64_t budget, const ParallelLayout& layout) {
  std::vector<int64_t> firsts;
  std::vector<int64_t> run_lengths;
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    if (shared[row] > 0 &&
        run_lengths.back() + lengths[row] - shared[row] <= std::min(longest_run, budget)) {
      run_lengths.back() += lengths[row] - shared[row];
      continue;
    }
    shared[row] = 0;
    firsts.push_back(row);
    run_lengths.push_back(lengths[row]);
  }
  firsts.push_back(std::ssize(lengths));
  std::vector<Round> rounds = split_into_micro_batches(run_lengths, budget, layout);
  for (Round& round : rounds) {
    for (Bin& micro_batch : round.micro_batches) {
      for (const int64_t run : std::exchange(micro_batch.rows, {})) {
        for (int64_t row = firsts[run]; row < firsts[run + 1]; ++row)
          micro_batch.rows.push_back(row);
      }
    }
  }
  return rounds;
}

int64_t padded_length(int64_t tokens, const ParallelLayout& layout) {
  return round_up(padded_length(std::max<int64_t>(tokens, 1)),
                  layout.context * (layout.splits_sequence ? layout.tensor : 1));
}

}  // namespace proa
