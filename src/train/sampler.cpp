#include "train/sampler.h"

#include <numeric>

#include "core/random.h"
#include "data/mixing.h"

namespace proa {

Sampler::Sampler(const Recipe& recipe, const Dataset& data, ObjectiveKind::Reuse reuse)
    : data_(data),
      reuse_(reuse),
      batch_size_(global_batch_size(recipe) / reuse.examples),
      order_(data.size()) {
  if (recipe.random_shuffle) shuffle_key_ = named_key(recipe.seed, "shuffle");
  std::iota(order_.begin(), order_.end(), 0);
}

std::vector<Example> Sampler::examples_of(int64_t step) {
  const int64_t rows = std::ssize(order_);
  const int64_t epoch = (step - 1) / steps_per_epoch();
  if (shuffle_key_ && epoch != epoch_) {
    epoch_ = epoch;
    order_ = permutation(rows, random_bits(*shuffle_key_, epoch));
  }
  const int64_t first = (step - 1) % steps_per_epoch() / reuse_.steps * batch_size_;
  return data_.examples_of(std::span(order_).subspan(first, std::min(batch_size_, rows - first)));
}

}  // namespace proa
