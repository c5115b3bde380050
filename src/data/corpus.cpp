#include "data/corpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/cache/token_cache.h"
#include "data/cache/token_file.h"
#include "data/rows/labelled_rows.h"
#include "io/tables/rows.h"

namespace proa {
namespace {

Span shifted(Span span, int64_t by) {
  return {span.begin + by, span.end + by};
}

// The last example that starts at or before a token.
int64_t example_at(const TokenStore& store, int64_t token) {
  int64_t low = 0;
  for (int64_t high = store.size(); high - low > 1;) {
    const int64_t middle = low + (high - low) / 2;
    (store.start(middle) <= token ? low : high) = middle;
  }
  return low;
}

}  // namespace

Example Corpus::Piece::read() const {
  Example piece = file.store->read(example, shifted(span, -file.first_token));
  piece.identity = span.begin;
  if (!piece.facts.empty()) piece.place = place();
  if (file.labels) (*file.labels)(piece);
  return piece;
}

bool Corpus::Piece::teaches() const {
  return file.store->teaches(example, shifted(span, -file.first_token));
}

std::string Corpus::Piece::place() const {
  if (std::string own = file.store->place(example); !own.empty()) return own;
  int64_t first = example;
  while (file.store->line(first) == 0) --first;
  return fmt::format("{}:{}", file.path, file.store->line(first));
}

void Corpus::for_each_piece(Span span, const std::function<void(const Piece&)>& visit) const {
  while (span.size() > 0) {
    const File& file = *(std::ranges::upper_bound(files, span.begin, {}, &File::first_token) - 1);
    const TokenStore& store = *file.store;
    for (int64_t example = example_at(store, span.begin - file.first_token);
         example < store.size() && span.size() > 0; ++example) {
      const int64_t end = std::min(span.end, file.first_token + store.start(example + 1));
      if (end > span.begin) visit({file, example, {std::exchange(span.begin, end), end}});
    }
  }
}

void Corpus::for_each_row(size_t source, const std::function<void(Span)>& visit,
                          bool with_dropped) const {
  for (const File& file : files) {
    const TokenStore& store = *file.store;
    for (int64_t first = 0, end = 0; file.source == source && first < store.size(); first = end) {
      for (++end; end < store.size() && store.line(end) == 0;) ++end;
      if (with_dropped || store.teaches(first, store.span(first)))
        visit(shifted({store.start(first), store.start(end)}, file.first_token));
    }
  }
}

void Corpus::encode_labels(const LabelSet& head) {
  for (File& file : files) file.labels.emplace(head, file.store->report().labels, file.path);
}

std::shared_ptr<Corpus> load_corpus(std::vector<DataSource> sources, const RowOptions& options,
                                    const EncoderSource& encoder, const CacheOptions& cache) {
  auto corpus = std::make_shared<Corpus>();
  corpus->sources = std::move(sources);
  std::vector<std::string> paths;
  for (DataSource rest : corpus->sources) {
    paths.push_back(rest.path);
    const std::vector<std::string> files = options.kind == RowKind::labelled
                                               ? labelled_sources_at(rest.path)
                                               : data_files_at(rest.path);
    if (files.empty()) throw InputError("{}: this folder has no data file", rest.path);
    for (const std::string& path : files) {
      if (rest.max_rows == 0) break;
      if (is_token_file(path) && options.kind != RowKind::documents)
        throw InputError("{}: a file of documents needs stage PT", path);
      rest.path = path;
      auto store = is_token_file(path) ? open_token_file(path, options.vocab_size, rest.max_rows)
                                       : cached_examples(rest, options, encoder, cache);
      if (rest.max_rows < INT64_MAX) rest.max_rows -= store->report().rows;
      corpus->report.add_file(store->report(), path);
      const int64_t tokens = store->start(store->size());
      corpus->files.push_back({path, std::move(store), paths.size() - 1, corpus->tokens});
      corpus->tokens += tokens;
    }
  }
  if (corpus->report.examples == 0) {
    throw InputError("{}: no row is left: {}", fmt::join(paths, ", "),
                     fmt::join(describe_tallies(corpus->report, options), ". "));
  }
  return corpus;
}

}  // namespace proa
