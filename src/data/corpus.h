#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/prepare.h"

namespace proa {

// The examples of several files, whose tokens are numbered through.
struct Corpus {
  struct File {
    std::string path;
    std::unique_ptr<TokenStore> store;
    size_t source = 0;
    int64_t first_token = 0;
  };

  // An example, or a part of a document.
  struct Piece {
    const File& file;
    int64_t example;
    Span span;

    Example read() const;  // Its identity is its first token's number.
    bool teaches() const;
    std::string place() const;  // "FILE:LINE"
  };

  std::vector<DataSource> sources;
  std::vector<File> files;
  DatasetReport report;
  int64_t tokens = 0;

  // Cuts a span where examples end.
  void for_each_piece(Span span, const std::function<void(const Piece&)>& visit) const;

  // Visits the tokens that each row of a source's files gave, if any.
  void for_each_row(size_t source, const std::function<void(Span)>& visit) const;
};

// Throws InputError for a faulty row, or if no row is left to train on.
std::shared_ptr<const Corpus> load_corpus(std::vector<DataSource> sources,
                                          const RowOptions& options, const EncoderSource& encoder,
                                          const CacheOptions& cache = {});

}  // namespace proa
