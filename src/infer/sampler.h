#pragma once

#include <cstdint>
#include <span>

namespace proa {

struct Sampling {
  double temperature = 0;  // 0: the likeliest token.
  int64_t top_k = 0;       // 0: all.
  double top_p = 1;
  double repetition_penalty = 1;
};

// Throws InputError for a setting out of range.
void check(const Sampling& sampling);

// Chooses the token after `history`. `chance` is uniform on [0, 1). The settings apply in the order
// that transformers uses: penalty, temperature, top k, top p.
int32_t sample(std::span<const float> logits, std::span<const int32_t> history,
               const Sampling& sampling, double chance);

}  // namespace proa
