// `proa data`: shows a recipe's rows as they are tokenized, with the trained tokens marked.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "core/host.h"
#include "core/log.h"
#include "core/staging.h"
#include "core/terminal.h"
#include "data/cache/token_file.h"
#include "data/stretches.h"
#include "train/job.h"
#include "train/sources.h"

namespace proa {
namespace {

constexpr int64_t kRowsOnATerminal = 10;

struct Highlight {
  std::string_view begin;
  std::string_view end;
};

std::string render(const Example& example, const Tokenizer* tokenizer, const LabelSet& labels,
                   const Highlight& highlight) {
  std::string text;
  for (const auto& [part, is_trained] : stretches_of(example, tokenizer, labels)) {
    text += fmt::format("{}{}{}", is_trained ? highlight.begin : "", printable(part),
                        is_trained ? highlight.end : "");
  }
  return text;
}

std::string json_fields(const Example& row, std::string_view prefix) {
  std::vector<std::string> images;
  images.reserve(row.images.size());
  for (const ImageRun& run : row.images) {
    images.push_back(fmt::format(R"({{"start":{},"width":{},"height":{}}})", run.start,
                                 run.grid.width, run.grid.height));
  }
  return fmt::format(
      R"("{0}input_ids":[{1}],"{0}labels":[{2}]{3})", prefix, fmt::join(row.ids, ","),
      fmt::join(row.labels, ","),
      images.empty() ? "" : fmt::format(R"(,"{}images":[{}])", prefix, fmt::join(images, ",")));
}

// A reward model's margin, or KTO's label.
std::string judgement_field(const Example& example) {
  if (example.row_targets.empty()) return "";
  return example.is_pair() ? fmt::format(R"(,"margin":{})", example.row_targets[0])
                           : fmt::format(R"(,"label":{})", example.row_targets[0] > 0);
}

// With the names of transformers' inputs. A row's `labels` are its class, or a number for each
// output.
Json labelled_json(const Example& example) {
  const bool is_image = example.target == Target::whole_row && !example.media.source.empty();
  Json row = Json::object();
  if (!example.media.source.empty()) row[is_image ? "image" : "audio"] = example.media.source;
  if (!is_image) row["input_ids"] = example.ids;
  if (example.second_segment > 0) {
    std::vector<int32_t> types(example.second_segment, 0);
    types.resize(example.ids.size(), 1);
    row["token_type_ids"] = types;
  }
  row["labels"] =
      example.target == Target::whole_row ? Json(example.row_targets) : Json(example.labels);
  return row;
}

// The first token of each example has no label, as nothing before it may predict it.
void print_packed_json(std::span<const Example> examples) {
  Example joined;
  std::vector<size_t> positions;
  for (const Example& example : examples) {
    append(joined, example, 0, std::ssize(example.ids));
    joined.labels[positions.size()] = kIgnoreLabel;
    for (size_t i = 0; i < example.ids.size(); ++i) positions.push_back(i);
  }
  fmt::print("{{{},\"position_ids\":[{}]}}\n", json_fields(joined, ""), fmt::join(positions, ","));
}

void print_json(const Dataset& dataset, bool packed) {
  for (int64_t row = 0; row < dataset.size(); ++row) {
    const std::vector<Example> examples = dataset.examples_of({&row, 1});
    if (packed && !examples[0].is_pair()) {
      print_packed_json(examples);
      continue;
    }
    for (const Example& example : examples) {
      if (example.is_pair()) {
        const auto [chosen, rejected] = rows_of(example);
        fmt::print("{{{},{}{}{}}}\n", json_fields(chosen, ""), json_fields(rejected, "rejected_"),
                   judgement_field(example), packed ? fmt::format(R"(,"row":{})", row + 1) : "");
      } else if (example.target != Target::next_token || !example.media.source.empty()) {
        print_line(labelled_json(example));
      } else {
        fmt::print("{{{}{}}}\n", json_fields(example, ""), judgement_field(example));
      }
    }
  }
}

void print_rows(const Dataset& dataset, const Tokenizer* tokenizer, const LabelSet& labels,
                bool packed) {
  const bool terminal = isatty(STDOUT_FILENO) == 1;
  const Highlight highlight = terminal && !environment("NO_COLOR")
                                  ? Highlight{"\033[1;32m", "\033[0m"}
                                  : Highlight{"⟦", "⟧"};
  const int64_t total = dataset.size();
  const int64_t shown = terminal ? std::min(total, kRowsOnATerminal) : total;
  const auto show = [&](const Example& example, const std::string& title) {
    fmt::print("{}{} tokens, {} trained\n{}\n\n", title, example.ids.size(),
               trained_tokens(example), render(example, tokenizer, labels, highlight));
  };
  for (int64_t row = 0; row < shown; ++row) {
    dataset.for_each_piece(row, [&](const Corpus::Piece& piece) {
      const std::string title =
          piece.place() + (packed ? fmt::format(": in row {}, ", row + 1) : ": ");
      const Example example = piece.read();
      if (example.target == Target::next_token && !example.row_targets.empty())
        return show(example, title + (example.row_targets[0] > 0 ? "good, " : "bad, "));
      if (!example.is_pair()) return show(example, title);
      const auto [chosen, rejected] = rows_of(example);
      show(chosen, title + "chosen, ");
      show(rejected, title + "rejected, ");
    });
  }
  if (shown < total) inform("... and {} more; pipe the output to see them all", total - shown);
}

}  // namespace

void run_data(const RecipeOptions& options) {
  Job job(take_recipe(options.arguments), ModelParts::tokenizer);
  const Recipe& recipe = job.recipe;
  if (!recipe.output_prefix.empty()) {
    for (const char* suffix : {".bin", ".lsm"}) {
      if (is_taken(recipe.output_prefix + suffix))
        throw InputError("output_prefix: {}{} exists; remove it or choose another",
                         recipe.output_prefix, suffix);
    }
    NewOutput index("output_prefix", recipe.output_prefix + ".idx", NewOutput::Kind::file);
    write_token_file(fs::path(index.path()).replace_extension(), *job.train_corpus());
    index.commit();
    inform("wrote {0}.bin and {0}.idx; train on them with input_dir={0}", recipe.output_prefix);
    return;
  }
  const bool only_eval =
      training_sources(recipe, job.row_kind()).empty() && names_eval_data(recipe);
  if (!only_eval) job.fit_head_to_data();
  const Dataset dataset = only_eval ? job.eval_data() : job.train_data();
  const bool packed = !only_eval && is_packed(recipe);
  const ModelSpec spec = job.source.spec();
  if (options.json) {
    print_json(dataset, packed);
  } else {
    print_rows(dataset, job.has_chat_encoder() ? &job.chat_encoder().tokenizer() : nullptr,
               spec.head.labels, packed);
  }
}

}  // namespace proa
