// A layer's low-rank update.
#pragma once

#include "nn/parameter.h"

namespace proa {

// The update scale * b a, which is never formed. A stack has one for each expert.
struct Lora {
  const Parameter* a;  // [rank, in]
  const Parameter* b;  // [out, rank]
  double scale;
  double dropout;

  // PiSSA's factors as training began. Their update is taken off the weight, which itself stays as
  // the checkpoint has it.
  const Parameter* initial_a = nullptr;
  const Parameter* initial_b = nullptr;

  // DoRA's length for each row of the updated weight, [out].
  const Parameter* magnitude = nullptr;
  Tensor squared_norms;  // Of the weight's own rows.
  Tensor stored_gains;   // The magnitudes over the rows' lengths, until the factors are trained.

  // If set, the factors and gains are those of several adapters along a first axis, after that of
  // any experts. A pass's tokens are then sorted by adapter, and this float32 [adapters + 1] rises
  // from 0 to 1: it tells what share of the tokens comes before each adapter's.
  Tensor shares;

  // The factors of the whole change to the weight, in float32. With PiSSA they have twice the rank.
  Tensor first() const;
  Tensor second() const;

  // With shares: the offsets of the adapters' rows, as in ops/grouped.h, among this many.
  Tensor offsets(int64_t rows) const;
};

}  // namespace proa
