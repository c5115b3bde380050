#include "data/dataset.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

namespace proa {
namespace {

template <class T>
void digest(uint64_t& hash, const std::vector<T>& values) {
  hash = XXH64(values.data(), values.size() * sizeof(T), hash);
}

void mark_labels(const Example& example, std::vector<bool>& is_label) {
  for (const int32_t label : example.labels) {
    if (label < 0) continue;
    if (label >= is_label.size()) is_label.resize(label + size_t{1});
    is_label[label] = true;
  }
}

}  // namespace

std::span<const Span> RowList::operator[](int64_t row) const {
  return std::span(spans_)
      .first(row + 1 < size() ? starts_[row + 1] : spans_.size())
      .subspan(starts_[row]);
}

void RowList::add(Span span, bool starts_row) {
  if (starts_row) starts_.push_back(std::ssize(spans_));
  if (!starts_row && spans_.back().end == span.begin) {
    spans_.back().end = span.end;
  } else {
    spans_.push_back(span);
  }
}

void RowList::add(std::span<const Span> row) {
  for (const Span& span : row) add(span, &span == row.data());
}

Dataset::Dataset(std::shared_ptr<const Corpus> corpus, RowList rows, std::vector<int64_t> draws)
    : corpus_(std::move(corpus)), rows_(std::move(rows)), draws_(std::move(draws)) {}

int64_t Dataset::tokens() const {
  int64_t total = 0;
  for (int64_t row = 0; row < size(); ++row) {
    for (const Span& span : rows_[drawn(row)]) total += span.size();
  }
  return total;
}

int64_t Dataset::index_bytes() const {
  return rows_.bytes() + draws_.size() * sizeof(int64_t) + size() * sizeof(int32_t);
}

void Dataset::for_each_piece(int64_t row,
                             const std::function<void(const Corpus::Piece&)>& visit) const {
  for (const Span& span : rows_[drawn(row)]) corpus_->for_each_piece(span, visit);
}

std::vector<Example> Dataset::examples_of(std::span<const int64_t> rows) const {
  std::vector<Example> examples;
  for (const int64_t row : rows) {
    for_each_piece(row, [&](const Corpus::Piece& piece) {
      examples.emplace_back(piece.read()).identity += first_identity_;
    });
  }
  return examples;
}

Dataset Dataset::at_places_of(const Dataset& other) const {
  std::set<std::string> places;
  for (int64_t row = 0; row < other.size(); ++row)
    other.for_each_piece(row, [&](const Corpus::Piece& piece) { places.insert(piece.place()); });
  Dataset same(corpus_, {});
  for (int64_t row = 0; row < size(); ++row) {
    bool is_there = false;
    for_each_piece(row,
                   [&](const Corpus::Piece& piece) { is_there |= places.contains(piece.place()); });
    if (is_there) same.rows_.add(rows_[drawn(row)]);
  }
  return same;
}

Dataset Dataset::for_evaluation(int64_t rows) const {
  Dataset first(corpus_, {});
  for (int64_t row = 0; row < std::min(rows, size()); ++row) first.rows_.add(rows_[drawn(row)]);
  first.first_identity_ = int64_t{1} << 62;
  return first;
}

const Dataset::Survey& Dataset::survey() const {
  if (survey_) return *survey_;
  Survey found;
  std::vector<std::array<int64_t, 2>> ranges(rows_.size());  // Of each row's examples.
  std::vector<int32_t> inputs(rows_.size());
  double tokens = 0;
  double squares = 0;
  for (int64_t row = 0; row < rows_.size(); ++row) {
    const int64_t first = found.examples;
    for (const Span& span : rows_[row]) {
      corpus_->for_each_piece(span, [&](const Corpus::Piece& piece) {
        const Example example = piece.read();
        digest(found.checksum, example.ids);
        digest(found.checksum, example.labels);
        for (const ExampleImage& image : example.images) {
          digest(found.checksum, std::vector<uint64_t>{image.checksum, 1ULL * image.grid.width});
          if (image.next_frame)
            digest(found.checksum,
                   std::vector<uint64_t>{image.next_frame->checksum, 1ULL * image.time});
        }
        if (!example.media.source.empty())
          digest(found.checksum, std::vector{example.media.checksum});
        if (!example.facts.empty())
          found.checksum = XXH64(example.facts.data(), example.facts.size(), found.checksum);
        if (!example.row_targets.empty()) digest(found.checksum, example.row_targets);
        if (example.target == Target::next_token) mark_labels(example, found.is_label);
        const int64_t length = input_length(example);
        found.most_image_share = std::max(
            found.most_image_share, 1.0 * image_tokens(example) / std::max<int64_t>(length, 1));
        ++found.examples;
        found.longest_input = std::max(found.longest_input, length);
        inputs[row] += static_cast<int32_t>(length);
        tokens += length;
        squares += 1.0 * length * length;
      });
    }
    ranges[row] = {first, found.examples};
    found.most_in_a_row = std::max(found.most_in_a_row, found.examples - first);
  }
  found.typical_input = static_cast<int64_t>(squares / std::max(tokens, 1.0));

  // Without packing or mixing, the checksum is that of the examples alone.
  bool is_plain = size() == found.examples && found.most_in_a_row <= 1;
  found.row_inputs.reserve(size());
  for (int64_t row = 0; row < size(); ++row) {
    is_plain &= drawn(row) == row;
    found.row_inputs.push_back(inputs[drawn(row)]);
  }
  std::vector<std::array<int64_t, 2>> drawn_ranges;
  drawn_ranges.reserve(draws_.size());
  for (const int64_t row : draws_) drawn_ranges.push_back(ranges[row]);
  if (!is_plain) digest(found.checksum, draws_.empty() ? ranges : drawn_ranges);
  return survey_.emplace(std::move(found));
}

int64_t Dataset::most_examples(int64_t rows) const {
  return survey().most_in_a_row * std::min(rows, size());
}

std::vector<bool> Dataset::label_set(int64_t vocabulary) const {
  std::vector<bool> is_label = survey().is_label;
  is_label.resize(vocabulary);
  return is_label;
}

}  // namespace proa
