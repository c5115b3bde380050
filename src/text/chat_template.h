// Loads, chooses and renders chat templates.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"
#include "core/json.h"

namespace proa {

// The fields in which a message may hold its reasoning. The first that is set counts.
inline constexpr std::array kReasoningFields{"reasoning_content", "thinking", "reasoning"};

// The line before a template that turns thinking off, unless a row or a request turns it on.
inline constexpr std::string_view kNoThinkingLine =
    "{% set enable_thinking = enable_thinking | default(false) %}\n";

// Renders conversations byte for byte as transformers does. Copies are cheap, and const methods are
// thread-safe. The model's folder supplies variables such as bos_token.
class ChatTemplate {
 public:
  // The model's own template, if it has one or its format is built in.
  static std::optional<ChatTemplate> load(const fs::path& model_folder);
  static ChatTemplate from_file(const fs::path& file, const fs::path& model_folder);
  static ChatTemplate from_source(std::string source, std::string name,
                                  const fs::path& model_folder);

  // What a saved model should carry as its chat_template.jinja.
  const std::string& source() const;

  // What error messages call it.
  const std::string& name() const;

  // Whether the model may think by default: false if the source has kNoThinkingLine.
  bool thinks() const { return source().find(kNoThinkingLine) == std::string::npos; }

  // A copy in which the template also gets `variable`, such as enable_thinking. Its source
  // is unchanged.
  ChatTemplate with_variable(std::string_view variable, const Json& value) const;

  // A copy whose source starts with `prelude`. Errors keep the line numbers of the original.
  ChatTemplate behind(std::string_view prelude) const;

  // Renders a conversation. `tools` is null if there are none. Throws InputError if the template
  // refuses the conversation.
  std::string render(const Json& messages, const Json& tools, bool add_generation_prompt) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

// The template that the recipe key `template` asks for: the model's own if `setting` is empty, a
// file, or a name. A layout's, such as "chatml", replaces the model's own, and a family's, such as
// "qwen3_nothink", keeps it. A model with none gets a plain one.
// If `thinks` is false, any template acts as one whose name ends in _nothink.
ChatTemplate choose_template(const fs::path& model_folder, std::string_view setting,
                             bool thinks = true);

}  // namespace proa
