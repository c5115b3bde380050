// The commands generate and chat.
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "check/choose.h"
#include "cli/commands.h"
#include "core/log.h"
#include "core/strings.h"
#include "data/encode.h"
#include "infer/generator.h"

namespace proa {
namespace {

Json message(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

class Conversation {
 public:
  explicit Conversation(const GenerateOptions& options)
      : options_(options),
        model_(locate_model(options.model, "", ModelParts::all), Weights::stored),
        folder_(model_.source.tokenizer_folder()),
        tokenizer_(Tokenizer::load(folder_)),
        generator_(model_, tokenizer_, options.seed ? *options.seed : std::random_device()(),
                   choose_device(options.device)) {
    if (options.max_new_tokens < 1) {
      throw InputError("--max-new-tokens is {}; expected 1 or more", options.max_new_tokens);
    }
    Sampling& sampling = generator_.sampling;
    if (sampling.temperature == 0 && (options.top_p || options.top_k)) sampling.temperature = 1;
    sampling = {options.temperature.value_or(sampling.temperature),
                options.top_k.value_or(sampling.top_k), options.top_p.value_or(sampling.top_p),
                options.repetition_penalty.value_or(sampling.repetition_penalty)};
    check(sampling);
    clear();
  }

  bool has_template() const {
    return !options_.chat_template.empty() || ChatTemplate::load(folder_);
  }

  void clear() {
    messages_ = Json::array();
    if (!options_.system.empty()) messages_.push_back(message("system", options_.system));
  }

  void answer(std::string_view prompt) {
    if (!template_) load_template();
    messages_.push_back(message("user", prompt));
    const std::string text = template_->render(messages_, nullptr, true);
    messages_.push_back(
        message("assistant", print_reply(tokenizer_.encode(text, AddSpecial::no).ids)));
  }

  void continue_text(std::string_view text) {
    print_reply(tokenizer_.encode(text, AddSpecial::yes).ids);
  }

 private:
  // Training teaches a reply to end with the template's end-of-turn token, so that one stops it
  // too.
  void load_template() {
    template_ = choose_template(folder_, options_.chat_template);
    const Json exchange = Json::array({message("user", "Hello"), message("assistant", "Hello")});
    std::vector<int32_t> labels = ChatEncoder(tokenizer_, *template_, folder_)
                                      .encode(exchange, nullptr)
                                      .examples.at(0)
                                      .labels;
    std::erase(labels, kIgnoreLabel);
    if (!labels.empty() && tokenizer_.is_special(labels.back()))
      generator_.stop_ids.insert(labels.back());
  }

  std::string print_reply(const std::vector<int32_t>& prompt) {
    const Reply reply =
        generator_.continue_from(prompt, options_.max_new_tokens, [&](std::string_view text) {
          if (options_.json) return;
          fmt::print("{}", text);
          std::fflush(stdout);
        });
    const Json record{{"text", reply.text},
                      {"ids", reply.ids},
                      {"prompt_ids", prompt},
                      {"finish_reason", reply.complete ? "stop" : "length"}};
    fmt::print("{}\n", options_.json ? to_json_line(record) : "");
    std::fflush(stdout);
    return reply.text;
  }

  const GenerateOptions& options_;
  Model model_;
  fs::path folder_;
  Tokenizer tokenizer_;
  Generator generator_;
  std::optional<ChatTemplate> template_;
  Json messages_;
};

}  // namespace

void run_generate(const GenerateOptions& options) {
  if (options.raw && !options.system.empty())
    throw InputError("--raw has no place for --system; drop one of them");
  Conversation conversation(options);
  if (options.raw || (options.system.empty() && !conversation.has_template())) {
    conversation.continue_text(options.prompt);
  } else {
    conversation.answer(options.prompt);
  }
}

void run_chat(const GenerateOptions& options) {
  Conversation conversation(options);
  const bool interactive = isatty(STDIN_FILENO) == 1;
  if (interactive)
    inform("Type a message. /clear forgets the conversation; /exit or Ctrl-D ends it.");
  while (true) {
    if (interactive) std::cerr << "> ";
    std::string line;
    if (!std::getline(std::cin, line) || trim(line) == "/exit") return;
    if (trim(line) == "/clear") {
      conversation.clear();
    } else if (!trim(line).empty()) {
      conversation.answer(trim(line));
    }
  }
}

}  // namespace proa
