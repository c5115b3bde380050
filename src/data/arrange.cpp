#include "data/arrange.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "data/packing.h"

namespace proa {
namespace {

struct Item {
  Example example;
  std::string place;
};

using Group = std::vector<Item>;  // A row, while it may still be rearranged.
using Source = std::vector<Group>;

std::vector<Source> take_sources(Dataset& loaded, bool one_for_each_file) {
  std::vector<Source> sources;
  int64_t next = 0;
  for (const DataFile& file : loaded.files) {
    if (one_for_each_file || sources.empty()) sources.emplace_back();
    for (; next < file.rows_end; ++next) {
      Group& group = sources.back().emplace_back();
      for (int64_t i = loaded.rows[next].begin; i < loaded.rows[next].end; ++i) {
        group.push_back({std::move(loaded.examples[i]), std::move(loaded.places[i])});
      }
    }
  }
  return sources;
}

Group flatten(Source source) {
  Group items;
  for (Group& group : source) std::ranges::move(group, std::back_inserter(items));
  return items;
}

// A piece with nothing to predict, such as a lone EOS, takes its room and is left out.
Source cut_documents(Group documents, int64_t row_tokens, bool end_to_end) {
  Source rows;
  int64_t room = 0;
  for (Item& document : documents) {
    const Example whole = std::move(document.example);
    if (!end_to_end) room = 0;
    for (int64_t begin = 0, end = 0; begin < std::ssize(whole.ids); begin = end) {
      if (room == 0) {
        rows.emplace_back();
        room = row_tokens;
      }
      end = std::min(begin + room, std::ssize(whole.ids));
      room -= end - begin;
      Example piece{{whole.ids.begin() + begin, whole.ids.begin() + end},
                    {whole.labels.begin() + begin, whole.labels.begin() + end}};
      if (trained_tokens(piece) > 0) rows.back().push_back({std::move(piece), document.place});
    }
  }
  std::erase_if(rows, std::mem_fn(&Group::empty));
  return rows;
}

Source pack(Source source, const Arrangement& arrangement) {
  if (arrangement.packing == Packing::stream) return source;
  Group items = flatten(std::move(source));
  Source rows;
  if (arrangement.packing == Packing::none) {
    for (Item& item : items) rows.emplace_back().push_back(std::move(item));
    return rows;
  }
  std::vector<int64_t> lengths;
  for (const Item& item : items) lengths.push_back(std::ssize(item.example.ids));
  std::vector<Part> bins = cut(lengths, arrangement.row_tokens);
  // Back to the file's order, or an unshuffled run would go from long examples to short.
  for (Part& bin : bins) std::ranges::sort(bin.rows);
  std::ranges::sort(bins, {}, &Part::rows);
  for (const Part& bin : bins) {
    Group& row = rows.emplace_back();
    for (const int64_t i : bin.rows) row.push_back(std::move(items[i]));
  }
  return rows;
}

// Rounds up, but not for the error in a product such as 0.07 * 100.
int64_t share_of(int64_t count, double share) {
  return static_cast<int64_t>(std::ceil(share * static_cast<double>(count) * (1 - 1e-12)));
}

Source hold_out_at_random(std::vector<Source>& sources, double val_size, uint64_t seed) {
  std::vector<Group*> rows;
  for (Source& source : sources) {
    for (Group& row : source) rows.push_back(&row);
  }
  const int64_t count =
      val_size < 1 ? share_of(std::ssize(rows), val_size) : static_cast<int64_t>(val_size);
  if (count >= std::ssize(rows)) {
    throw InputError("val_size: {} holds out all {} row(s); lower it", val_size, rows.size());
  }
  std::vector<int64_t> chosen = permutation(std::ssize(rows), named_key(seed, "val_size"));
  chosen.resize(count);
  std::ranges::sort(chosen);
  Source held;
  for (const int64_t i : chosen) held.push_back(std::exchange(*rows[i], {}));
  for (Source& source : sources) std::erase_if(source, std::mem_fn(&Group::empty));
  return held;
}

Source hold_out_ends(std::vector<Source>& sources, std::vector<double> split) {
  split.resize(3);
  const double total = std::accumulate(split.begin(), split.end(), 0.0);
  Source held;
  for (Source& source : sources) {
    const int64_t count = share_of(std::ssize(source), split[1] / total);
    const int64_t unused = share_of(std::ssize(source), split[2] / total);
    const int64_t kept = std::ssize(source) - count - unused;
    if (kept <= 0) {
      throw InputError("split leaves none of a source's {} row(s) to train on; set split=1,0",
                       source.size());
    }
    std::ranges::move(std::span(source).subspan(kept, count), std::back_inserter(held));
    source.resize(kept);
  }
  return held;
}

// Returns the rows, which the data set may then list in any order.
std::vector<Row> store(Source source, Dataset& dataset) {
  std::vector<Row> rows;
  for (Group& group : source) {
    rows.push_back(
        {std::ssize(dataset.examples), std::ssize(dataset.examples) + std::ssize(group)});
    for (Item& item : group) {
      dataset.examples.push_back(std::move(item.example));
      dataset.places.push_back(std::move(item.place));
    }
  }
  return rows;
}

std::vector<Row> mix(const std::vector<std::vector<Row>>& sources, std::span<const DataFile> files,
                     const Arrangement& arrangement) {
  std::vector<int64_t> sizes;
  std::vector<std::vector<int64_t>> orders;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (sources[i].empty() && arrangement.weights[i] > 0) {
      throw InputError("{}: no row is left to mix in; give it a weight of 0", files[i].path);
    }
    sizes.push_back(std::ssize(sources[i]));
    orders.push_back(permutation(sizes[i], random_bits(named_key(arrangement.seed, "mix"), i)));
  }
  std::vector<Row> rows;
  std::vector<int64_t> taken(sources.size());
  for (const int32_t source :
       draw_sources(sizes, arrangement.weights, arrangement.mix_until, arrangement.mix_count)) {
    const int64_t next = taken[source]++ % sizes[source];
    rows.push_back(sources[source][arrangement.shuffles ? orders[source][next] : next]);
  }
  return rows;
}

}  // namespace

Splits arrange(Dataset loaded, const Arrangement& arrangement) {
  const bool mixes = !arrangement.weights.empty();
  std::vector<Source> sources = take_sources(loaded, mixes);
  for (Source& source : std::span(sources).first(arrangement.cuts_documents ? sources.size() : 0)) {
    source = cut_documents(flatten(std::move(source)), arrangement.row_tokens,
                           arrangement.packing == Packing::stream);
  }
  Source held;
  if (arrangement.val_size > 0) {
    held = hold_out_at_random(sources, arrangement.val_size, arrangement.seed);
  } else if (!arrangement.split.empty()) {
    held = hold_out_ends(sources, arrangement.split);
  }

  Splits splits;
  splits.held_out.rows = store(std::move(held), splits.held_out);
  std::vector<std::vector<Row>> rows;
  rows.reserve(sources.size());
  for (Source& source : sources) {
    rows.push_back(store(pack(std::move(source), arrangement), splits.kept));
  }
  splits.kept.rows = mixes ? mix(rows, loaded.files, arrangement) : std::move(rows.front());
  if (splits.kept.rows.empty()) {
    throw InputError("{}: no row has a token to train; raise max_seq_len", loaded.files[0].path);
  }
  return splits;
}

}  // namespace proa
