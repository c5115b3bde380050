// The built-in chat templates, and the meaning of the recipe key `template`.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace proa {
namespace {

// A way to lay out turns, for a model that has no template. The fields are Jinja expressions.
struct Layout {
  std::string_view names;  // As other trainers call it.
  std::string_view opening;
  std::string_view header;  // Of a turn by `role`.
  std::string_view end_token;
  std::string_view after_end;
  bool can_think = false;
};

constexpr std::string_view kBos = "bos_token | default('')";
constexpr std::string_view kChatMlHeader = R"('<|im_start|>' + role + '\n')";

constexpr Layout kPlain{"default, plain", "''", R"(role | capitalize + ':\n')", "", R"('\n')"};
constexpr std::array kLayouts{
    kPlain,
    Layout{"chatml, qwen, qwen2, qwen2_5, smollm, smollm2", "''", kChatMlHeader, "<|im_end|>",
           R"('\n')"},
    Layout{"qwen3", "''", kChatMlHeader, "<|im_end|>", R"('\n')", true},
    Layout{"llama3", kBos, R"('<|start_header_id|>' + role + '<|end_header_id|>\n\n')",
           "<|eot_id|>", "''"},
    Layout{"gemma, gemma2, gemma3", kBos,
           R"('<start_of_turn>' + ('model' if role == 'assistant' else role) + '\n')",
           "<end_of_turn>", R"('\n')"},
    Layout{"phi, phi3", "''", R"('<|' + role + '|>\n')", "<|end|>", R"('\n')"},
};

// These name a layout, whatever the model. The other names of kLayouts are those of families.
constexpr std::string_view kLayoutNames = "default, plain, chatml";

// LLaMA-Factory's other layouts. They replace a model's template there, so they cannot be ignored.
constexpr std::string_view kMissingLayouts = "alpaca, chatml_de, empty, fewshot, vicuna";

// What other trainers call families of models, each of which comes with its template.
constexpr std::string_view kOtherFamilies =
    "aeva, bailing, bailing_v2, breeze, chatglm3, cohere, cpm4, dbrx, deepseek, deepseek3, "
    "deepseek_ocr2, florence2, "
    "deepseek_v32, deepseek_v4, deepseekcoder, deepseekr1, dots_ocr, ernie, ernie_vl, exaone, "
    "falcon, "
    "falcon_h1, gemma3n, gemma4, gemma4n, glm4, glm4_5v, glm4_7, glm4_moe, glm4v, glm4v_moe, "
    "glm_moe_dsa, glm_ocr, glmz1, gpt, gpt_oss, granite3, granite3_vision, granite4, hunyuan, "
    "hunyuan_small, hy3, index, intern2, intern_s1, intern_vl, keye_vl, kimi_k2, kimi_vl, lfm2, "
    "lfm2_vl, llama2, llama2_zh, llama4, llava, llava_next, llava_next_llama3, llava_next_mistral, "
    "llava_next_qwen, llava_next_video, llava_next_video_mistral, llava_next_video_yi, "
    "llava_next_yi, mimo, mimo_v2, mimo_vl, minicpm_o, minicpm_v, minicpm_v_4_6, minimax1, "
    "minimax2, ministral, ministral3, mistral, mistral_small, mllama, moonlight, olmo, openchat, "
    "openchat-3.6, opencoder, paddleocr_vl, paligemma, paligemma_chat, phi4, phi4_mini, phi_small, "
    "pixtral, qwen2_audio, qwen2_omni, qwen2_vl, qwen3_5, qwen3_6, qwen3_omni, qwen3_vl, sailor, "
    "seed_coder, seed_oss, smollm3, solar, starchat, telechat2, video_llava, xuanyuan, yi, yi_vl, "
    "youtu, youtu_vl, yuan, zephyr";

// Follows the lines that define a layout. Tools and their calls are written as JSON, in tags.
constexpr std::string_view kTurns = R"(
{%- macro text_of(content) -%}
  {{- content if content is string else content | map(attribute='text') | join -}}
{%- endmacro -%}
{{- opening -}}
{%- if tools -%}
  {{- header('system') + 'You can call these tools:\n<tools>\n' -}}
  {%- for tool in tools %}{{ tool | tojson + '\n' }}{% endfor -%}
  {{- '</tools>' + end_of_prompt -}}
{%- endif -%}
{%- for message in messages -%}
  {{- header(message.role) -}}
  {%- if message.role == 'assistant' and message.reasoning_content -%}
    {{- '<think>\n' + message.reasoning_content | trim + '\n</think>\n\n' -}}
  {%- elif message.role == 'assistant' and loop.last -%}
    {{- no_thoughts -}}
  {%- endif -%}
  {{- text_of(message.content) -}}
  {%- for call in message.tool_calls -%}
    {%- set function = call.function or call -%}
    {{- '\n' if message.content or not loop.first -}}
    {{- '<tool_call>\n' + {'name': function.name, 'arguments': function.arguments or {}} | tojson -}}
    {{- '\n</tool_call>' -}}
  {%- endfor -%}
  {{- end_of_reply if message.role == 'assistant' else end_of_prompt -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- header('assistant') + no_thoughts -}}
{%- endif -%}
)";

std::string source_of(const Layout& layout, const fs::path& model_folder) {
  const Tokenizer tokenizer = Tokenizer::load(model_folder);
  // A model can only stop at a token of its own, so one that lacks the layout's gets its EOS.
  const bool has_end_token = !layout.end_token.empty() && tokenizer.token_to_id(layout.end_token);
  if (!has_end_token && !tokenizer.eos_id()) {
    throw InputError(
        "{}: the model has no end-of-text token; set eos_token in tokenizer_config.json",
        model_folder.string());
  }
  const std::string end = fmt::format("'{}'", layout.end_token);
  const auto set = [](std::string_view variable, std::string_view value) {
    return fmt::format("{{%- set {} = {} -%}}\n", variable, value);
  };
  return set("opening", layout.opening) +
         set("end_of_prompt", fmt::format("{} + {}", end, layout.after_end)) +
         set("end_of_reply",
             fmt::format("{} + {}", has_end_token ? end : "eos_token", layout.after_end)) +
         set("no_thoughts", layout.can_think
                                ? R"('<think>\n\n</think>\n\n' if enable_thinking is false else '')"
                                : "''") +
         fmt::format("{{%- macro header(role) %}}{{{{ {} }}}}{{% endmacro -%}}", layout.header) +
         std::string(kTurns);
}

bool is_among(std::string_view names, std::string_view name) {
  return std::ranges::count(split_list(names), name) > 0;
}

const Layout* find_layout(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kLayouts, [&](const Layout& layout) { return is_among(layout.names, name); });
  return found == kLayouts.end() ? nullptr : found;
}

ChatTemplate own_or_built_in(const fs::path& model_folder, std::string_view name) {
  if (is_among(kMissingLayouts, name)) {
    throw InputError(
        "template is \"{}\", a layout of LLaMA-Factory's that Proa does not have; write it as a "
        "Jinja file, choose a built-in one ({}), or remove the key to use the model's own",
        name, kLayoutNames);
  }
  if (!name.empty() && find_layout(name) == nullptr && !is_among(kOtherFamilies, name)) {
    throw InputError(
        "template is \"{}\"; expected a Jinja file, a layout ({}) or a family such as qwen3, or "
        "remove it to use the model's own",
        name, kLayoutNames);
  }
  if (!is_among(kLayoutNames, name)) {
    if (std::optional<ChatTemplate> own = ChatTemplate::load(model_folder)) return *own;
  }
  if (name.empty()) {
    inform(
        "The model has no chat template, so a plain one is used: \"User:\" and \"Assistant:\" "
        "lines. The key `template` chooses another.");
    name = "plain";
  }
  const Layout* layout = find_layout(name);
  if (layout == nullptr) {
    throw InputError("template is \"{}\", but the model has none of its own; expected {} or a file",
                     name, kLayoutNames);
  }
  return ChatTemplate::from_source(source_of(*layout, model_folder),
                                   fmt::format("the built-in template {}", name), model_folder);
}

}  // namespace

ChatTemplate choose_template(const fs::path& model_folder, std::string_view setting, bool thinks) {
  const bool is_file = setting.find('/') != std::string_view::npos || setting.ends_with(".jinja") ||
                       fs::is_regular_file(setting);
  constexpr std::string_view kNoThink = "_nothink";
  if (!is_file && setting.ends_with(kNoThink)) {
    setting.remove_suffix(kNoThink.size());
    thinks = false;
  }
  ChatTemplate base = is_file ? ChatTemplate::from_file(setting, model_folder)
                              : own_or_built_in(model_folder, setting);

  // The switch goes into the source, so that the tuned model is served as it was trained.
  if (thinks || !base.thinks()) return base;
  return ChatTemplate::from_source(std::string(kNoThinkingLine) + base.source(), base.name(),
                                   model_folder);
}

}  // namespace proa
