#include "text/deepseek_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/config.h"
#include "core/error.h"
#include "text/tokenizer/tokenizer.h"

namespace proa {
namespace {

// What both versions share. `block` and `instructions` are set before it.
constexpr std::string_view kDeepSeekStart = R"jinja(
{%- set thinks = enable_thinking | default(thinking | default(true)) -%}
{%- macro text_of(message) -%}
  {%- set content = message.content or '' -%}
  {{- content if content is string else content | map(attribute='text') | join -}}
{%- endmacro -%}
{%- macro reply(message, shows_thoughts) -%}
  {%- set thoughts, text = message.reasoning_content or '', text_of(message) -%}
  {%- if not thoughts and '</think>' in text -%}
    {%- set thoughts, text = text.split('</think>', 1) -%}
    {%- set thoughts, text = thoughts.split('<think>', 1)[-1] | trim, text.lstrip('\n') -%}
  {%- endif -%}
  {{- (thoughts + '</think>' if shows_thoughts else '') + text -}}
  {%- for call in message.tool_calls or [] -%}
    {%- set function = call.function or call -%}
    {{- '\n\n<｜DSML｜' + block + '>' if loop.first -}}
    {{- '\n<｜DSML｜invoke name="' + function.name + '">\n' -}}
    {%- for key, value in (function.arguments or {}).items() -%}
      {{- '<｜DSML｜parameter name="' + key + '" string="' + (value is string) | tojson + '">' -}}
      {{- (value if value is string else value | tojson) + '</｜DSML｜parameter>' -}}
      {{- '\n' if not loop.last -}}
    {%- endfor -%}
    {{- '\n</｜DSML｜invoke>' -}}
    {{- '\n</｜DSML｜' + block + '>' if loop.last -}}
  {%- endfor -%}
  {{- '<｜end▁of▁sentence｜>' -}}
{%- endmacro -%}
{%- set state = namespace(last_prompt=-1, schemas=[], ids=[], results=[]) -%}
{%- for tool in tools or [] -%}
  {%- set state.schemas = state.schemas + [(tool.function or tool) | tojson] -%}
{%- endfor -%}
{%- for message in messages -%}
  {%- if message.role not in ['system', 'user', 'assistant', 'tool'] -%}
    {{- raise_exception('there is no role ' + message.role) -}}
  {%- elif message.role in prompting_roles -%}
    {%- set state.last_prompt = loop.index0 -%}
  {%- endif -%}
{%- endfor -%}
{%- set first_turn = 1 if messages[0].role == 'system' else 0 -%}
{{- '<｜begin▁of▁sentence｜>' + (text_of(messages[0]) if first_turn else '') -}}
{{- '\n\n' + instructions | replace('{tool_schemas}', state.schemas | join('\n')) if tools -}}
)jinja";

// Tools' results lie in the assistant's own turn.
constexpr std::string_view kDeepSeekV32Turns = R"(
{%- for message in messages -%}
  {%- set shows_thoughts = thinks and loop.index0 >= state.last_prompt -%}
  {%- set start = '<think>' if shows_thoughts else '</think>' -%}
  {%- set is_answered = add_generation_prompt or not loop.last -%}
  {%- if message.role == 'assistant' -%}
    {{- reply(message, shows_thoughts) -}}
  {%- elif message.role == 'user' -%}
    {{- '<｜User｜>' + text_of(message) + ('<｜Assistant｜>' + start if is_answered else '') -}}
  {%- elif message.role == 'tool' -%}
    {{- '\n\n<function_results>' if loop.first or loop.previtem.role != 'tool' -}}
    {{- '\n<result>' + text_of(message) + '</result>' -}}
    {%- if loop.last or loop.nextitem.role != 'tool' -%}
      {{- '\n</function_results>' + ('\n\n' + start if is_answered else '') -}}
    {%- endif -%}
  {%- elif loop.index0 >= first_turn -%}
    {{- text_of(message) -}}
  {%- endif -%}
{%- endfor -%}
)";

// Tools' results lie in a user's turn, in the order of their calls. With tools, all thoughts stay.
constexpr std::string_view kDeepSeekV4Turns = R"(
{%- for message in messages -%}
  {%- set shows_thoughts = thinks and (tools or loop.index0 >= state.last_prompt) -%}
  {%- set next_role = (loop.nextitem.role if not loop.last) or ('assistant' if add_generation_prompt) -%}
  {%- if message.role == 'assistant' -%}
    {{- reply(message, shows_thoughts) -}}
    {%- set state.ids = (message.tool_calls or []) | map(attribute='id') | list -%}
  {%- elif message.role in prompting_roles -%}
    {%- if not state.results -%}
      {{- '\n\n' if not loop.first and loop.previtem.role in prompting_roles else '<｜User｜>' -}}
    {%- endif -%}
    {%- if message.role == 'user' -%}
      {{- text_of(message) -}}
    {%- else -%}
      {%- set id = message.tool_call_id -%}
      {%- set state.results = state.results + [{'text': text_of(message),
          'place': state.ids.index(id) if id and id in state.ids else 0}] -%}
    {%- endif -%}
    {%- if next_role != 'tool' -%}
      {%- for result in state.results | sort(attribute='place') -%}
        {{- ('' if loop.first else '\n\n') + '<tool_result>' + result.text + '</tool_result>' -}}
      {%- endfor -%}
      {%- set state.results = [] -%}
    {%- endif -%}
    {{- '<｜Assistant｜>' + ('<think>' if shows_thoughts else '</think>') if next_role == 'assistant' -}}
  {%- elif loop.index0 >= first_turn -%}
    {{- text_of(message) -}}
  {%- endif -%}
{%- endfor -%}
)";

struct DeepSeekFormat {
  std::string_view model_type;
  const char* script;
  std::string_view block;  // The tag around a reply's calls.
  std::string_view prompting_roles;
  std::string_view turns;
};

constexpr std::array<DeepSeekFormat, 2> kDeepSeekFormats{{
    {"deepseek_v32", kDeepSeekScripts[0], "function_calls", "['user']", kDeepSeekV32Turns},
    {"deepseek_v4", kDeepSeekScripts[1], "tool_calls", "['user', 'tool']", kDeepSeekV4Turns},
}};

// For a folder that lacks the script.
constexpr std::string_view kOwnInstructions = R"(## Tools

These tools are available:
{tool_schemas}

To call them, end your reply like this, with one invoke for each call:
<{dsml_token}{block}>
<{dsml_token}invoke name="TOOL">
<{dsml_token}parameter name="KEY" string="true">TEXT</{dsml_token}parameter>
<{dsml_token}parameter name="KEY" string="false">JSON</{dsml_token}parameter>
</{dsml_token}invoke>
</{dsml_token}{block}>
)";

// The model was trained with the instructions in its script, where they are a Python format string.
std::string instructions_for(const DeepSeekFormat& format, const fs::path& model_folder) {
  constexpr std::string_view kQuotes = R"(""")";
  const fs::path file = model_folder / format.script;
  const std::string script = fs::exists(file) ? read_file(file) : "";
  std::string_view text = kOwnInstructions;
  if (const size_t start = script.find(std::string(kQuotes) + "## Tools");
      start != std::string::npos) {
    text = std::string_view(script).substr(start + kQuotes.size());
    text = text.substr(0, text.find(kQuotes));
  }
  try {
    return fmt::format(fmt::runtime(text), fmt::arg("dsml_token", "｜DSML｜"),
                       fmt::arg("block", format.block), fmt::arg("thinking_start_token", "<think>"),
                       fmt::arg("thinking_end_token", "</think>"),
                       fmt::arg("tool_schemas", "{tool_schemas}"));
  } catch (const fmt::format_error&) {
    throw InputError(
        "{}: its instructions for tools have a field that Proa does not know; give a Jinja file as "
        "template",
        file.string());
  }
}

}  // namespace

std::optional<std::string> deepseek_template(const fs::path& model_folder) {
  const std::string type =
      Config::read_if_present(model_folder / "config.json").text("model_type", "");
  const auto* format = std::ranges::find(kDeepSeekFormats, type, &DeepSeekFormat::model_type);
  if (format == kDeepSeekFormats.end() || !fs::exists(model_folder / "tokenizer.json") ||
      !Tokenizer::load(model_folder).token_to_id("<｜User｜>"))
    return std::nullopt;
  return fmt::format(
      "{{%- set block, prompting_roles = '{}', {} -%}}\n{{%- set instructions = {} -%}}{}{}",
      format->block, format->prompting_roles, to_json_line(instructions_for(*format, model_folder)),
      kDeepSeekStart, format->turns);
}

}  // namespace proa
