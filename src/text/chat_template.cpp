#include "text/chat_template.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/unicode.h"
#include "text/deepseek_template.h"
#include "text/jinja/template.h"
#include "text/tokenizer/named_tokens.h"
#include "text/tokenizer/spec.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

using jinja::Entries;
using jinja::Items;
using jinja::set_entry;
using jinja::Value;

// The value shares the text, so that a long conversation is not held twice.
Value text_value(const std::string& text) {
  if (find_invalid_utf8(text) != std::string::npos) {
    throw InputError("the conversation has text that is not UTF-8; convert it to UTF-8");
  }
  return Value::borrowed(text);
}

// The value borrows the strings of `json`.
Value to_value(const Json& json) {
  if (json.is_string()) return text_value(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number()) {
    const bool too_large =
        json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
    return json.is_number_float() || too_large ? Value(json.get<double>()) : json.get<int64_t>();
  }
  if (json.is_array()) {
    Items items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(to_value(item));
    return items;
  }
  if (json.is_null()) return {};
  Entries entries;
  entries.reserve(json.size());
  for (const auto& [key, member] : json.get_ref<const Json::object_t&>())
    entries.emplace_back(text_value(key), to_value(member));
  return entries;
}

// A message as transformers hands it to a template: without null fields, and with its reasoning
// under both of the names that templates read.
Value to_message(const Json& message) {
  const auto has = [&](const char* key) {
    return message.contains(key) && !message[key].is_null();
  };
  const auto* const reasoning = std::ranges::find_if(kReasoningFields, has);
  const bool reasons = reasoning != kReasoningFields.end();
  Entries entries;
  entries.reserve(message.size());
  if (reasons) entries.emplace_back("thinking", to_value(message[*reasoning]));
  for (const auto& [key, field] : message.get_ref<const Json::object_t&>()) {
    if (!field.is_null()) set_entry(entries, text_value(key), to_value(field));
  }
  if (reasons) set_entry(entries, "reasoning_content", to_value(message[*reasoning]));
  // Data sets write "no text" as null, "" or nothing, and only "" suits every template.
  if (has("tool_calls") && !has("content")) entries.emplace_back("content", "");
  return entries;
}

Value to_messages(const Json& messages) {
  if (!messages.is_array() || messages.empty()) {
    throw InputError("messages is {:.40}; expected a list of one or more messages",
                     to_json_line(messages));
  }
  Items items;
  items.reserve(messages.size());
  for (const Json& message : messages) {
    if (!message.is_object()) {
      throw InputError("messages[{}] is a JSON {}; expected an object with a role and content",
                       items.size(), message.type_name());
    }
    items.push_back(to_message(message));
  }
  return items;
}

// bos_token, eos_token and the like.
Entries token_variables(const fs::path& folder) {
  NamedTokens named = read_named_tokens(folder);
  if ((!named.contains("bos_token") || !named.contains("eos_token")) &&
      has_tokenizer_json(folder)) {
    const Tokenizer tokenizer = Tokenizer::load(folder);
    if (const auto id = tokenizer.bos_id()) named.emplace("bos_token", *tokenizer.id_to_token(*id));
    if (const auto id = tokenizer.eos_id()) named.emplace("eos_token", *tokenizer.id_to_token(*id));
  }
  Entries variables;
  for (const auto& [role, text] : named) {
    if (text) variables.emplace_back(role, *text);
  }
  return variables;
}

struct Source {
  std::string text;
  std::string name;
};

// A model's templates by their own names, such as "default" and "tool_use".
using Sources = std::map<std::string, Source>;

Sources sources_in_json(const fs::path& file) {
  const Spec setting = Spec::read_if_present(file)["chat_template"];
  const std::string name = fmt::format("{} (chat_template)", file.string());
  Sources sources;
  if (setting.is_list()) {
    for (const Spec& item : setting.items()) {
      sources[item["name"].string()] = {item["template"].string(), name};
    }
  } else if (setting.is_object()) {
    for (const auto& [key, text] : setting.members()) sources[key] = {text.string(), name};
  } else if (!setting.string("").empty()) {
    sources["default"] = {setting.string(), name};
  }
  if (!sources.empty() && !sources.contains("default")) {
    setting.fail("has no template named \"default\"; set `template` to a file with the one to use");
  }
  return sources;
}

Sources find_sources(const fs::path& folder) {
  Sources sources;
  const auto read = [&](const char* key, const fs::path& file) {
    if (fs::exists(file)) sources[key] = {read_file(file), file.string()};
  };
  read("default", folder / "chat_template.jinja");
  if (!sources.empty()) read("tool_use", folder / "additional_chat_templates" / "tool_use.jinja");
  if (sources.empty()) sources = sources_in_json(folder / "chat_template.json");
  if (sources.empty()) sources = sources_in_json(folder / "tokenizer_config.json");
  return sources;
}

// A template as the body of a block, with the white space at its edges unchanged.
std::string as_block(std::string_view opening, std::string_view source) {
  if (source.ends_with('\n')) source.remove_suffix(source.ends_with("\r\n") ? 2 : 1);
  return fmt::format("{{%+ {} %}}\n{}", opening, source);
}

}  // namespace

struct ChatTemplate::State {
  std::string source;
  jinja::Template program;
  Entries variables;
  std::vector<std::shared_ptr<const Json>> borrowed;  // Owns the strings of the variables.
};

ChatTemplate::ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& model_folder) {
  Sources sources = find_sources(model_folder);
  if (sources.empty()) {
    const std::optional<std::string> built_in = deepseek_template(model_folder);
    if (!built_in) return std::nullopt;
    return from_source(*built_in, "the built-in template for DeepSeek", model_folder);
  }
  Source& chosen = sources["default"];
  // One template that chooses between the two as transformers does, so that one file saves both.
  if (sources.contains("tool_use")) {
    chosen.text = as_block("if tools is none", chosen.text) +
                  as_block("else", sources["tool_use"].text) + "{%+ endif %}";
  }
  return from_source(std::move(chosen.text), std::move(chosen.name), model_folder);
}

ChatTemplate ChatTemplate::from_file(const fs::path& file, const fs::path& model_folder) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  std::string source = read_file(file);
  if (source.starts_with(kByteOrderMark)) source.erase(0, kByteOrderMark.size());
  return from_source(std::move(source), file.string(), model_folder);
}

ChatTemplate ChatTemplate::from_source(std::string source, std::string name,
                                       const fs::path& model_folder) {
  jinja::Template program(source, std::move(name));
  return ChatTemplate(std::make_shared<State>(
      State{std::move(source), std::move(program), token_variables(model_folder)}));
}

const std::string& ChatTemplate::source() const {
  return state_->source;
}

const std::string& ChatTemplate::name() const {
  return state_->program.name();
}

ChatTemplate ChatTemplate::with_variable(std::string_view variable, const Json& value) const {
  auto state = std::make_shared<State>(*state_);
  set_entry(state->variables, variable,
            to_value(*state->borrowed.emplace_back(std::make_shared<const Json>(value))));
  return ChatTemplate(std::move(state));
}

ChatTemplate ChatTemplate::behind(std::string_view prelude) const {
  std::string source = std::string(prelude) + state_->source;
  jinja::Template program(source, name(), 1 - std::ranges::count(prelude, '\n'));
  return ChatTemplate(std::make_shared<State>(
      State{std::move(source), std::move(program), state_->variables, state_->borrowed}));
}

std::string ChatTemplate::render(const Json& messages, const Json& tools,
                                 bool add_generation_prompt) const {
  if (!tools.is_null() && !(tools.is_array() && std::ranges::all_of(tools, &Json::is_object))) {
    throw InputError("tools is {:.40}; expected a list of JSON schemas", to_json_line(tools));
  }
  Entries variables{{"messages", to_messages(messages)},
                    {"tools", to_value(tools)},
                    {"documents", Value()},
                    {"add_generation_prompt", add_generation_prompt}};
  variables.insert(variables.end(), state_->variables.begin(), state_->variables.end());
  return state_->program.render(variables);
}

}  // namespace proa
