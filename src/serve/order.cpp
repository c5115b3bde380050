#include "serve/order.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "core/random.h"
#include "infer/json_schema.h"
#include "media/data_url.h"

namespace proa {
namespace {

constexpr int64_t kMostChoices = 16;
constexpr int64_t kMostAlternatives = 20;
constexpr int kMostKeys = 2048;
constexpr size_t kMostImages = 64;
constexpr int64_t kMostStops = 16;
constexpr size_t kLongestStop = 256;

int64_t at_most(const Config& body, std::string_view key, int64_t value, int64_t most) {
  if (value > most) body.reject(key, fmt::format("expected at most {}", most));
  return value;
}

std::vector<Config> objects_in(const Config& owner, const std::string& key,
                               const std::string& place = "") {
  std::vector<Config> items;
  if (!owner.has(key)) return items;
  const Json& list = owner.json().at(key);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_object))
    owner.reject(key, "expected a list of objects");
  for (const Json& item : list)
    items.emplace_back(std::make_shared<const Json>(item),
                       fmt::format("{}{}[{}].", place, key, items.size()));
  return items;
}

// Only what the request itself holds is read: it could otherwise reach whatever the server can.
ImageFile image_in(const Config& part, const std::string& place) {
  const bool is_bare = part.json().value("image_url", Json()).is_string();
  const std::string name = place + (is_bare ? "image_url" : "image_url.url");
  return {name, data_url_bytes(
                    is_bare ? part.text("image_url") : part.object("image_url").text("url"), name)};
}

// A string, unless it has images. Those are added to `images`.
Json content_of(const Config& message, const std::string& place, const Voice& voice,
                std::vector<ImageFile>& images) {
  if (!message.has("content") || !message.json().at("content").is_array())
    return message.text("content", "");
  std::string text;
  Json parts = Json::array();
  const size_t earlier = images.size();
  for (const Config& part : objects_in(message, "content", place)) {
    const std::string type = part.text("type", "text");
    if (type == "text") {
      text += part.text("text");
      parts.push_back({{"type", "text"}, {"text", part.text("text")}});
      continue;
    }
    if (!voice.sees()) part.reject("type", "this model reads only text");
    if (type != "image_url") part.reject("type", "expected text or image_url");
    if (images.size() == kMostImages)
      part.reject("type", fmt::format("a request may have {} images", kMostImages));
    images.push_back(image_in(part, fmt::format("{}content[{}].", place, parts.size())));
    parts.push_back({{"type", "image"}});
  }
  return images.size() > earlier ? parts : Json(text);
}

// Templates want text for content and most an object for a call's arguments.
Json read_messages(const Config& body, const Voice& voice, std::vector<ImageFile>& images) {
  const std::optional<ToolFormat>& format = voice.tool_format();
  static const std::map<std::string_view, std::string_view> kRoles{{"system", "system"},
                                                                   {"developer", "system"},
                                                                   {"user", "user"},
                                                                   {"assistant", "assistant"},
                                                                   {"tool", "tool"}};
  Json messages = Json::array();
  for (const Config& given : objects_in(body, "messages")) {
    const std::string place = fmt::format("messages[{}].", messages.size());
    const std::string_view role = given.choice("role", given.text("role"), kRoles);
    if (role != "assistant" && !given.has("content")) given.reject("content", "expected text");
    Json& message = messages.emplace_back(chat_message(role, ""));
    message["content"] = content_of(given, place, voice, images);
    for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
      if (given.has(key)) message[key] = given.text(key);
    }
    for (const Config& call : objects_in(given, "tool_calls", place)) {
      const Config function = call.object("function");
      const std::string text = function.text("arguments", "");
      Json arguments =
          text.empty() ? Json::object() : parse_request(text, place + "tool_calls: arguments");
      if (format && format->wants_text) arguments = text;
      message["tool_calls"].push_back(
          {{"id", call.text("id", "")},
           {"type", "function"},
           {"function", {{"name", function.text("name")}, {"arguments", arguments}}}});
    }
  }
  if (messages.empty()) body.reject("messages", "expected a list of one or more");
  return messages;
}

void read_sampling(const Config& body, Request& request) {
  Sampling& sampling = request.sampling;
  const bool samples = sampling.temperature == 0 && (body.has("top_p") || body.has("top_k"));
  sampling.temperature = body.number("temperature", samples ? 1 : sampling.temperature);
  sampling.top_k =
      body.json().value("top_k", Json()) == -1 ? 0 : body.count("top_k", sampling.top_k);
  sampling.top_p = body.number("top_p", sampling.top_p);
  sampling.min_p = body.number("min_p", sampling.min_p);
  sampling.repetition_penalty = body.number("repetition_penalty", sampling.repetition_penalty);
  sampling.presence_penalty = body.number("presence_penalty", 0);
  sampling.frequency_penalty = body.number("frequency_penalty", 0);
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
    request.seed = body.json().at("seed").get<uint64_t>();
  }
  request.max_new_tokens =
      body.size(body.either("max_completion_tokens", "max_tokens"), request.max_new_tokens);
  if (body.flag("ignore_eos", false)) request.stop_ids.clear();
}

Order read_common(const Config& body, bool is_chat) {
  Order order{is_chat, body.flag("stream", false),
              body.object("stream_options").flag("include_usage", false)};
  order.choices_each = at_most(body, "n", body.size("n", 1), kMostChoices);
  const bool is_one = body.json().value("stop", Json()).is_string();
  order.form.stops = is_one             ? std::vector{body.text("stop")}
                     : body.has("stop") ? body.texts("stop")
                                        : std::vector<std::string>();
  std::erase(order.form.stops, "");
  if (std::ssize(order.form.stops) > kMostStops ||
      std::ranges::any_of(order.form.stops,
                          [](const std::string& stop) { return stop.size() > kLongestStop; })) {
    body.reject("stop",
                fmt::format("expected at most {} strings of {} bytes", kMostStops, kLongestStop));
  }
  return order;
}

// A grammar, and its rule if the reply must follow one.
struct Format {
  Grammar grammar;
  std::optional<Grammar::Rule> rule;
};

Format read_response_format(const Config& body) {
  Format format;
  const Config wanted = body.object("response_format");
  const std::string type = wanted.text("type", "text");
  if (type == "text") return format;
  if (type != "json_object" && type != "json_schema")
    wanted.reject("type", "expected text, json_object or json_schema");
  const Config named = wanted.object("json_schema");
  if (type == "json_schema" && !named.has("schema"))
    named.reject("schema", "expected a JSON schema");
  const Json schema = type == "json_schema" ? named.json().at("schema") : Json{{"type", "object"}};
  format.rule = add_json_schema(format.grammar, schema, "response_format.json_schema.schema");
  return format;
}

// A call that must be made is opened for the model, which is then held to a tool's schema.
void read_tools(const Config& body, const Voice& voice, Order& order, Format& format) {
  const std::vector<Config> tools = objects_in(body, "tools");
  const bool is_named = body.json().value("tool_choice", Json()).is_object();
  const std::string choice = is_named ? "required" : body.text("tool_choice", "auto");
  if (choice != "auto" && choice != "none" && choice != "required")
    body.reject("tool_choice", "expected auto, none, required or a function");
  if (tools.empty() && choice == "required") body.reject("tools", "tool_choice needs one or more");
  if (tools.empty() || choice == "none") return;
  if (choice == "auto" && format.rule)
    body.reject("response_format", "it would leave no way to call a tool; set tool_choice");
  order.form.tools = voice.tool_format();
  if (!order.form.tools) {
    throw InputError(
        "tools: the chat template {} does not write a call as a name and JSON arguments; serve "
        "with another --template",
        voice.chat_template().name());
  }
  const ToolFormat& writing = *order.form.tools;
  Grammar::Rules calls;
  for (const Config& tool : tools) {
    const Config function = tool.object("function");
    const std::string& name = order.form.tool_names.emplace_back(function.text("name"));
    if (!is_tool_name(name)) function.reject("name", "expected letters, digits, _ and -");
    if (choice == "auto" ||
        (is_named && body.object("tool_choice").object("function").text("name") != name))
      continue;
    Json schema = function.object("parameters").json();
    schema["type"] = "object";
    Grammar& grammar = format.grammar;
    calls.push_back(
        grammar.sequence({grammar.literal(name + writing.middle),
                          add_json_schema(grammar, schema, "the parameters of " + name)}));
  }
  if (choice == "auto") return;
  if (calls.empty()) body.reject("tool_choice", "expected one of the tools");
  const std::string_view end = writing.object_start != std::string::npos ? "}" : "";
  format.rule =
      format.grammar.sequence({format.grammar.choice(calls), format.grammar.literal(end)});
  order.reply_start = writing.opening;
}

void add_choices(Order& order, const Request& request, const Format& format, const Voice& voice) {
  if (format.rule && request.stop_ids.empty())
    throw InputError("a reply in a format needs a stop token to end; leave out ignore_eos");
  for (int64_t i = 0; i < order.choices_each; ++i) {
    Request& choice = order.choices.emplace_back(request);
    if (i > 0) choice.seed = random_bits(request.seed, i);
    if (format.rule)
      choice.constraint =
          constrain(format.grammar.automaton(*format.rule), voice.spellings(), request.stop_ids);
  }
}

}  // namespace

// An object that keeps its order takes quadratic time to build.
Json parse_request(std::string_view text, std::string_view place) {
  std::vector<int> keys;
  const auto count_keys = [&](int /*depth*/, Json::parse_event_t event, const Json& /*value*/) {
    if (event == Json::parse_event_t::object_start) keys.push_back(0);
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && ++keys.back() > kMostKeys)
      throw InputError("{}: an object has over {} keys, the limit", place, kMostKeys);
    return true;
  };
  std::ignore = Json::parse(text, count_keys, false);
  return parse_json(text, place);
}

Order read_chat_order(const Config& body, const Voice& voice) {
  Order order = read_common(body, true);
  for (const char* key : {"functions", "function_call", "audio"}) body.require(key, "null");
  body.require("modalities", R"(["text"])");
  std::vector<ImageFile> images;
  const Json messages = read_messages(body, voice, images);
  Format format = read_response_format(body);
  read_tools(body, voice, order, format);
  const Json tools = order.form.tools ? body.json().at("tools") : Json();
  Json variables = body.object("chat_template_kwargs").json();
  if (body.has("reasoning_effort")) variables["reasoning_effort"] = body.text("reasoning_effort");
  // A format holds from the first token, which leaves no place for reasoning.
  Request request = format.rule
                        ? voice.answering_at_once(messages, tools, variables, order.reply_start)
                        : voice.answering(messages, tools, variables);
  if (!format.rule)
    order.form.first =
        voice.starts_in_thought(request) ? ReplyForm::Part::reasoning : ReplyForm::Part::undecided;
  read_sampling(body, request);
  if (body.flag("logprobs", false))
    request.alternatives =
        at_most(body, "top_logprobs", body.count("top_logprobs", 0), kMostAlternatives);
  voice.show(images, request);
  add_choices(order, request, format, voice);
  return order;
}

Order read_completion_order(const Config& body, const Voice& voice) {
  Order order = read_common(body, false);
  body.require("echo", "false");
  body.require("best_of", "1");
  body.require("suffix", R"("")");
  Json prompts = body.json().value("prompt", Json());
  if (!prompts.is_array() || prompts.empty() || prompts[0].is_number())
    prompts = Json::array({prompts});
  if (std::ssize(prompts) * order.choices_each > kMostChoices)
    body.reject("prompt", fmt::format("expected at most {} choices in all", kMostChoices));
  const Format format = read_response_format(body);
  for (const Json& prompt : prompts) {
    const Config one(std::make_shared<const Json>(Json{{"prompt", prompt}}), "");
    Request request = voice.continuing(
        prompt.is_array() ? one.token_ids("prompt")
                          : voice.tokenizer.encode(one.text("prompt"), AddSpecial::yes).ids);
    request.max_new_tokens = 16;  // OpenAI's default.
    read_sampling(body, request);
    if (body.has("logprobs"))
      request.alternatives = at_most(body, "logprobs", body.count("logprobs"), kMostAlternatives);
    add_choices(order, request, format, voice);
  }
  return order;
}

}  // namespace proa
