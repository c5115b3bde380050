// `proa extract`: finds entities and relations in texts, scores that, or makes training rows.
#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "apps/extract/documents.h"
#include "apps/extract/extractor.h"
#include "apps/extract/questions.h"
#include "apps/extract/scorer.h"
#include "core/terminal.h"

namespace proa {
namespace {

std::vector<Document> documents_of(std::vector<std::string> inputs, const std::string& encoding) {
  if (inputs.empty()) return read_documents("/dev/stdin", encoding);
  std::vector<Document> all;
  for (std::string& input : inputs) {
    const bool is_file = names_file(input);
    std::ranges::move(
        is_file ? read_documents(input, encoding) : std::vector<Document>{{std::move(input)}},
        std::back_inserter(all));
  }
  return all;
}

void print_scores(const ExtractionScorer& scorer, bool as_json) {
  if (!as_json)
    print_text("{:<28}{:>10}{:>8}{:>8}{:>9}\n", "", "precision", "recall", "F1", "support");
  for (const Json& line : scorer.report()) {
    if (as_json) {
      print_line(line);
      continue;
    }
    const std::string name = line["label"].is_null() ? line["kind"].get<std::string>()
                                                     : "  " + line["label"].get<std::string>();
    print_text("{:<28}{:>10.3f}{:>8.3f}{:>8.3f}{:>9}\n", name, line["precision"].get<double>(),
               line["recall"].get<double>(), line["f1"].get<double>(),
               line["support"].get<int64_t>());
  }
}

}  // namespace

void run_extract(const ExtractOptions& options) {
  const Schema schema = read_schema(options.schema);
  const bool trains = !options.rows_from.empty();
  const std::string& labelled = trains ? options.rows_from : options.score;
  const std::vector<Document> documents = labelled.empty()
                                              ? documents_of(options.inputs, options.encoding)
                                              : read_doccano(labelled, options.encoding, schema);
  const ModelSource source =
      locate_model(options.deployment.model, "", trains ? ModelParts::tokenizer : ModelParts::all,
                   "proa extract");
  const int64_t window = options.window > 0 ? options.window : usual_window(source);
  if (trains) {
    const Tokenizer tokenizer = Tokenizer::load(source.tokenizer_folder());
    for (const auto& [text, mentions] : documents) {
      for (const Json& row :
           training_rows(text, mentions, schema, windows_of(text, tokenizer, window)))
        print_line(row);
    }
    return;
  }
  Deployment deployment(options.deployment);
  ExtractionScorer scorer;
  for (const auto& [text, mentions] : documents) {
    const Mentions found = extract(text, schema, deployment, window);
    labelled.empty() ? print_line(describe_mentions(found, text)) : scorer.add(found, mentions);
  }
  if (!labelled.empty()) print_scores(scorer, options.json);
}

}  // namespace proa
