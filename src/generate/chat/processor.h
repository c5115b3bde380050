// Turns text, messages and images into requests for the generation engine.
#pragma once

#include <mutex>

#include "data/processors/expansion.h"
#include "generate/chat/reply_reader.h"
#include "generate/grammar/format.h"
#include "models/model.h"

namespace proa {

// An encoded image, as the user gave it.
struct ImageFile {
  std::string name;  // What error messages call it.
  std::string bytes;
};

// An image, or the frames of a video.
struct ShownFiles {
  std::vector<ImageFile> files;
  std::optional<double> frames_per_second;  // Only a video has it.
};

// The tokenizer, chat template, stop tokens and default sampling that one model or adapter was
// trained and saved with. Every method is thread-safe.
class ChatProcessor {
 public:
  // `chat_template` has the meaning of the recipe key `template`. The tokenizer is the model's
  // own, unless a folder is named.
  ChatProcessor(std::string own_name, int32_t variant, const Model& model,
                std::string chat_template, const fs::path& tokenizer_folder = {});

  // Whether the model has a chat template of its own, or was given one.
  bool has_chat_template() const;
  const ChatTemplate& chat_template() const { return chat().chat_template; }
  const std::optional<ToolFormat>& tool_format() const { return chat().tool_format; }

  // A request to continue these tokens. Like those below, it has the model's default sampling and a
  // random seed.
  Request text_request(std::vector<int32_t> prompt) const;

  // A request for the reply to a conversation. Special tokens that the messages or tools spell out
  // stay text. `variables` are for the template, or null. `reply_start` is prefilled as the start
  // of the reply.
  Request chat_request(const Json& messages, const Json& tools, const Json& variables,
                       std::string_view reply_start = "") const;

  // The same for the model's owner, in whose messages a special token's spelling is that token.
  Request trusted_chat_request(const Json& messages) const;

  // As chat_request(), but without reasoning, even if the template always opens a thought.
  Request chat_request_without_reasoning(const Json& messages, const Json& tools, Json variables,
                                         std::string_view reply_start = "") const;

  // Whether the prompt ends inside an open thought.
  bool starts_in_thought(const Request& request) const;

  // Whether replies have channels, as in gpt-oss's Harmony format.
  bool has_channels() const { return chat_template().source().find(kChannel) != std::string::npos; }

  // Throws InputError for a text of so many bytes that it is not worth tokenizing.
  void check_length(int64_t bytes) const;

  // Tokenizes a prompt, and throws InputError as soon as it surely cannot fit the context.
  std::vector<int32_t> encode(std::string_view text, AddSpecial add_special,
                              std::span<const size_t> plain = {}) const;

  // Throws InputError for a prompt that does not fit the context.
  void check_tokens(int64_t tokens) const;

  // Whether this is a vision-language model.
  bool has_vision() const { return image_processor_.has_value(); }

  // Throws InputError unless the model can take this image or video.
  void check(const ShownFiles& shown) const;

  // Puts them into a request whose messages had a part {"type": "image"} or {"type": "video"} for
  // each.
  void attach_images(std::span<const ShownFiles> shown, Request& request) const;

  // Replaces what requests start from, and whether the template may think. Call it before any use.
  void set_defaults(Request defaults, bool thinks) {
    defaults_ = std::move(defaults);
    thinks_ = thinks;
  }

  // Sets the longest prompt, in tokens. Call it before any other thread uses the processor.
  void limit_prompts(int64_t tokens) { longest_prompt_ = tokens; }
  int64_t longest_prompt() const { return longest_prompt_; }

  // The bytes of each token, for constrained decoding.
  const Spellings& spellings() const;

  const std::string name;
  const Tokenizer tokenizer;

 private:
  struct Chat {
    ChatTemplate chat_template;
    std::optional<int32_t> end_of_turn;
    std::optional<ToolFormat> tool_format;
  };

  const Chat& chat() const;
  Expansion expansion_for(const ShownFiles& shown) const;
  bool wants_parts() const { return has_vision() && !image_processor_->is_optional; }
  Json for_template(const Json& messages) const;
  Request turn_request(std::string_view text, std::span<const size_t> plain) const;

  fs::path folder_;
  std::string template_setting_;
  Request defaults_;
  bool thinks_ = true;
  std::optional<ImageProcessor> image_processor_;
  int64_t longest_prompt_ = INT32_MAX;
  mutable std::mutex mutex_;  // Guards the two below, which are made when first needed.
  mutable std::optional<Chat> chat_;
  mutable std::optional<Spellings> spellings_;
};

// The message {"role": ROLE, "content": CONTENT}.
Json chat_message(std::string_view role, std::string_view content);

}  // namespace proa
