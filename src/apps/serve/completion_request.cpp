#include "apps/serve/completion_request.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "apps/serve/output_format.h"
#include "core/json_allowance.h"
#include "core/random.h"
#include "io/media/data_url.h"

namespace proa {
namespace {

constexpr int64_t kMostChoices = 16;
constexpr int64_t kMostAlternatives = 20;
constexpr size_t kMostVariables = 64;
constexpr size_t kMostImages = 64;
constexpr size_t kMostFrames = 768;  // In a video.
constexpr int64_t kMostStops = 16;
constexpr size_t kLongestStop = 256;

int64_t at_most(const Config& body, std::string_view key, int64_t value, int64_t most) {
  if (value > most) body.reject(key, fmt::format("expected at most {}", most));
  return value;
}

bool is_token_id(const Json& value) {
  return value.is_number_unsigned() && value.get<uint64_t>() <= INT32_MAX;
}

// Only what the request itself holds is read: it could otherwise reach whatever the server can.
ImageFile image_in(const Config& part, const std::string& place) {
  const bool is_bare = part.has("image_url") && part.json().at("image_url").is_string();
  const std::string name = place + (is_bare ? "image_url" : "image_url.url");
  return {name,
          data_url_bytes(is_bare ? part.text("image_url")
                                 : object_in(part, "image_url", Fields::image_url).text("url"),
                         name)};
}

ShownFiles video_in(const Config& part, const std::string& place) {
  if (!part.is_set("video") || !part.json().at("video").is_array())
    part.reject("video", "expected a list of frames, each a data URL");
  if (part.json().at("video").size() > kMostFrames)
    part.reject("type", fmt::format("a video may have {} frames", kMostFrames));
  ShownFiles video{{}, part.positive("fps", kUsualFramesPerSecond)};
  for (const std::string& url : part.texts("video")) {
    const std::string name = fmt::format("{}video[{}]", place, video.files.size());
    video.files.push_back({name, data_url_bytes(url, name)});
  }
  return video;
}

// A string, unless it has images or videos. Those are added to `images`.
Json content_of(const Config& message, const std::string& place, const ChatProcessor& processor,
                std::vector<ShownFiles>& images) {
  if (!message.has("content") || !message.json().at("content").is_array())
    return message.text("content", "");
  std::string text;
  Json parts = Json::array();
  const size_t earlier = images.size();
  for (const Config& part : objects_in(message, "content", Fields::part, place)) {
    const std::string type = part.text("type", "text");
    if (type == "text") {
      text += part.text("text");
      parts.push_back({{"type", "text"}, {"text", part.text("text")}});
      continue;
    }
    if (!processor.has_vision()) part.reject("type", "this model reads only text");
    const bool is_video = type == "video";
    if (type != "image_url" && !is_video) part.reject("type", "expected text, image_url or video");
    if (images.size() == kMostImages)
      part.reject("type", fmt::format("a request may have {} images", kMostImages));
    const std::string name = fmt::format("{}content[{}].", place, parts.size());
    images.push_back(is_video ? video_in(part, name) : ShownFiles{{image_in(part, name)}});
    parts.push_back({{"type", is_video ? "video" : "image"}});
  }
  return images.size() > earlier ? parts : Json(text);
}

// Before a call, gpt-oss's template takes words or a thought, and shows either as a thought.
void move_words_into_thought(Json& message) {
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    if (message.value(key, "").empty() || !message["content"].is_string()) continue;
    const auto words = std::exchange(message["content"], "").get<std::string>();
    if (!words.empty()) message[key].get_ref<std::string&>() += "\n\n" + words;
  }
}

// Rewrites the messages as templates want them: with text for content, and for most an object for a
// call's arguments. It works in place, because a long list takes many times the memory of its text.
const Json& read_messages(const Config& body, Json& json, const ChatProcessor& processor,
                          std::vector<ShownFiles>& images) {
  const std::optional<ToolFormat>& format = processor.tool_format();
  static const std::map<std::string_view, std::string_view> kRoles{{"system", "system"},
                                                                   {"developer", "developer"},
                                                                   {"user", "user"},
                                                                   {"assistant", "assistant"},
                                                                   {"tool", "tool"}};
  size_t count = 0;
  JsonAllowance for_arguments;
  for (const Config& given : objects_in(body, "messages", Fields::message)) {
    const std::string place = fmt::format("messages[{}].", count);
    const std::string_view role = given.choice("role", given.text("role"), kRoles);
    if (role != "assistant" && !given.has("content")) given.reject("content", "expected text");
    Json message = chat_message(role, "");
    message["content"] = content_of(given, place, processor, images);
    for (const char* key : {"name", "tool_call_id", "reasoning_content", "thinking", "reasoning"}) {
      if (given.has(key)) message[key] = given.text(key);
    }
    for (const Config& call : objects_in(given, "tool_calls", Fields::call, place)) {
      const Config function = object_in(call, "function", Fields::called_function);
      const std::string text = function.text("arguments", "");
      Json arguments = text.empty()
                           ? Json::object()
                           : parse_json(text, place + "tool_calls: arguments", for_arguments);
      if (format && format->wants_text) arguments = text;
      message["tool_calls"].push_back(
          {{"id", call.text("id", "")},
           {"type", "function"},
           {"function", {{"name", function.text("name")}, {"arguments", std::move(arguments)}}}});
    }
    if (message.contains("tool_calls") && processor.has_channels())
      move_words_into_thought(message);
    json["messages"][count++] = std::move(message);
  }
  if (count == 0) body.reject("messages", "expected a list of one or more");
  return json["messages"];
}

std::string_view length_field(const Config& body) {
  return body.either(body.either("max_completion_tokens", "max_tokens"), "n_predict");
}

void read_sampling(const Config& body, const CompletionRequest& completion, Request& request) {
  Sampling& sampling = request.sampling;
  const bool samples = sampling.temperature == 0 && (body.has("top_p") || body.has("top_k"));
  sampling.temperature = body.number("temperature", samples ? 1 : sampling.temperature);
  sampling.top_k =
      body.json().value("top_k", Json()) == -1 ? 0 : body.count("top_k", sampling.top_k);
  sampling.top_p = body.number("top_p", sampling.top_p);
  sampling.min_p = body.number("min_p", sampling.min_p);
  sampling.repetition_penalty = body.number("repetition_penalty", sampling.repetition_penalty);
  sampling.presence_penalty = body.number("presence_penalty", sampling.presence_penalty);
  sampling.frequency_penalty = body.number("frequency_penalty", sampling.frequency_penalty);
  const Config biases = body.object("logit_bias");
  for (const auto& [key, value] : biases.json().items()) {
    int32_t id = 0;
    const auto [end, fault] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (fault != std::errc() || end != key.data() + key.size())
      biases.reject(key, "expected a token's id for a key");
    sampling.logit_bias[id] = biases.number(key);
  }
  if (body.has("seed")) {
    if (!body.json().at("seed").is_number_integer()) body.reject("seed", "expected a whole number");
    if (body.json().at("seed") != -1)  // For vLLM and llama.cpp, that asks for none.
      request.seed = body.json().at("seed").get<uint64_t>();
  }
  const std::string_view limit = length_field(body);
  if (completion.is_echo_only) {
    request.max_new_tokens = 1;
  } else if (limit == "n_predict" && body.json().at("n_predict") == -1) {
    request.max_new_tokens = Request().max_new_tokens;
  } else {
    request.max_new_tokens = body.size(limit, request.max_new_tokens);
  }
  if (body.flag("ignore_eos", false)) request.stop_ids.clear();
  for (const int32_t id : body.token_ids("stop_token_ids")) request.stop_ids.insert(id);
}

CompletionRequest read_common(const Config& body, bool is_chat) {
  check_fields(body, is_chat ? Fields::chat : Fields::completion);
  CompletionRequest completion{
      is_chat, body.flag("stream", false),
      object_in(body, "stream_options", Fields::stream_options).flag("include_usage", false)};
  completion.form.streams_calls = completion.streams;
  completion.choices_each = at_most(body, "n", body.size("n", 1), kMostChoices);
  const bool is_one = body.json().value("stop", Json()).is_string();
  completion.form.stops = is_one             ? std::vector{body.text("stop")}
                          : body.has("stop") ? body.texts("stop")
                                             : std::vector<std::string>();
  std::erase(completion.form.stops, "");
  if (std::ssize(completion.form.stops) > kMostStops ||
      std::ranges::any_of(completion.form.stops,
                          [](const std::string& stop) { return stop.size() > kLongestStop; })) {
    body.reject("stop",
                fmt::format("expected at most {} strings of {} bytes", kMostStops, kLongestStop));
  }
  return completion;
}

// What a template does not read would change nothing, so reasoning_effort is then refused.
Json read_variables(const Config& body, const ChatProcessor& processor) {
  const Config given = body.object("chat_template_kwargs");
  if (given.json().size() > kMostVariables)
    body.reject("chat_template_kwargs", fmt::format("expected at most {}", kMostVariables));
  for (const char* key : {"messages", "tools", "documents", "add_generation_prompt"}) {
    if (given.json().contains(key)) given.reject(key, "the server sets that itself");
  }
  Json variables = given.json();
  const std::string effort = body.text("reasoning_effort", "none");
  if (effort == "none") return variables;
  if (processor.chat_template().source().find("reasoning_effort") == std::string::npos)
    body.reject("reasoning_effort",
                "this model's template has no levels; give none, or leave it out");
  variables["reasoning_effort"] = effort;
  return variables;
}

void add_choices(const Config& body, CompletionRequest& completion, const Request& request,
                 const OutputFormat& format) {
  for (int64_t i = 0; i < completion.choices_each; ++i) {
    Request& choice = completion.choices.emplace_back(request);
    if (i > 0) choice.seed = random_bits(request.seed, i);
    choice.constraint = format.constraint(body, completion, request);
  }
}

}  // namespace

int64_t text_bytes(const Json& value) {
  int64_t bytes = value.is_string() ? std::ssize(value.get_ref<const std::string&>()) : 0;
  if (!value.is_structured()) return bytes;
  for (auto each = value.begin(); each != value.end(); ++each)
    bytes += (value.is_object() ? std::ssize(each.key()) : 0) + text_bytes(*each);
  return bytes;
}

CompletionRequest read_chat_request(const Config& body, Json& json,
                                    const ChatProcessor& processor) {
  CompletionRequest completion = read_common(body, true);
  std::vector<ShownFiles> images;
  const Json& messages = read_messages(body, json, processor, images);
  const OutputFormat format(body, processor, completion);
  // gpt-oss's template fails on a tool without a description, which the API allows.
  if (completion.form.tools && processor.has_channels()) {
    for (Json& tool : json["tools"]) {
      if (Json& text = tool["function"]["description"]; text.is_null()) text = "";
    }
  }
  static const Json no_tools;
  const Json& tools = completion.form.tools ? body.json().at("tools") : no_tools;
  const Json variables = read_variables(body, processor);
  processor.check_length(text_bytes(messages) + text_bytes(tools) + text_bytes(variables));
  // A format that holds from the first token leaves no place for reasoning.
  const bool may_reason =
      !format.starts_at_first_token() && body.text("reasoning_effort", "") != "none";
  if (!may_reason && !format.starts_at_first_token() && completion.form.tools &&
      processor.has_channels())
    body.reject("reasoning_effort", "this model could then call no tool");
  Request request = may_reason ? processor.chat_request(messages, tools, variables)
                               : processor.chat_request_without_reasoning(
                                     messages, tools, variables, completion.reply_start);
  if (!format.starts_at_first_token()) {
    using enum ReplyForm::Part;
    completion.form.first = processor.has_channels() && may_reason ? header
                            : processor.starts_in_thought(request) ? reasoning
                                                                   : undecided;
  }
  read_sampling(body, completion, request);
  const int64_t alternatives =
      at_most(body, "top_logprobs", body.count("top_logprobs", 0), kMostAlternatives);
  if (body.flag("logprobs", false)) {
    request.alternatives = alternatives;
  } else if (alternatives > 0) {
    body.reject("top_logprobs", "set logprobs to true as well");
  }
  processor.attach_images(images, request);
  add_choices(body, completion, request, format);
  return completion;
}

CompletionRequest read_text_request(const Config& body, const ChatProcessor& processor) {
  CompletionRequest completion = read_common(body, false);
  if (!body.has("prompt")) body.reject("prompt", "expected a text or a list of ids");
  const Json& given = body.json().at("prompt");
  const bool is_one = !given.is_array() || given.empty() || given[0].is_number();
  const std::span<const Json> prompts =
      is_one ? std::span(&given, 1) : std::span(given.get_ref<const Json::array_t&>());
  if (std::ssize(prompts) * completion.choices_each > kMostChoices)
    throw InputError("prompt: the number of prompts times n may be at most {}", kMostChoices);
  const OutputFormat format(body, processor, completion);
  const bool echoes = body.flag("echo", false);
  completion.is_echo_only =
      echoes && body.json().value(std::string(length_field(body)), Json()) == 0;
  for (const Json& prompt : prompts) {
    processor.check_tokens(std::ssize(prompt));
    if (!prompt.is_string() && !(prompt.is_array() && std::ranges::all_of(prompt, is_token_id)))
      body.reject("prompt", "expected texts, or lists of ids");
    Request request = processor.text_request(
        prompt.is_array()
            ? prompt.get<std::vector<int32_t>>()
            : processor.encode(prompt.get_ref<const std::string&>(), AddSpecial::yes));
    request.max_new_tokens = 16;  // OpenAI's default.
    read_sampling(body, completion, request);
    if (body.has("logprobs"))
      request.alternatives = at_most(body, "logprobs", body.count("logprobs"), kMostAlternatives);
    request.scores_prompt = echoes && request.alternatives;
    if (echoes) {
      completion.echoes.push_back(prompt.is_string()
                                      ? prompt.get<std::string>()
                                      : processor.tokenizer.decode(request.prompt, false));
    }
    add_choices(body, completion, request, format);
  }
  return completion;
}

}  // namespace proa
