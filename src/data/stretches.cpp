#include "data/stretches.h"

#include <fmt/ranges.h>

#include <optional>

#include "io/media/data_url.h"

namespace proa {

namespace {

std::string row_label(const Example& example, const LabelSet& labels) {
  const std::vector<float>& targets = example.row_targets;
  if (labels.problem == ProblemType::single_label)
    return labels.names[static_cast<size_t>(targets[0])];
  std::vector<std::string> words;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (labels.problem == ProblemType::regression) words.push_back(fmt::format("{}", targets[i]));
    if (labels.problem == ProblemType::multi_label && targets[i] > 0)
      words.push_back(labels.names[i]);
  }
  return fmt::format("{}", fmt::join(words, ", "));
}

std::vector<Stretch> labelled_stretches(const Example& example, const Tokenizer* tokenizer,
                                        const LabelSet& labels) {
  std::vector<Stretch> stretches{{example.media.source}};
  if (tokenizer != nullptr) {
    StreamDecoder decoder(*tokenizer, /*skip_special=*/false);
    for (size_t i = 0; i < example.ids.size(); ++i) {
      stretches.back().text += decoder.push(example.ids[i]);
      if (example.labels[i] == kIgnoreLabel) continue;
      stretches.push_back({labels.names[example.labels[i]], true});
      stretches.emplace_back();
    }
    stretches.back().text += decoder.finish();
  }
  if (example.target == Target::each_token) return stretches;
  stretches.back().text += '\n';
  stretches.push_back({row_label(example, labels), true});
  return stretches;
}

}  // namespace

std::vector<Stretch> stretches_of(const Example& example, const Tokenizer* tokenizer,
                                  const LabelSet& labels) {
  if (example.target != Target::next_token) return labelled_stretches(example, tokenizer, labels);
  std::optional<StreamDecoder> decoder;
  if (tokenizer != nullptr) decoder.emplace(*tokenizer, /*skip_special=*/false);
  std::vector<Stretch> stretches(1);
  if (!example.media.source.empty()) stretches[0].text = example.media.source + "\n";
  auto image = example.images.begin();
  for (size_t i = 0; i < example.ids.size(); ++i) {
    const bool is_trained = i > 0 && example.labels[i] != kIgnoreLabel;
    if (stretches.back().is_trained && !is_trained) stretches.emplace_back();
    if (i > 0 && !decoder) stretches.back().text += ' ';
    if (is_trained && !stretches.back().is_trained) stretches.push_back({"", true});
    std::string& text = stretches.back().text;
    if (image != example.images.end() && image->start == i) {
      text += fmt::format("<{} of {} x {} tokens: {:.200}>", image->next_frame ? "frames" : "image",
                          image->grid.width, image->grid.height,
                          is_data_url(image->source) ? "a data URL" : image->source);
      i = image++->end() - 1;
      continue;
    }
    text += decoder ? decoder->push(example.ids[i]) : std::to_string(example.ids[i]);
  }
  if (decoder) stretches.back().text += decoder->finish();
  return stretches;
}

}  // namespace proa
