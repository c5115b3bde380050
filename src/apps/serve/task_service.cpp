#include "apps/serve/task_service.h"

#include <nlohmann/json.hpp>

#include "apps/serve/fields.h"
#include "core/base64.h"
#include "engine/check/choose.h"
#include "io/media/data_url.h"

namespace proa {
namespace {

constexpr size_t kMostInputs = 2048;        // As OpenAI's.
constexpr size_t kLongestText = 128 << 10;  // Tokenizing takes many times a text's memory.

PredictInput input_of(const Config& body, const Json& item, std::string name, Task task) {
  PredictInput input{std::move(name)};
  if (item.is_object() && item.size() == 2 && item.value("text", Json()).is_string() &&
      item.value("text_pair", Json()).is_string()) {
    input.text_pair = item["text_pair"];
  } else if (!item.is_string()) {
    body.reject("input", R"(expected strings, or pairs as {"text": ..., "text_pair": ...})");
  }
  const auto& text = (input.text_pair ? item["text"] : item).get_ref<const std::string&>();
  const bool is_text = medium_of(task) == Medium::text;
  if (is_text && text.size() + input.text_pair.value_or("").size() > kLongestText)
    throw InputError("{} is longer than the limit of {}", input.name, format_bytes(kLongestText));
  input.bytes = is_text ? text : data_url_bytes(text, input.name);
  return input;
}

std::vector<PredictInput> inputs_of(const Config& body, Task task) {
  const Json* given = body.has("input") ? &body.json().at("input") : nullptr;
  if (given != nullptr && !given->is_array()) return {input_of(body, *given, "input", task)};
  if (given == nullptr || given->empty() || given->size() > kMostInputs)
    body.reject("input", fmt::format("expected a string, or a list of 1 to {}", kMostInputs));
  std::vector<PredictInput> inputs;
  for (const Json& item : *given)
    inputs.push_back(input_of(body, item, fmt::format("input[{}]", inputs.size()), task));
  return inputs;
}

Json usage_of(const std::vector<Prediction>& predictions) {
  int64_t tokens = 0;
  for (const Prediction& prediction : predictions) tokens += prediction.tokens;
  return {{"prompt_tokens", tokens}, {"total_tokens", tokens}};
}

}  // namespace

TaskService::TaskService(const DeploymentOptions& options)
    : name_(options.name.empty() ? options.model : options.name),
      predictor_(options.model, choose_device(options.device),
                 {.bf16 = options.bf16.value_or(false)}) {
  if (!options.adapters.empty() || !options.layout.empty() || !options.speculate.empty() ||
      !options.chat_template.empty()) {
    throw InputError("{}: adapters, layouts, speculation and templates are for language models",
                     options.model);
  }
}

std::vector<Prediction> TaskService::run(const Config& body, const GivesUp& gives_up) {
  check_fields(body, Fields::task);
  const std::vector<PredictInput> inputs = inputs_of(body, task());
  const PredictSettings settings{.top_k = body.size("top_k", PredictSettings().top_k),
                                 .truncates = body.flag("truncate", false),
                                 .language = body.text("language", "")};
  const std::lock_guard lock(turn_);
  std::vector<Prediction> predictions;
  // A batch at a time, because decoded images take far more memory than their request.
  for (std::span rest(inputs); !rest.empty();) {
    if (gives_up()) throw InputError("the client has closed its connection");
    const auto batch = rest.first(std::min<size_t>(settings.batch_size, rest.size()));
    std::ranges::move(predictor_(batch, settings), std::back_inserter(predictions));
    rest = rest.subspan(batch.size());
  }
  return predictions;
}

Json TaskService::predict(const Config& body, const GivesUp& gives_up) {
  body.require("dimensions", "null");
  body.require("encoding_format", R"("float")");
  const std::vector<Prediction> predictions = run(body, gives_up);
  Json data;
  for (const Prediction& prediction : predictions) data.push_back(to_json(prediction, task()));
  return {{"object", "list"},
          {"model", name_},
          {"task", name_of(task())},
          {"data", std::move(data)},
          {"usage", usage_of(predictions)}};
}

Json TaskService::embed(const Config& body, const GivesUp& gives_up) {
  if (task() != Task::embedding)
    throw InputError("{} does {}, and gives no embeddings; use /v1/predict", name_,
                     name_of(task()));
  const bool is_packed = body.choice<bool>("encoding_format", body.text("encoding_format", "float"),
                                           {{"float", false}, {"base64", true}});
  const std::vector<Prediction> predictions = run(body, gives_up);
  body.require("dimensions", std::to_string(predictions[0].embedding.size()));
  Json data;
  for (const Prediction& prediction : predictions) {
    Json item{{"object", "embedding"}, {"index", data.size()}};
    item.update(to_json(prediction, task()));
    const std::span bytes = std::as_bytes(std::span(prediction.embedding));
    if (is_packed)
      item["embedding"] = to_base64({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    data.push_back(std::move(item));
  }
  return {{"object", "list"},
          {"model", name_},
          {"data", std::move(data)},
          {"usage", usage_of(predictions)}};
}

}  // namespace proa
