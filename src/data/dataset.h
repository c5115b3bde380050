// A data set as training reads it: the rows of an epoch, over a corpus.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/corpus.h"

namespace proa {

// A list of rows, each as the spans of a corpus that it holds.
class RowList {
 public:
  int64_t size() const { return std::ssize(starts_); }
  int64_t bytes() const { return size() * sizeof(int64_t) + spans_.size() * sizeof(Span); }
  std::span<const Span> operator[](int64_t row) const;

  // These add a span, which starts a row or joins the last one, and a whole row.
  void add(Span span, bool starts_row = true);
  void add(std::span<const Span> row);

 private:
  std::vector<Span> spans_;
  std::vector<int64_t> starts_;
};

// The rows of an epoch. A row may pack several examples, which do not attend to each other. Only
// their places are in memory; the tokens are read from mapped files when they are asked for.
class Dataset {
 public:
  Dataset() = default;

  // `draws` lists the rows of an epoch, if that is not each in turn.
  Dataset(std::shared_ptr<const Corpus> corpus, RowList rows, std::vector<int64_t> draws = {});

  int64_t size() const { return draws_.empty() ? rows_.size() : std::ssize(draws_); }

  // The tokens in an epoch, and the memory that the lists of rows take.
  int64_t tokens() const;
  int64_t index_bytes() const;

  // Reads the examples of these rows.
  std::vector<Example> examples_of(std::span<const int64_t> rows) const;

  // Visits the pieces of one row.
  void for_each_piece(int64_t row, const std::function<void(const Corpus::Piece&)>& visit) const;

  // Returns the rows that come from the same lines of the same files as those of `other`.
  Dataset at_places_of(const Dataset& other) const;

  // Returns at most the first `rows`, with identities that no training example has.
  Dataset for_evaluation(int64_t rows) const;

  // The statistics from one pass over the tokens. A row that is drawn several times counts once.
  struct Survey {
    uint64_t checksum = 0;  // Of the examples and the rows that they make. Stored runs hold it.
    std::vector<bool> is_label;  // By id.
    int64_t examples = 0;
    int64_t most_in_a_row = 0;
    int64_t longest_input = 0;
    int64_t typical_input = 0;        // The mean length of the input that a token is in.
    double most_image_share = 0;      // Of an example's input.
    std::vector<int32_t> row_inputs;  // For each row of an epoch.
  };

  // Returns those statistics. The first call reads all the tokens.
  const Survey& survey() const;

  int64_t example_count() const { return survey().examples; }
  uint64_t checksum() const { return survey().checksum; }

  // The most examples that this many rows can hold.
  int64_t most_examples(int64_t rows) const;

  // For each id of the vocabulary, whether it is a label.
  std::vector<bool> label_set(int64_t vocabulary) const;

 private:
  int64_t drawn(int64_t row) const { return draws_.empty() ? row : draws_[row]; }

  std::shared_ptr<const Corpus> corpus_;
  RowList rows_;
  std::vector<int64_t> draws_;
  int64_t first_identity_ = 0;
  mutable std::optional<Survey> survey_;
};

}  // namespace proa
