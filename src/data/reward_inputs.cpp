#include "data/reward_inputs.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace proa {

EncodedChat decoder_input(const Sequence& dialogue, const ChatEncoder& encoder) {
  if (const auto* chat = std::get_if<Conversation>(&dialogue))
    return encoder.encode_whole(chat->messages(), chat->tools(), chat->variables());
  const auto& text = std::get<Completion>(dialogue);
  return {{encoder.encode_completion(text.prompt, text.completion)},
          encoder.special_tokens_in(text.prompt + text.completion)};
}

std::array<std::string, 2> prompt_and_reply(const Sequence& dialogue) {
  if (const auto* text = std::get_if<Completion>(&dialogue))
    return {text->prompt, text->completion};
  const auto& chat = std::get<Conversation>(dialogue);
  if (!chat.tools().empty()) throw InputError("an encoder reads only text, and not tools");
  std::array<std::string, 2> texts;
  size_t side = 0;
  for (size_t replies = 0; const Json& message : chat.messages()) {
    if (message.contains("tool_calls"))
      throw InputError("an encoder reads only text, and not tool calls");
    if (message["role"] == "assistant" && chat.train_reply()[replies++]) side = 1;
    texts[side] += (texts[side].empty() ? "" : "\n\n") + text_of_message(message);
  }
  return texts;
}

RewardInputs::RewardInputs(const fs::path& tokenizer_folder, int64_t vocabulary, int64_t longest,
                           bool is_decoder)
    : longest_(longest),
      builder_(Tokenizer::load(tokenizer_folder), vocabulary, longest, !is_decoder) {
  if (is_decoder)
    encoder_.emplace(builder_.tokenizer(), choose_template(tokenizer_folder, ""), tokenizer_folder);
}

InputBuilder::Input RewardInputs::operator()(Sequence dialogue) const {
  if (std::holds_alternative<Example>(dialogue))
    throw InputError("the row has token ids; give its text");
  if (!encoder_) {
    if (auto* chat = std::get_if<Conversation>(&dialogue)) chat->ignore_history();
    const auto [prompt, reply] = prompt_and_reply(dialogue);
    return prompt.empty() ? builder_(reply, {}) : builder_(prompt, reply);
  }
  const Example whole = std::move(decoder_input(dialogue, *encoder_).examples[0]);
  InputBuilder::Input input{{.target = Target::whole_row}, std::ssize(whole.ids)};
  append(input.example, whole, std::max<int64_t>(input.full_length - longest_, 0),
         input.full_length);
  return input;
}

}  // namespace proa
