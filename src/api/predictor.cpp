#include "api/predictor.h"

#include <algorithm>

#include "core/threads.h"
#include "models/int8_weights.h"

namespace proa {
namespace {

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
  runner_.emplace(model_, compiling_);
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
    if (!input.dialogue) continue;
    if (task() != Task::text_classification)
      throw InputError("{}: a model for {} scores no replies", input.name, name_of(task()));
    if (!reward_inputs_) {
      reward_inputs_.emplace(model_.source.tokenizer_folder(), spec_.vocabulary,
                             longest_input(model_), spec_.is_causal);
    }
  }
  if (task() == Task::speech_recognition) return transcribe(inputs, settings);
  if (task() == Task::token_classification) return tag(inputs, settings.batch_size);
  return classify(inputs, settings);
}

std::vector<Prediction> Predictor::classify(std::span<const PredictInput> inputs,
                                            const PredictSettings& settings) {
  std::vector<Prediction> predictions(inputs.size());
  std::vector<Example> examples(inputs.size(), Example{.target = Target::whole_row});
  for_each_text(builder_ ? inputs : inputs.first(0), [&](int64_t i) {
    InputBuilder::Input built = inputs[i].dialogue
                                    ? (*reward_inputs_)(*inputs[i].dialogue)
                                    : (*builder_)(inputs[i].bytes, inputs[i].text_pair);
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
  Outputs outputs = (*runner_)(examples, settings.batch_size, [&](size_t i) {
    return spec_.media.prepare(inputs[i].name, inputs[i].bytes, {});
  });
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (task() == Task::embedding) {
      predictions[i].embedding = std::move(outputs[i]);
    } else if (inputs[i].dialogue && outputs[i].size() == 1) {
      predictions[i].reward = outputs[i][0];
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
  const Outputs logits = (*runner_)(windows, batch_size);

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
