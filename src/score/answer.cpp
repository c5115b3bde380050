#include "score/answer.h"

#include <nlohmann/json.hpp>

#include "core/strings.h"
#include "core/unicode.h"
#include "generate/chat/processor.h"
#include "score/schema.h"

namespace proa {
namespace {

// Parquet gives each call the arguments of all the others, as null.
Json without_nulls(const Json& value) {
  if (!value.is_structured()) return value;
  Json kept(value.type());
  for (const auto& [name, member] : value.items()) {
    if (value.is_array()) {
      kept.push_back(without_nulls(member));
    } else if (!member.is_null()) {
      kept[name] = without_nulls(member);
    }
  }
  return kept;
}

Json comparable_call(const Json& name, const Json& arguments) {
  return Json::array({name, without_nulls(arguments.is_string()
                                              ? Json::parse(arguments.get<std::string>(), nullptr,
                                                            /*allow_exceptions=*/false)
                                              : arguments)});
}

Json function_in(const Json& holder) {
  return holder.contains("function") ? holder["function"] : holder;
}

Json list_in(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_array() ? object[key] : Json::array();
}

ToolTypes types_of_tools(const Json& tools) {
  ToolTypes types;
  for (const Json& tool : tools) {
    const Json& function = function_in(tool);
    if (!function.contains("name") || !function["name"].is_string()) continue;
    auto& own = types[function["name"]];
    if (!function.contains("parameters") || !function["parameters"].contains("properties"))
      continue;
    for (const auto& [name, schema] : function["parameters"]["properties"].items())
      own[name] = ArgumentTypes(function["parameters"], name);
  }
  return types;
}

}  // namespace

// A template may open the thought in the prompt, so its end is what counts.
std::string after_reasoning(std::string_view text) {
  if (const size_t end = text.find(kThoughtEnd); end != text.npos)
    return repair_utf8(text.substr(end + kThoughtEnd.size()));
  return trim(text).starts_with(kThoughtStart) ? "" : repair_utf8(text);
}

AnswerReader::AnswerReader(const ChatProcessor* chat) : chat_(chat) {
  if (chat == nullptr || !chat->has_chat_template()) return;
  has_channels_ = chat->has_channels();
  tools_ = chat->tool_format();
}

// The tokens are decoded again, because the marks of channels and calls may be special ones.
ReplyReader::Delta AnswerReader::read(const Reply& reply, const ReplyForm& form) const {
  std::string text = reply.text;
  if (chat_ != nullptr && !reply.ids.empty()) {
    const Tokenizer& tokenizer = chat_->tokenizer;
    std::vector<int32_t> ids(reply.ids.begin(), reply.ids.end() - (reply.is_finished ? 1 : 0));
    std::erase_if(ids, [&](int32_t id) {
      return tokenizer.is_special(id) && !form.is_marker(tokenizer.id_to_token(id).value_or(""));
    });
    text = tokenizer.decode(ids, false);
  }
  ReplyReader::Delta parts;
  ReplyReader(form).push(has_channels_ ? text : after_reasoning(text), true, parts);
  return parts;
}

std::string AnswerReader::answer(const Reply& reply) const {
  using enum ReplyForm::Part;
  return read(reply, {.first = has_channels_ ? header : content}).content;
}

double AnswerReader::call_agreement(const Reply& reply) const {
  using enum ReplyForm::Part;
  const Json& row = *reply.row;
  ReplyForm form{.first = has_channels_ ? header : content,
                 .tools = tools_,
                 .tool_types = types_of_tools(list_in(row, "tools"))};
  std::vector<Json> wanted;
  for (const Json& call : list_in(row.value("reference_message", Json()), "tool_calls")) {
    const Json& function = function_in(call);
    wanted.push_back(comparable_call(function.at("name"), function.at("arguments")));
    form.tool_types.try_emplace(function.at("name"));
  }
  if (wanted.empty()) {  // The reference may spell its calls out.
    for (const ToolCall& call : read({.text = row.value("reference", "")}, form).calls)
      wanted.push_back(comparable_call(call.name, call.arguments));
  }

  const ReplyReader::Delta made = read(reply, form);
  // A malformed call, or one of an unknown tool, stays in the content.
  const bool has_bad_call = made.content.find(tools_->trigger()) != std::string::npos;
  const size_t most = std::max(wanted.size(), made.calls.size() + (has_bad_call ? 1 : 0));
  double shared = 0;
  for (const ToolCall& call : made.calls) {
    const Json own = comparable_call(call.name, call.arguments);
    const auto same =
        std::ranges::find_if(wanted, [&](const Json& each) { return is_same_json(each, own); });
    if (same == wanted.end()) continue;
    wanted.erase(same);
    ++shared;
  }
  return most == 0 ? 1 : shared / static_cast<double>(most);
}

}  // namespace proa
