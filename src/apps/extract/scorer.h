// Scores extracted mentions against annotated ones.
#pragma once

#include <map>

#include "apps/extract/schema.h"

namespace proa {

// Counts a mention as right if its label and offsets are, and for a relation its subject's too.
class ExtractionScorer {
 public:
  void add(const Mentions& found, const Mentions& wanted);

  // Precision, recall and F1 for all entities, for all relations, and for each label.
  std::vector<Json> report() const;

 private:
  struct Counts {
    int64_t right = 0, found = 0, wanted = 0;
  };

  std::map<std::pair<bool, std::string>, Counts> counts_;  // By whether it is a relation.
};

}  // namespace proa
