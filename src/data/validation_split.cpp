#include "data/validation_split.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "core/error.h"
#include "core/random.h"
#include "data/mixing.h"

namespace proa {

int64_t share_of(int64_t count, double share) {
  return static_cast<int64_t>(std::ceil(share * static_cast<double>(count) * (1 - 1e-12)));
}

std::vector<bool> held_out_rows(int64_t total, double val_size, uint64_t seed) {
  const int64_t count = val_size < 1 ? share_of(total, val_size) : static_cast<int64_t>(val_size);
  if (count >= total) {
    throw InputError("val_size: {} holds out all {} row(s); lower it", val_size, total);
  }
  std::vector<bool> is_held(total);
  std::ranges::for_each_n(permutation(total, named_key(seed, "val_size")).begin(), count,
                          [&](int64_t row) { is_held[row] = true; });
  return is_held;
}

}  // namespace proa
