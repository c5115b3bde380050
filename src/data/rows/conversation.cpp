#include "data/rows/conversation.h"

#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/strings.h"
#include "data/processors/processor.h"
#include "data/rows/loss_marks.h"
#include "data/rows/message_shapes.h"
#include "text/chat_template.h"

namespace proa {
namespace {

// Not a role of OpenAI's: a message whose content is a call, which joins the assistant's turn.
constexpr std::string_view kToolCall = "tool_call";

std::string_view role_of(const RowValue& message) {
  constexpr auto kRoles = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"system", "system"},
      {"developer", "developer"},
      {"user", "user"},
      {"human", "user"},
      {"assistant", "assistant"},
      {"gpt", "assistant"},
      {"bot", "assistant"},
      {"model", "assistant"},
      {"tool", "tool"},
      {"function_response", "tool"},
      {"observations", "tool"},
      {"tool_response", "tool"},
      {"observation", "tool"},
      {"ipython", "tool"},
      {"tool_call", kToolCall},
      {"function_call", kToolCall},
  });
  const RowValue role =
      message[message["from"].is_set() && !message["role"].is_set() ? "from" : "role"];
  const std::string name = role.is_string() ? canonical_name(role.text()) : "";
  // For OpenAI this is a named function's result; for PaddleFormers, a call.
  if (name == "function") return message["name"].is_set() ? "tool" : kToolCall;
  for (const auto& [spelling, meaning] : kRoles) {
    if (name == spelling) return meaning;
  }
  role.reject("system, user, assistant or tool");
}

// As Python's json.dumps writes it, which is how models have seen the results of tools.
std::string spaced_json(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::string inside;
  for (const auto& entry : value.items()) {
    if (!inside.empty()) inside += ", ";
    if (value.is_object()) inside += Json(entry.key()).dump() + ": ";
    inside += spaced_json(entry.value());
  }
  return value.is_object() ? "{" + inside + "}" : "[" + inside + "]";
}

bool is_text_part(const RowValue& part) {
  return part.is_object() && part["type"].is_string() && part["type"].text() == "text" &&
         part["text"].is_string();
}

bool is_image_part(const RowValue& part) {
  return part.is_object() && part["type"].is_string() &&
         (part["type"].text() == "image" || part["type"].text() == "image_url" ||
          part["type"].text() == "video");
}

Json text_part(std::string_view text) {
  return {{"type", "text"}, {"text", text}};
}

// The path or URL in a string, or in an object under any of the usual keys. Empty if there is none.
std::string source_of(const RowValue& image) {
  if (!image.is_object()) return image.text();
  for (const char* key : {"image", "image_url", "url", "path"}) {
    if (!image[key].is_empty()) return source_of(image[key]);
  }
  return "";
}

// Until the media are placed, a part holds its files as "sources", unless the row lists them.
Json image_part(const RowValue& image) {
  const std::string source = source_of(image);
  if (source.empty()) return {{"type", "image"}};
  return {{"type", "image"}, {"sources", Json::array({source})}};
}

Json video_part(const RowValue& video, const RowValue& frames) {
  Json part{{"type", "video"}};
  if (video.is_object()) {
    for (const char* key : {"url", "path", "video_url"}) {
      if (!video[key].is_empty()) return video_part(video[key], video[key]);
    }
    for (const char* key : {"fps", "sample_fps"}) {
      if (!video[key].is_set()) continue;
      if (!video[key].json().is_number()) video[key].reject("a number");
      part["fps"] = video[key].json();
    }
  }
  if (frames.is_empty()) return part;
  if (!frames.is_list()) frames.reject("a list of frames, as video files are not decoded");
  for (const RowValue& frame : frames.items()) {
    const std::string source = source_of(frame);
    if (source.empty()) frame.reject("a path or a data URL");
    part["sources"].push_back(source);
  }
  return part;
}

InputError uneven_places(std::string_view kind, size_t listed, size_t places) {
  return InputError(
      "the row lists {0} {1}(s), but its text has {2} place(s) for one; give each {3} <{1}> mark",
      listed, kind, places, kind == "image" ? "an" : "a");
}

// A string, unless there is an image or a video.
Json content_of(const RowValue& content, std::string_view role) {
  const std::vector<RowValue> parts = content.is_list() ? content.items() : std::vector<RowValue>();
  const auto is_part = [](const RowValue& part) {
    return is_text_part(part) || is_image_part(part);
  };
  const bool has_parts = !parts.empty() && std::ranges::all_of(parts, is_part);
  if (role == "tool" && content.is_set() && !content.is_string() && !has_parts) {
    return spaced_json(content.json());
  }
  if (!content.is_list()) return content.text();
  std::string text;
  Json list = Json::array();
  for (const RowValue& part : parts) {
    if (!is_part(part)) part.reject(R"({"type": "text", "text": ...}, or an image)");
    if (is_image_part(part)) {
      list.push_back(part["type"].text() == "video" ? video_part(part, part["video"])
                                                    : image_part(part));
    } else {
      list.push_back(text_part(part["text"].text()));
      text += part["text"].text();
    }
  }
  return std::ranges::any_of(parts, is_image_part) ? list : Json(text);
}

// The content with a part in place of each mark of this kind. Without one a string stays so.
Json with_marks_as_parts(const Json& content, std::string_view kind) {
  const std::string mark = fmt::format("<{}>", kind);
  if (content.is_string() && content.get_ref<const std::string&>().find(mark) == std::string::npos)
    return content;
  Json parts = Json::array();
  for (const Json& part :
       content.is_string() ? Json::array({text_part(content.get<std::string>())}) : content) {
    if (!part.contains("text")) {
      parts.push_back(part);
      continue;
    }
    for (std::string_view rest = part["text"].get_ref<const std::string&>(); !rest.empty();) {
      const size_t size =
          rest.starts_with(mark) ? mark.size() : std::min(rest.find(mark), rest.size());
      parts.push_back(rest.starts_with(mark) ? Json{{"type", kind}}
                                             : text_part(rest.substr(0, size)));
      rest.remove_prefix(size);
    }
  }
  return parts;
}

// Under OpenAI's key, Llama's, LangChain's or Anthropic's. Beside none of those, any other key may
// be the arguments too.
RowValue arguments_of(const RowValue& function) {
  constexpr auto kKeys =
      std::to_array<std::string_view>({"arguments", "parameters", "args", "input"});
  constexpr auto kOthers =
      std::to_array<std::string_view>({"name", "id", "call_id", "type", "index"});
  for (const std::string_view key : kKeys) {
    if (!function[key].decoded().is_empty()) return function[key].decoded();
  }
  for (const auto& [key, value] : function.json().items()) {
    const std::string name = canonical_name(key);
    if (function["arguments"].is_missing() && !value.is_null() &&
        std::ranges::count(kKeys, name) + std::ranges::count(kOthers, name) == 0)
      function[name].reject("a call's arguments to be under `arguments`");
  }
  return function["arguments"].decoded();
}

// Also a thought that the prompt opened, of which only the end is in the reply.
bool remove_thoughts_from(Json& text) {
  constexpr std::string_view kOpen = "<think>";
  constexpr std::string_view kClose = "</think>";
  std::string_view rest = text.get_ref<const std::string&>();
  if (rest.find(kClose) == std::string_view::npos) return false;
  std::string kept;
  for (size_t close = 0; (close = rest.find(kClose)) != std::string_view::npos;) {
    const size_t open = rest.substr(0, close).find(kOpen);
    if (open != std::string_view::npos) kept += rest.substr(0, open);
    rest.remove_prefix(close + kClose.size());
  }
  kept += rest;
  text = kept.erase(0, kept.find_first_not_of('\n'));
  return true;
}

Json tool_call_of(const RowValue& call) {
  if (!call.is_object()) call.reject("a call with a name and arguments");
  const RowValue function = call["function"].is_set() ? call["function"] : call;
  // Templates print the arguments with tojson, which would quote a string a second time.
  const RowValue arguments = arguments_of(function);
  if (!arguments.is_object() && !arguments.is_empty()) arguments.reject("a JSON object");
  Json result = Json::object();
  if (call["id"].is_set()) result["id"] = call["id"].text();
  result["type"] = "function";
  result["function"]["name"] = function["name"].text();
  result["function"]["arguments"] = arguments.is_object() ? arguments.json() : Json::object();
  return result;
}

}  // namespace

Conversation::Conversation()
    : messages_(std::make_shared<Json>(Json::value_t::array)),
      tools_(std::make_shared<Json>()),
      variables_(std::make_shared<Json>()) {}

void Conversation::add(std::string_view role, const std::string& content, bool trained) {
  messages_->push_back({{"role", role}, {"content", content}});
  if (role == "assistant") train_reply_.push_back(trained);
}

void Conversation::add_messages(const RowValue& messages, bool trained) {
  const RowValue list = messages.decoded();
  if (!list.is_list() || list.is_empty()) list.reject("a list of messages");
  for (const RowValue& message : list.items()) add_message(message, trained);
}

void Conversation::add_message(const RowValue& message, bool trained) {
  const std::vector<RowValue> reshaped = in_openai_shape(message);
  if (reshaped.empty()) return add_openai_message(message, trained);
  for (const RowValue& each : reshaped) add_openai_message(each, trained);
}

void Conversation::add_openai_message(const RowValue& message, bool trained) {
  const std::string_view role = role_of(message);
  const bool sharegpt = !message["content"].is_set() && !message["value"].is_missing();
  const bool refuses = !sharegpt && message["content"].is_empty() && !message["refusal"].is_empty();
  const RowValue content = message[sharegpt ? "value" : refuses ? "refusal" : "content"];
  const bool is_reply = role == "assistant" || role == kToolCall;
  const bool is_open = is_marked_trained(message, content, is_reply);
  has_marked_reply_ |= is_reply && !is_open;
  trained &= is_open;
  if (role == kToolCall) {
    const bool in_turn = !messages_->empty() && messages_->back()["role"] == "assistant" &&
                         train_reply_.back() == trained;
    if (!in_turn) add("assistant", "", trained);
    const auto [words, calls] = split_words_and_calls(content);
    if (Json& said = messages_->back()["content"]; !words.empty()) {
      if (!said.is_string()) content.reject("only a call, after a reply with an image");
      auto& text = said.get_ref<std::string&>();
      text += (text.empty() ? "" : "\n") + words;
    }
    for (const RowValue& some : calls) add_tool_calls(some);
    return;
  }

  std::vector<RowValue> calls{message["function_call"], message["tool_calls"]};
  std::erase_if(calls, [](const RowValue& value) { return value.decoded().is_empty(); });
  const bool calls_tools = !calls.empty();
  if (calls_tools && role != "assistant")
    calls[0].reject("none, as only the assistant calls tools");
  add(role, "", trained);
  if (!calls_tools || content.is_set()) messages_->back()["content"] = content_of(content, role);
  for (const RowValue& some : calls) add_tool_calls(some);

  // Templates read more, such as reasoning_content and tool_call_id. A null counts as absent: a
  // table gives every message the keys of all the others.
  constexpr auto kTaken = std::to_array<std::string_view>(
      {"role", "from", "content", "value", "weight", "tool_calls", "function_call"});
  for (const auto& entry : message.json().items()) {
    if (!entry.value().is_null() && std::ranges::count(kTaken, canonical_name(entry.key())) == 0) {
      messages_->back()[entry.key()] = entry.value();
    }
  }
}

void Conversation::ignore_history() {
  if (!train_reply_.empty()) std::fill(train_reply_.begin(), train_reply_.end() - 1, false);
}

bool Conversation::remove_thoughts() {
  bool found = false;
  for (Json& message : *messages_) {
    if (message["role"] != "assistant") continue;
    for (const char* key : kReasoningFields) found |= message.erase(key) > 0;
    found |= remove_thoughts_from(message["content"]);
  }
  return found;
}

void Conversation::set_variables(const RowValue& variables) {
  const RowValue given = variables.decoded();
  if (given.is_empty()) return;
  for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
    if (given[name].is_set()) given[name].reject("none, as the row itself supplies that");
  }
  for (const auto& [name, value] : given.json().items()) {
    if (!value.is_null()) (*variables_)[name] = value;
  }
}

void Conversation::set_thinking(const RowValue& flag) {
  if (flag.is_empty()) return;
  if (thinks().value_or(flag.flag()) != flag.flag())
    flag.reject("the same as in chat_template_kwargs; keep one of the two");
  (*variables_)["enable_thinking"] = flag.flag();
}

std::optional<bool> Conversation::thinks() const {
  if (!variables_->contains("enable_thinking")) return std::nullopt;
  return variables_->at("enable_thinking") != false;
}

void Conversation::set_reasoning(const RowValue& reasoning) {
  if (reasoning.is_empty()) return;
  Json& reply = messages_->back();
  const std::string text = reasoning.text();
  const std::string_view content = reply["content"].get_ref<const std::string&>();
  if (const size_t end = content.find("</think>"); end == content.npos) {
    reply["reasoning_content"] = text;
  } else if (!trim(content.substr(0, end)).ends_with(trim(text))) {
    reasoning.reject("none, as the reply has another thought; keep one of the two");
  }
}

void Conversation::add_tool_calls(const RowValue& calls) {
  for (const RowValue& call : calls.decoded().one_or_more()) {
    messages_->back()["tool_calls"].push_back(tool_call_of(call));
  }
}

void Conversation::set_system(const RowValue& system) {
  if (system.is_empty()) return;
  if (!messages_->empty() && messages_->front()["role"] == "system") {
    if (messages_->front()["content"] == system.text()) return;
    system.reject("none, as the messages start with another system prompt; keep one of the two");
  }
  messages_->insert(messages_->begin(), Json{{"role", "system"}, {"content", system.text()}});
}

void Conversation::set_tools(const RowValue& tools) {
  const RowValue list = tools.decoded();
  if (list.is_empty()) return;
  for (const RowValue& item : list.one_or_more()) {
    const RowValue tool = item.decoded();
    if (!tool.is_object()) tool.reject("a tool's JSON description");
    const bool bare =
        tool["type"].is_missing() && tool["function"].is_missing();  // ShareGPT's way.
    tools_->push_back(bare ? Json{{"type", "function"}, {"function", tool.json()}} : tool.json());
  }
}

void Conversation::select_replies(const std::vector<RowValue>& flags) {
  if (flags.empty()) return;
  if (flags.size() != train_reply_.size()) {
    throw InputError("label has {} entries for {} replies; give a 0 or 1 for each reply",
                     flags.size(), train_reply_.size());
  }
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i].flag()) continue;
    train_reply_[i] = false;
    has_marked_reply_ = true;
  }
}

bool Conversation::has_image_parts() const {
  return std::ranges::any_of(*messages_,
                             [](const Json& message) { return message["content"].is_array(); });
}

void Conversation::place_media(const std::vector<RowValue>& images,
                               const std::vector<RowValue>& videos) {
  if (images.empty() && videos.empty() && !has_image_parts()) return;
  for (Json& message : *messages_) {
    message["content"] = with_marks_as_parts(message["content"], "image");
    if (!videos.empty()) message["content"] = with_marks_as_parts(message["content"], "video");
  }
  const auto question = std::ranges::find_if(
      *messages_, [](const Json& message) { return message["role"] == "user"; });
  if (!has_image_parts() && question != messages_->end()) {
    Json parts(images.size(), Json{{"type", "image"}});
    parts.insert(parts.end(), videos.size(), Json{{"type", "video"}});
    parts.push_back(text_part((*question)["content"].get<std::string>()));
    (*question)["content"] = parts;
  }
  size_t image_places = 0;
  size_t video_places = 0;
  for (Json& message : *messages_) {
    if (message["content"].is_string()) continue;
    if (message["role"] == "assistant")
      throw InputError("a reply has an image or an <image> mark; a model can only be shown one");
    for (Json& part : message["content"]) {
      if (part.contains("text")) continue;
      const bool is_video = part["type"] == "video";
      if (!part.contains("sources")) {
        const std::vector<RowValue>& listed = is_video ? videos : images;
        const size_t place = (is_video ? video_places : image_places)++;
        if (place >= listed.size()) continue;
        const RowValue& own = listed[place];
        part.update(is_video ? video_part(own, own.is_object() ? own["video"] : own)
                             : image_part(own));
        if (!part.contains("sources"))
          own.reject(is_video ? "a list of frames" : "a path or a data URL");
      }
      shown_.push_back({part["sources"].get<std::vector<std::string>>(), is_video,
                        part.value("fps", kUsualFramesPerSecond)});
      part = {{"type", is_video ? "video" : "image"}};
    }
  }
  if (image_places != images.size()) throw uneven_places("image", images.size(), image_places);
  if (video_places != videos.size()) throw uneven_places("video", videos.size(), video_places);
}

void Conversation::refuse_unfilled_marks() const {
  int64_t places = 0;
  for (const Json& message : *messages_) {
    if (!shown_.empty() || !message["content"].is_string()) continue;
    const Json parts = with_marks_as_parts(message["content"], "image");
    if (parts.is_array()) places += std::count(parts.begin(), parts.end(), Json{{"type", "image"}});
  }
  if (places > 0) throw uneven_places("image", 0, places);
}

bool Conversation::has_empty_reply() const {
  size_t reply = 0;
  return std::ranges::any_of(*messages_, [&](const Json& message) {
    return message["role"] == "assistant" && train_reply_[reply++] &&
           !message.contains("tool_calls") &&
           trim(message["content"].get_ref<const std::string&>()).empty();
  });
}

std::string text_of_message(const Json& message) {
  const Json content = message.value("content", Json());
  if (!content.is_array()) return content.is_string() ? content.get<std::string>() : "";
  std::string text;
  for (const Json& part : content) text += part.value("text", "");
  return text;
}

Json in_parts(Json messages) {
  for (Json& message : messages) {
    Json& content = message["content"];
    if (!content.is_string()) continue;
    // Templates test whether a tool call comes with any text.
    const std::string text = content;
    content = text.empty() ? Json::array() : Json::array({text_part(text)});
  }
  return messages;
}

}  // namespace proa
