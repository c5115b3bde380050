#include "nn/parameter.h"

#include <cmath>
#include <numbers>

#include "core/random.h"
#include "core/threads.h"
#include "engine/compiler/evaluate.h"
#include "engine/distributed/placement.h"
#include "engine/ops/movement.h"

namespace proa {
namespace {

double draw(const Initial& initial, uint64_t key, uint64_t index) {
  if (initial.law == Initial::Law::constant) return initial.amount;
  if (initial.law == Initial::Law::cycle) return std::fmod(index, initial.amount);
  const double unit = random_unit(key, 2 * index);
  if (initial.law == Initial::Law::uniform) return initial.amount * (2 * unit - 1);
  const double angle = 2 * std::numbers::pi * random_unit(key, 2 * index + 1);
  return initial.amount * std::sqrt(-2 * std::log1p(-unit)) * std::cos(angle);
}

}  // namespace

Tensor Parameter::value() const {
  if (user_state) return user_state->value();
  if (replacement != nullptr) return replacement->value();
  if (!is_quantized()) return state ? state : stored;
  return in_by_out ? transpose(dequantize(*quantized)) : reshape(dequantize(*quantized), shape);
}

Tensor Parameter::as_float() const {
  return cast(value(), DType::f32);
}

int64_t Parameter::bytes() const {
  if (replacement != nullptr) return 0;
  if (!is_quantized()) return held_bytes(value());
  return held_bytes(quantized->codes) + held_bytes(quantized->scales) +
         (quantized->offsets ? held_bytes(quantized->offsets) : 0);
}

State Parameter::hand_over() {
  user_state.emplace(constant(state.type(), state.node().values[0]), /*is_trainable=*/true);
  state = {};
  quantized.reset();
  is_edited = true;
  return *user_state;
}

void Parameter::allocate() {
  if (!state) state = Variable({DType::f32, shape});
}

void Parameter::initialize(uint64_t seed) const {
  if (!state || !is_here(state)) return;
  if (stored) return assign({{state, cast(stored, DType::f32)}});
  const uint64_t key = named_key(seed, name);
  const std::span<float> values = piece_of(state).data<float>();
  for_each_run(state, [&](int64_t first, int64_t place, int64_t count) {
    parallel_ranges(count, 1 << 14, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        values[place + i] = static_cast<float>(draw(initial, key, first + i));
    });
  });
}

}  // namespace proa
