#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/random.h"
#include "core/shape.h"
#include "data/mixing.h"

namespace proa {
namespace {

int64_t ceil_share(double share, int64_t whole) {
  return static_cast<int64_t>(std::ceil(share * static_cast<double>(whole)));
}

}  // namespace

Timetable::Timetable(const Recipe& recipe, int64_t rows)
    : recipe_(recipe),
      batch_size_(global_batch_size(recipe)),
      steps_per_epoch_(ceil_div(rows, batch_size_)),
      steps_(recipe.max_steps > 0 ? recipe.max_steps
                                  : ceil_share(recipe.num_train_epochs, steps_per_epoch_)),
      warmup_(recipe.warmup_steps > 0 ? recipe.warmup_steps
                                      : ceil_share(recipe.warmup_ratio, steps_)),
      order_(rows) {
  std::iota(order_.begin(), order_.end(), 0);
}

std::span<const int64_t> Timetable::rows_of(int64_t step) {
  const int64_t rows = std::ssize(order_);
  const int64_t epoch = (step - 1) / steps_per_epoch_;
  if (recipe_.random_shuffle && epoch != epoch_) {
    epoch_ = epoch;
    order_ = permutation(rows, random_bits(named_key(recipe_.seed, "shuffle"), epoch));
  }
  const int64_t first = (step - 1) % steps_per_epoch_ * batch_size_;
  return std::span(order_).subspan(first, std::min(batch_size_, rows - first));
}

// As in transformers, a step's rate depends on the steps done before it, so warm-up starts at 0.
double Timetable::learning_rate(int64_t step) const {
  const double peak = recipe_.learning_rate;
  const ScheduleKind kind = recipe_.lr_scheduler_type;
  const auto done = static_cast<double>(step - 1);
  if (kind == ScheduleKind::constant) return peak;
  if (done < warmup_) return peak * done / warmup_;
  const int64_t end = recipe_.decay_steps > 0 ? recipe_.decay_steps : steps_;
  const double progress = std::min(1.0, (done - warmup_) / std::max<int64_t>(1, end - warmup_));
  switch (kind) {
    case ScheduleKind::linear: return std::lerp(peak, recipe_.min_lr, progress);
    case ScheduleKind::cosine:
      return std::lerp(recipe_.min_lr, peak,
                       (1 + std::cos(2 * std::numbers::pi * recipe_.num_cycles * progress)) / 2);
    case ScheduleKind::polynomial:
      return std::lerp(recipe_.lr_end, peak, std::pow(1 - progress, recipe_.power));
    default: return peak;
  }
}

bool Timetable::is_due(Interval interval, int64_t period, int64_t step) const {
  if (interval == Interval::never) return false;
  return step % (interval == Interval::epoch ? steps_per_epoch_ : period) == 0;
}

}  // namespace proa
