#include "api/predictor.h"

#include <algorithm>
#include <cmath>

#include "core/threads.h"
#include "models/int8_weights.h"

namespace proa {
namespace {

// Attention with a bias holds a score for every two tokens of a batch.
constexpr int64_t kMostTokensWithBias = 512;

// The most tokens that a model reads at once.
int64_t longest_input(const Model& model) {
  constexpr std::string_view kKey = "max_position_embeddings";
  const int64_t positions = model.network.spec().longest_row;
  return positions > 0
             ? positions
             : model.config.size(kKey, model.config.object("text_config").size(kKey, 4096));
}

// Where the windows over a long text begin. Neighbours share a quarter of their tokens, or more.
std::vector<int64_t> window_starts(int64_t tokens, int64_t room) {
  std::vector<int64_t> starts{0};
  while (starts.back() + room < tokens)
    starts.push_back(std::min(starts.back() + room - room / 4, tokens - room));
  return starts;
}

// Runs `prepare` for each input on all cores, and starts its errors with the input's name.
void for_each_text(std::span<const PredictInput> inputs,
                   const std::function<void(int64_t)>& prepare) {
  parallel_for(std::ssize(inputs), [&](int64_t i) {
    try {
      prepare(i);
    } catch (const InputError& error) {
      throw InputError("{}: {}", inputs[i].name, error.what());
    }
  });
}

}  // namespace

Predictor::Shaped::Shaped(const BatchShape& shape, Predictor& owner)
    : batch(owner.model_.network, shape, owner.media_buffers_),
      run(
          [this, &network = owner.model_.network] {
            const Tokens tokens = batch.tokens(false);
            const Tensor all = network.outputs(network(tokens), tokens);
            if (!outputs) outputs = Variable(all.type());
            return Updates{{outputs, all}};
          },
          owner.compiling_) {}

Predictor::Predictor(const std::string& model, Device& device, ProductTypes products)
    : model_(locate_model(model, "", ModelParts::all), Weights::stored),
      compiling_{.device = &device, .precision = products.bf16 ? DType::bf16 : DType::f32} {
  if (task() == Task::text_generation)
    throw InputError("{} generates text; use proa generate", model);
  if (products.int8) {
    if (!device.int8_form({DType::f32, {1, 1}}, false))
      throw InputError("--int8 is implemented only on the CPU, not on {}", device.name);
    if (std::ranges::any_of(model_.network.parameters, &Parameter::is_quantized))
      throw InputError("--int8: {} is quantized already", model);
    if (task() == Task::speech_recognition)
      throw InputError("--int8 is not for speech; export {} with quant_type=a8w8", model);
    compiling_.int8 = int8_weights(model_);
  }
  if (medium_of(task()) != Medium::text) return;
  builder_.emplace(Tokenizer::load(model_.source.tokenizer_folder()), spec_.vocabulary,
                   longest_input(model_), !spec_.is_causal);
}

std::vector<Prediction> Predictor::operator()(std::span<const PredictInput> inputs,
                                              const PredictSettings& settings) {
  for (const PredictInput& input : inputs) {
    if (input.text_pair && task() != Task::text_classification) {
      throw InputError("{}: a model for {} takes no pair of texts", input.name, name_of(task()));
    }
  }
  if (task() == Task::speech_recognition) return transcribe(inputs, settings);
  if (task() == Task::token_classification) return tag(inputs, settings.batch_size);
  return classify(inputs, settings);
}

Predictor::Outputs Predictor::outputs_of(std::span<const Example> examples,
                                         std::span<const PredictInput> inputs, int64_t batch_size) {
  const int64_t most_tokens = spec_.attention_bias ? kMostTokensWithBias : INT64_MAX;
  Outputs outputs;
  for (size_t first = 0; first < examples.size(); first = outputs.size()) {
    int64_t rows = 0;
    int64_t tokens = 0;
    for (const Example& next : examples.subspan(first)) {
      if (rows == batch_size || (rows > 0 && tokens + std::ssize(next.ids) > most_tokens)) break;
      tokens += std::ssize(next.ids);
      ++rows;
    }
    const BatchShape shape = BatchShape::of(spec_, padded_length(tokens), rows);
    programs_.trim();
    auto& [batch, results, run] = programs_.find(
        [&](const Shaped& each) { return each.batch.shape() == shape; }, shape, *this);
    batch.clear();
    std::vector<std::span<float>> media;
    for (int64_t row = 0; row < rows; ++row) {
      batch.add(examples[first + row], row, 0);
      if (spec_.encoder) media.push_back(batch.media_of(row));
    }
    parallel_for(std::ssize(media), [&](int64_t row) {
      const PredictInput& input = inputs[first + row];
      std::ranges::copy(spec_.media.prepare(input.name, input.bytes, {}), media[row].begin());
    });
    run();

    auto next = results.data<const float>().begin();
    for (const Example& example : examples.subspan(first, rows)) {
      const int64_t count = task() == Task::token_classification ? std::ssize(example.ids) : 1;
      const auto begin = std::exchange(next, next + count * results.extent(1));
      if (!std::all_of(begin, next, [](float value) { return std::isfinite(value); }))
        throw Error("{}: the model's output is not finite; check its weights", model_.source.name);
      outputs.emplace_back(begin, next);
    }
  }
  return outputs;
}

std::vector<Prediction> Predictor::classify(std::span<const PredictInput> inputs,
                                            const PredictSettings& settings) {
  std::vector<Prediction> predictions(inputs.size());
  std::vector<Example> examples(inputs.size(), Example{.target = Target::whole_row});
  for_each_text(builder_ ? inputs : inputs.first(0), [&](int64_t i) {
    InputBuilder::Input built = (*builder_)(inputs[i].bytes, inputs[i].text_pair);
    predictions[i] = {.tokens = std::ssize(built.example.ids),
                      .is_truncated = built.is_truncated()};
    if (built.full_length == 0) throw InputError("the text has no tokens");
    if (built.is_truncated() && !settings.truncates) {
      throw InputError(
          "the text has {} tokens, and the model reads up to {}; shorten it, or ask to truncate "
          "(--truncate, or \"truncate\": true in a request)",
          built.full_length, built.example.ids.size());
    }
    examples[i] = std::move(built.example);
  });
  Outputs outputs = outputs_of(examples, inputs, settings.batch_size);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (task() == Task::embedding) {
      predictions[i].embedding = std::move(outputs[i]);
    } else {
      predictions[i].labels = likeliest_labels(spec_.head.labels, outputs[i], settings.top_k);
    }
  }
  return predictions;
}

// A long text is read in windows. A word is tagged in the one where it is furthest from an edge.
std::vector<Prediction> Predictor::tag(std::span<const PredictInput> inputs, int64_t batch_size) {
  const int64_t room = builder_->room();
  std::vector<Encoding> encodings(inputs.size());
  for_each_text(inputs, [&](int64_t i) { encodings[i] = builder_->encode(inputs[i].bytes); });
  std::vector<Example> windows;
  for (const Encoding& encoding : encodings) {
    const int64_t tokens = std::ssize(encoding.ids);
    if (tokens == 0) continue;
    for (const int64_t start : window_starts(tokens, room)) {
      windows.push_back(
          builder_->build(std::span(encoding.ids).subspan(start, std::min(room, tokens))).example);
    }
  }
  const Outputs logits = outputs_of(windows, {}, batch_size);

  std::vector<Prediction> predictions;
  const LabelSet& labels = spec_.head.labels;
  size_t first_window = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t tokens = std::ssize(encodings[i].ids);
    const std::vector<int64_t> starts = window_starts(tokens, room);
    const std::vector<Word> words = words_of(inputs[i].bytes, encodings[i], builder_->tokenizer());
    std::vector<ScoredLabel> tags;
    size_t window = 0;
    for (const Word& word : words) {
      const auto token = static_cast<int64_t>(word.first_token);
      while (window + 1 < starts.size() && 2 * token >= starts[window] + room + starts[window + 1])
        ++window;
      const int64_t row = builder_->opening_tokens() + token - starts[window];
      const std::span all = logits[first_window + window];
      tags.push_back(
          likeliest_labels(labels, all.subspan(row * labels.size(), labels.size()), 1)[0]);
    }
    if (tokens > 0) first_window += starts.size();
    predictions.push_back({.entities = entities_of(inputs[i].bytes, words, tags),
                           .tokens = builder_->build(encodings[i].ids).full_length});
  }
  return predictions;
}

std::vector<Prediction> Predictor::transcribe(std::span<const PredictInput> inputs,
                                              const PredictSettings& settings) {
  if (!transcriber_) transcriber_.emplace(model_, compiling_, settings.batch_size);
  // A long recording takes much memory while it is decoded, so they are read one at a time.
  Outputs recordings;
  for (const PredictInput& input : inputs)
    recordings.push_back(spec_.media.prepare(input.name, input.bytes, {}));
  std::vector<Prediction> predictions;
  for (std::string& text : (*transcriber_)(recordings, settings.language))
    predictions.push_back({.transcript = std::move(text)});
  return predictions;
}

}  // namespace proa
