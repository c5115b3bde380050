#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/mixing.h"

namespace proa {

enum class Packing {
  none,
  bins,    // Whole examples, by best fit.
  stream,  // Documents end to end, cut where a row is full.
};

struct Arrangement {
  int64_t row_tokens = 0;
  bool cuts_documents = false;  // Into pieces of row_tokens; other examples are no longer already.
  Packing packing = Packing::none;

  // Held out at random: a share of the rows if below 1, and otherwise their number.
  double val_size = 0;
  // Or the relative sizes of each source's start, to train on, and of what follows, to hold out.
  // A third part is not used.
  std::vector<double> split;

  std::vector<double> weights;  // One for each source. With none, they are joined.
  MixUntil mix_until = MixUntil::all_used_up;
  int64_t mix_count = 0;
  bool shuffles = true;  // Whether a mix draws each source's rows in a random order.
  uint64_t seed = 0;
};

struct Splits {
  Dataset kept;
  Dataset held_out;
};

// Makes the rows of an epoch from a corpus: cuts documents, holds some rows out,
// packs each source, then mixes the sources. So nothing that is held out can be drawn.
Splits arrange(const std::shared_ptr<const Corpus>& corpus, const Arrangement& arrangement);

}  // namespace proa
