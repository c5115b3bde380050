#pragma once

#include <map>

#include "extract/schema.h"

namespace proa {

struct Document {
  std::string text;
  Mentions mentions;  // Those with the schema's labels, in the text's order.
};

// From JSON rows with a text, or else the whole file as one.
std::vector<Document> read_documents(const fs::path& file);

// doccano's export of entities and relations, or of sequence labelling.
std::vector<Document> read_doccano(const fs::path& file, const Schema& schema);

// Counts a mention as right if its label and offsets are, and for a relation its subject's too.
class Scorer {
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
