#include "convert/blend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>

#include "core/random.h"
#include "core/scalar.h"
#include "core/threads.h"
#include "engine/compiler/evaluate.h"

namespace proa {
namespace {

using enum MergeMethod;

// Tensors are read from their files a piece at a time. Loops of a fixed length vectorize, so the
// last piece is padded with zeros.
constexpr int64_t kPiece = 256;
constexpr int64_t kPiecesInTask = 1024;
using Piece = std::array<double, kPiece>;

// A tensor's elements, in the type that they are stored in.
class Elements {
 public:
  explicit Elements(const Tensor& x)
      : bytes_(x ? bytes_of(x) : std::span<const std::byte>()),
        dtype_(x ? x.dtype() : DType::f32) {}

  int64_t size() const { return std::ssize(bytes_) / size_of(dtype_); }

  // Those of an empty tensor are zeros.
  Piece piece(int64_t first) const {
    if (first >= size()) return {};
    return visit_dtype(dtype_, [&]<class T>(T) {
      std::array<T, kPiece> stored{};
      std::memcpy(stored.data(), &bytes_[first * sizeof(T)],
                  std::min(kPiece, size() - first) * sizeof(T));
      Piece wide;
      for (int64_t i = 0; i < kPiece; ++i) wide[i] = convert<double>(stored[i]);
      return wide;
    });
  }

 private:
  std::span<const std::byte> bytes_;
  DType dtype_;
};

// One model's elements, less the base's. In float64 that is exact, so a model merges with itself to
// itself.
struct Change {
  Elements model, base;

  int64_t size() const { return model.size(); }

  Piece piece(int64_t first) const { return piece(first, base.piece(first)); }

  Piece piece(int64_t first, const Piece& origin) const {
    const Piece own = model.piece(first);
    Piece change;
    for (int64_t i = 0; i < kPiece; ++i) change[i] = own[i] - origin[i];
    return change;
  }
};

// Calls add(first, sums) for each piece, on all threads. The totals do not depend on their number.
template <size_t Count, class Add>
std::array<double, Count> sum_pieces(int64_t size, const Add& add) {
  std::vector<std::array<double, Count>> sums(ceil_div(size, kPiece * kPiecesInTask));
  parallel_ranges(size, kPiece * kPiecesInTask, [&](int64_t begin, int64_t end) {
    std::array<double, Count> own{};
    for (int64_t first = begin; first < end; first += kPiece) add(first, own);
    sums[begin / (kPiece * kPiecesInTask)] = own;
  });
  std::array<double, Count> total{};
  for (const auto& each : sums) std::ranges::transform(total, each, total.begin(), std::plus());
  return total;
}

// The conditions are as good as random, and the compiler would branch on a plain conversion.
double one_if(bool condition) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(1.0) & -static_cast<uint64_t>(condition));
}

float magnitude(double x) {
  return std::fabs(static_cast<float>(x));
}

// The magnitude that has this place in rising order. Magnitudes sort as their bits do, so counting
// finds the upper half of its bits, and then the lower.
float nth_magnitude(const Change& change, int64_t place) {
  uint32_t found = 0;
  for (const int shift : {16, 0}) {
    std::vector<int64_t> counts(1 << 16);
    std::mutex mutex;
    parallel_ranges(change.size(), kPiece * kPiecesInTask, [&](int64_t begin, int64_t end) {
      std::vector<int32_t> own(counts.size());
      for (int64_t first = begin; first < end; first += kPiece) {
        const Piece piece = change.piece(first);
        for (const double x : std::span(piece).first(std::min(kPiece, end - first))) {
          const uint32_t bits = std::bit_cast<uint32_t>(magnitude(x)) >> shift;
          if (bits >> 16 == found) ++own[bits & 0xFFFF];
        }
      }
      const std::lock_guard lock(mutex);
      std::ranges::transform(counts, own, counts.begin(), std::plus());
    });
    uint32_t half = 0;
    while (place >= counts[half]) place -= counts[half++];
    found = found << 16 | half;
  }
  return std::bit_cast<float>(found);
}

// Gives what each element of a change's piece is multiplied by before the models meet: 0 if it is
// dropped.
using Factors = std::function<Piece(int64_t first, const Piece& change)>;

// TIES keeps the largest, and may give them the total size of all.
Factors trimming(const Change& change, const Recipe& recipe) {
  const double place = (1 - recipe.reserve_p) * static_cast<double>(change.size() - 1);
  const float least = nth_magnitude(change, static_cast<int64_t>(std::ceil(place - 1e-9)));
  const auto is_kept = [least](double x) { return one_if(magnitude(x) >= least); };
  const auto [total, kept] = sum_pieces<2>(recipe.rescale ? change.size() : 0,
                                           [&](int64_t first, std::array<double, 2>& sums) {
                                             for (const double x : change.piece(first)) {
                                               sums[0] += magnitude(x);
                                               sums[1] += magnitude(x) * is_kept(x);
                                             }
                                           });
  return [is_kept, gain = kept >= 1e-8 ? total / kept : 1](int64_t /*first*/, const Piece& own) {
    Piece factors;
    for (int64_t i = 0; i < kPiece; ++i) factors[i] = gain * is_kept(own[i]);
    return factors;
  };
}

// DELLA's rate of dropping rises evenly, by epsilon in all, from the largest element to the
// smallest.
std::vector<float> spread_by_size(const Change& change, double epsilon) {
  std::vector<std::pair<double, int64_t>> order(change.size());
  for (int64_t first = 0; first < change.size(); first += kPiece) {
    const Piece piece = change.piece(first);
    for (int64_t i = first; i < std::min(first + kPiece, change.size()); ++i)
      order[i] = {std::isnan(piece[i - first]) ? 0 : -std::fabs(piece[i - first]), i};
  }
  std::ranges::sort(order);
  std::vector<float> spread(round_up(change.size(), kPiece));
  for (size_t rank = 0; rank < order.size(); ++rank)
    spread[order[rank].second] = static_cast<float>(epsilon * (1.0 * rank / order.size() - 0.5));
  return spread;
}

// DARE drops at one rate, and DELLA at one for each element.
Factors dropping(const Change& change, const Recipe& recipe, uint64_t key) {
  const bool is_spread = recipe.merge_method == della || recipe.merge_method == della_linear;
  return [&recipe, key,
          spread = is_spread ? spread_by_size(change, recipe.epsilon) : std::vector<float>()](
             int64_t first, const Piece& /*own*/) {
    Piece factors;
    for (int64_t i = 0; i < kPiece; ++i) {
      const double kept = recipe.reserve_p - (spread.empty() ? 0 : spread[first + i]);
      factors[i] = one_if(random_unit(key, first + i) < kept) / (recipe.rescale ? kept : 1);
    }
    return factors;
  };
}

// Empty for a method that keeps every element as it is.
Factors factors_of(const Change& change, const Recipe& recipe, uint64_t key) {
  if (recipe.merge_method == linear || recipe.merge_method == slerp) return {};
  return recipe.merge_method == ties ? trimming(change, recipe) : dropping(change, recipe, key);
}

// Interpolates along the arc between the two, or the line where they are nearly parallel or one is
// zero.
std::vector<double> arc_weights(const Change& one, const Change& other, const Recipe& recipe) {
  const auto [aa, ab, bb] =
      sum_pieces<3>(one.size(), [&](int64_t first, std::array<double, 3>& sums) {
        const Piece a = one.piece(first);
        const Piece b = other.piece(first);
        for (int64_t i = 0; i < kPiece; ++i) {
          sums[0] += a[i] * a[i];
          sums[1] += a[i] * b[i];
          sums[2] += b[i] * b[i];
        }
      });
  const double t = recipe.slerp_alpha;
  const double cosine = aa * bb > 0 ? ab / std::sqrt(aa * bb) : 1;
  if (std::fabs(cosine) > recipe.slerp_dot_threshold) return {1 - t, t};
  const double angle = std::acos(cosine);
  return {std::sin((1 - t) * angle) / std::sin(angle), std::sin(t * angle) / std::sin(angle)};
}

double sign_of(double x) {
  return one_if(x > 0) - one_if(x < 0);
}

// Sums the terms that have the elected sign, as TIES does.
Piece sum_of_majority(const std::vector<Piece>& terms, const std::vector<double>& weights,
                      const Recipe& recipe) {
  Piece votes{};
  for (const Piece& own : terms) {
    for (int64_t i = 0; i < kPiece; ++i)
      votes[i] += recipe.ties_counts_signs ? sign_of(own[i]) : own[i];
  }
  Piece totals{};
  Piece shares{};
  for (size_t model = 0; model < terms.size(); ++model) {
    for (int64_t i = 0; i < kPiece; ++i) {
      const double agrees = one_if(terms[model][i] * std::copysign(1.0, votes[i]) > 0);
      totals[i] += agrees * terms[model][i];
      shares[i] += agrees * weights[model];
    }
  }
  for (int64_t i = 0; recipe.normalize && i < kPiece; ++i) {
    const double counts = one_if(std::fabs(shares[i]) >= 1e-8);
    totals[i] /= counts * shares[i] + (1 - counts);
  }
  return totals;
}

Piece sum_of_all(const std::vector<Piece>& terms, double divisor) {
  Piece totals{};
  for (const Piece& own : terms) {
    for (int64_t i = 0; i < kPiece; ++i) totals[i] += own[i];
  }
  if (divisor != 1) {
    for (double& total : totals) total /= divisor;
  }
  return totals;
}

void store_sum(const Piece& a, const Piece& b, DType dtype, std::span<std::byte> to) {
  visit_dtype(dtype, [&]<class T>(T) {
    std::array<T, kPiece> stored;
    for (int64_t i = 0; i < kPiece; ++i) stored[i] = convert<T>(a[i] + b[i]);
    std::memcpy(to.data(), stored.data(), std::min(to.size(), sizeof(stored)));
  });
}

}  // namespace

Tensor blend(const Tensors& models, const Tensor& base, DType dtype, const Recipe& recipe,
             uint64_t key) {
  const TensorType type{dtype, models[0].shape()};
  if (type.elements() == 0) return models[0];
  std::vector<Change> changes;
  std::vector<Factors> factors;
  for (const Tensor& model : models) {
    changes.push_back({Elements(model), Elements(base)});
    factors.push_back(factors_of(changes.back(), recipe, random_bits(key, factors.size())));
  }
  const MergeMethod method = recipe.merge_method;
  std::vector<double> weights = recipe.weight_list;
  if (weights.empty()) weights.assign(models.size(), 1.0 / static_cast<double>(models.size()));
  if (method == slerp) weights = arc_weights(changes[0], changes[1], recipe);
  const bool elects = method == ties || method == dare_ties || method == della;
  const double divisor =
      recipe.normalize && method != slerp ? std::reduce(weights.begin(), weights.end()) : 1;

  const auto result = std::make_shared<Buffer>(type.bytes());
  const std::span bytes(result->data(), type.bytes());
  parallel_ranges(type.elements(), kPiece * 64, [&](int64_t begin, int64_t end) {
    std::vector<Piece> terms(models.size());
    for (int64_t first = begin; first < end; first += kPiece) {
      const Piece origin = changes[0].base.piece(first);
      for (size_t model = 0; model < terms.size(); ++model) {
        const Piece change = changes[model].piece(first, origin);
        const double weight = weights[model];
        Piece& term = terms[model];
        for (int64_t i = 0; i < kPiece; ++i) term[i] = weight * change[i];
        if (!factors[model]) continue;
        const Piece factor = factors[model](first, change);
        for (int64_t i = 0; i < kPiece; ++i) term[i] *= factor[i];
      }
      store_sum(elects ? sum_of_majority(terms, weights, recipe) : sum_of_all(terms, divisor),
                origin, dtype, bytes.subspan(first * size_of(dtype)));
    }
  });
  return constant(type, result);
}

}  // namespace proa
