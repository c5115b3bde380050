#include "nn/byte_moments.h"

#include <numeric>

#include "engine/ops/adamw_8bit.h"

namespace proa {

std::optional<ByteMoments> ByteMoments::for_shape(const Shape& shape) {
  constexpr int64_t kFewestElements = 4096;
  const int64_t elements = element_count(shape);
  const int64_t block = std::gcd(elements, CodedMoments::kLongestBlock);
  if (elements < kFewestElements || block < CodedMoments::kShortestBlock) return std::nullopt;
  return ByteMoments(elements / block, block);
}

ByteMoments::ByteMoments(int64_t blocks, int64_t block)
    : mean_codes_({DType::i8, {blocks, block}}),
      mean_scales_({DType::f32, {blocks, 1}}),
      variance_codes_({DType::u8, {blocks, block}}),
      variance_scales_(mean_scales_.type()) {}

Updates ByteMoments::step(const Variable& weight, const Tensor& gradient,
                          const AdamFactors& factors, const Tensor& dither,
                          const AdamSettings& settings) const {
  const auto [next_weight, next] =
      adamw_8bit({weight, {mean_codes_, mean_scales_, variance_codes_, variance_scales_}}, gradient,
                 factors, dither, settings);
  return {{variance_codes_, next.variance_codes},
          {variance_scales_, next.variance_scales},
          {mean_codes_, next.mean_codes},
          {mean_scales_, next.mean_scales},
          {weight, next_weight}};
}

// Steps of the golden ratio, kept clear of 0 and 1 by more than float32's error in a code. Only a
// ratio of Fibonacci numbers also spreads the rare small values, on which a slow decay depends.
float ByteMoments::dither_at(int64_t step) {
  return (static_cast<float>(step * 610 % 987) + 0.5F) / 987;
}

std::map<std::string, Variable> ByteMoments::state() const {
  return {{"mean_codes", mean_codes_},
          {"mean_scales", mean_scales_},
          {"variance_codes", variance_codes_},
          {"variance_scales", variance_scales_}};
}

}  // namespace proa
