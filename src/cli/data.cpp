#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "cli/commands.h"
#include "core/host.h"
#include "core/log.h"
#include "data/token_file.h"
#include "train/job.h"
#include "train/sources.h"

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

// The first token of each example has no label, as nothing before it may predict it.
void print_packed_json(const Dataset& dataset) {
  for (const Row& row : dataset.rows) {
    Example joined;
    std::vector<size_t> positions;
    for (const Example& example : std::span(dataset.examples).first(row.end).subspan(row.begin)) {
      for (size_t i = 0; i < example.ids.size(); ++i) {
        joined.ids.push_back(example.ids[i]);
        joined.labels.push_back(i == 0 ? kIgnoreLabel : example.labels[i]);
        positions.push_back(i);
      }
    }
    fmt::print("{{\"input_ids\":[{}],\"labels\":[{}],\"position_ids\":[{}]}}\n",
               fmt::join(joined.ids, ","), fmt::join(joined.labels, ","),
               fmt::join(positions, ","));
  }
}

void print_json(const Dataset& dataset) {
  const auto fields = [](const Example& row, std::string_view prefix) {
    return fmt::format(R"("{0}input_ids":[{1}],"{0}labels":[{2}])", prefix, fmt::join(row.ids, ","),
                       fmt::join(row.labels, ","));
  };
  for (const Row& row : dataset.rows) {
    const Example& example = dataset.examples[row.begin];
    if (example.is_pair()) {
      const auto [chosen, rejected] = rows_of(example);
      fmt::print("{{{},{}}}\n", fields(chosen, ""), fields(rejected, "rejected_"));
    } else {
      fmt::print("{{{}}}\n", fields(example, ""));
    }
  }
}

void print_text(const Dataset& dataset, const Tokenizer* tokenizer, bool packed) {
  const bool terminal = isatty(STDOUT_FILENO) == 1;
  const Highlight highlight = terminal && !environment("NO_COLOR")
                                  ? Highlight{"\033[1;32m", "\033[0m"}
                                  : Highlight{"⟦", "⟧"};
  const size_t total = dataset.rows.size();
  const size_t shown = terminal ? std::min(total, kRowsOnATerminal) : total;
  const auto show = [&](const Example& example, const std::string& title) {
    fmt::print("{}{} tokens, {} trained\n{}\n\n", title, example.ids.size(),
               trained_tokens(example), render(example, tokenizer, highlight));
  };
  for (size_t number = 0; number < shown; ++number) {
    const Row& row = dataset.rows[number];
    for (int64_t i = row.begin; i < row.end; ++i) {
      const std::string title =
          dataset.places[i] + (packed ? fmt::format(": in row {}, ", number + 1) : ": ");
      if (dataset.examples[i].is_pair()) {
        const auto [chosen, rejected] = rows_of(dataset.examples[i]);
        show(chosen, title + "chosen, ");
        show(rejected, title + "rejected, ");
      } else {
        show(dataset.examples[i], title);
      }
    }
  }
  if (shown < total) inform("... and {} more; pipe the output to see them all", total - shown);
}

}  // namespace

void run_data(const RecipeOptions& options) {
  Job job(parse_recipe(options.arguments), ModelParts::tokenizer);
  const Recipe& recipe = job.recipe;
  if (!recipe.output_prefix.empty()) {
    write_token_file(recipe.output_prefix, job.whole_train_data().examples);
    inform("wrote {0}.bin and {0}.idx; train on them with input_dir={0}", recipe.output_prefix);
    return;
  }
  const bool only_eval = training_files(recipe).empty() && !recipe.eval_dataset_path.empty();
  const Dataset dataset = only_eval ? job.eval_data() : job.train_data();
  const bool packed = !only_eval && is_packed(recipe);
  if (options.json) {
    packed ? print_packed_json(dataset) : print_json(dataset);
  } else {
    print_text(dataset, job.has_encoder() ? &job.encoder().tokenizer() : nullptr, packed);
  }
}

}  // namespace proa
