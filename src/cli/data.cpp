#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "cli/commands.h"
#include "core/host.h"
#include "core/log.h"
#include "train/job.h"

namespace proa {
namespace {

constexpr size_t kRowsOnATerminal = 10;

struct Highlight {
  std::string_view begin;
  std::string_view end;
};

// Text from a data file must not be able to steer the terminal.
std::string without_controls(std::string_view text) {
  std::string safe;
  for (const unsigned char c : text) {
    safe += c < ' ' && c != '\n' && c != '\t' ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  }
  return safe;
}

// The example's text, or its ids if there is no tokenizer, with what is trained highlighted.
std::string render(const Example& example, const Tokenizer* tokenizer, const Highlight& highlight) {
  std::optional<StreamDecoder> decoder;
  if (tokenizer != nullptr) decoder.emplace(*tokenizer, /*skip_special=*/false);
  std::string text;
  bool highlighted = false;
  for (size_t i = 0; i < example.ids.size(); ++i) {
    const bool trained = i > 0 && example.labels[i] != kIgnoreLabel;
    if (highlighted && !trained) text += highlight.end;
    if (i > 0 && !decoder) text += ' ';
    if (trained && !highlighted) text += highlight.begin;
    highlighted = trained;
    const int32_t id = example.ids[i];
    text += decoder ? without_controls(decoder->push(id)) : std::to_string(id);
  }
  if (decoder) text += decoder->finish();
  if (highlighted) text += highlight.end;
  return text;
}

void print_json(const Dataset& dataset) {
  const auto fields = [](const Example& row, std::string_view prefix) {
    return fmt::format(R"("{0}input_ids":[{1}],"{0}labels":[{2}])", prefix, fmt::join(row.ids, ","),
                       fmt::join(row.labels, ","));
  };
  for (const Example& example : dataset.examples) {
    if (example.is_pair()) {
      const auto [chosen, rejected] = rows_of(example);
      fmt::print("{{{},{}}}\n", fields(chosen, ""), fields(rejected, "rejected_"));
    } else {
      fmt::print("{{{}}}\n", fields(example, ""));
    }
  }
}

void print_text(const Dataset& dataset, const Tokenizer* tokenizer) {
  const bool terminal = isatty(STDOUT_FILENO) == 1;
  const Highlight highlight = terminal && !environment("NO_COLOR")
                                  ? Highlight{"\033[1;32m", "\033[0m"}
                                  : Highlight{"⟦", "⟧"};
  const size_t total = dataset.examples.size();
  const size_t shown = terminal ? std::min(total, kRowsOnATerminal) : total;
  for (size_t i = 0; i < shown; ++i) {
    const auto show = [&](const Example& row, std::string_view side) {
      fmt::print("{}: {}{} tokens, {} trained\n{}\n\n", dataset.places[i], side, row.ids.size(),
                 trained_tokens(row), render(row, tokenizer, highlight));
    };
    if (dataset.examples[i].is_pair()) {
      const auto [chosen, rejected] = rows_of(dataset.examples[i]);
      show(chosen, "chosen, ");
      show(rejected, "rejected, ");
    } else {
      show(dataset.examples[i], "");
    }
  }
  if (shown < total) inform("... and {} more; pipe the output to see them all", total - shown);
}

}  // namespace

void run_data(const RecipeOptions& options) {
  Job job(parse_recipe(options.arguments), ModelParts::tokenizer);
  const bool only_eval =
      job.recipe.train_dataset_path.empty() && !job.recipe.eval_dataset_path.empty();
  const Dataset dataset = only_eval ? job.eval_data() : job.train_data();
  if (options.json) {
    print_json(dataset);
  } else {
    print_text(dataset, job.has_encoder() ? &job.encoder().tokenizer() : nullptr);
  }
}

}  // namespace proa
