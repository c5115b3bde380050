#include "models/layers/cache.h"

#include <algorithm>

namespace proa {

const Variable& Cache::rows(const std::string& name, Shape row, int64_t rate) {
  row.insert(row.begin(), rate == 1 ? capacity_ : capacity_ / rate + 1);
  return entry(name, row);
}

const Variable& Cache::state(const std::string& name, const Shape& shape) {
  can_rewind_ = false;
  return entry(name, shape);
}

const Variable& Cache::entry(const std::string& name, const Shape& shape) {
  Variable& known = entries_[name];
  if (known && known.shape() == shape) return known;
  const Variable larger({DType::f32, shape});
  if (known) std::ranges::copy(known.data<const float>(), larger.data<float>().begin());
  return known = larger;
}

}  // namespace proa
