// The commands generate, chat and serve.
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "api/deployment.h"
#include "apps/cli/commands.h"
#include "apps/cli/interrupts.h"
#include "apps/cli/line_reader.h"
#include "apps/serve/server.h"
#include "core/log.h"
#include "core/quiet.h"
#include "core/strings.h"
#include "core/terminal.h"
#include "data/rows/labelled_rows.h"
#include "data/rows/prompts.h"
#include "engine/distributed/comm/launch.h"
#include "io/hub/datasets.h"
#include "io/tables/rows.h"
#include "models/companions.h"

namespace proa {
namespace {

constexpr std::string_view kImageCommand = "/image ";
constexpr std::string_view kChatHelp = R"(/clear       Forget the conversation
/image FILE  Show an image with the next message, to a vision-language model
/help        Show this
/exit        End, as does Ctrl-D
The arrow keys move within the line, and through earlier ones.)";
constexpr int64_t kShortCache = 4096;
constexpr int64_t kTemplateTokens = 2048;
constexpr int64_t kRepliesAtOnce = 64;
constexpr size_t kRepliesQueued = 1024;  // So that a long reply does not keep the others waiting.

// If the layout has several ranks, runs the same command as those, and does not return.
void start_ranks(const DeploymentOptions& options, const CommandLine& words) {
  const int64_t ranks = layout_of(options).nproc;
  if (ranks > 1 && launched_ranks() == 0) std::exit(launch(static_cast<int>(ranks), words));
}

class ChatSession {
 public:
  ChatSession(const GenerateOptions& options, Deployment& deployment)
      : options_(options), engine_(deployment.engine()), processor_(deployment.processors()[0]) {
    if (options.max_new_tokens < 1) {
      throw InputError("--max-new-tokens is {}; expected 1 or more", options.max_new_tokens);
    }
    clear();
    for (const std::string& path : options.images) attach(path);
    for (const std::string& folder : options.videos) attach_video(folder);
  }

  void clear() {
    messages_ = Json::array();
    images_.clear();
    parts_ = Json::array();
    if (!options_.system.empty()) messages_.push_back(chat_message("system", options_.system));
  }

  // The image goes before the next message.
  void attach(const std::string& path) { show({{{path, read_file(path)}}}); }

  // The frames are the folder's images, in the order of their names, with numbers by their value.
  void attach_video(const std::string& folder) {
    if (!fs::is_directory(folder))
      throw InputError("{}: expected a folder of frames, as video files are not decoded", folder);
    ShownFiles video{{}, options_.frames_per_second};
    for (const fs::path& file : fs::directory_iterator(folder)) {
      if (is_named_as_image(file) && !file.filename().string().starts_with('.'))
        video.files.push_back({file, read_file(file)});
    }
    if (video.files.empty()) throw InputError("{}: this folder has no image", folder);
    std::ranges::sort(video.files, [](const ImageFile& a, const ImageFile& b) {
      return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
    });
    show(std::move(video));
  }

  void answer(std::string_view prompt) {
    messages_.push_back(chat_message("user", prompt));
    if (!parts_.empty()) {
      parts_.push_back({{"type", "text"}, {"text", prompt}});
      messages_.back()["content"] = std::exchange(parts_, Json::array());
    }
    Request request = processor_.trusted_chat_request(messages_);
    processor_.attach_images(images_, request);
    messages_.push_back(chat_message("assistant", print_replies(std::move(request))));
  }

  void continue_text(std::string_view text) {
    print_replies(processor_.text_request(processor_.tokenizer.encode_ids(text, AddSpecial::yes)));
  }

  // Every row is checked before the first is answered. A file is then read again, so that only a
  // pipe's rows are all in memory.
  void answer_rows(const RowMapping& mapping) {
    const std::vector<std::string> files =
        data_files_at(resolve_dataset(options_.input, DatasetUse::evaluation));
    if (files.empty()) throw InputError("{}: this folder has no data file", options_.input);
    const bool reads_twice = fs::is_regular_file(files[0]);
    std::vector<std::pair<std::string, Request>> held;
    for (const std::string& file : files) {
      read_prompts(file, mapping, [&](const std::string& place, const Sequence& row) {
        Request request = request_for(row);
        if (!reads_twice) held.emplace_back(place, std::move(request));
      });
    }
    for (const auto& [place, request] : held) queue(request, {{"input", place}});
    const Quiet quiet;
    for (const std::string& file : reads_twice ? files : std::vector<std::string>()) {
      read_prompts(file, mapping, [&](const std::string& place, const Sequence& row) {
        queue(request_for(row), {{"input", place}});
      });
    }
    print_queued(0);
  }

 private:
  struct Queued {
    Request request;
    std::shared_ptr<RequestHandle> reply;
    Json record;  // The fields that go first in JSON.
  };

  void show(ShownFiles shown) {
    processor_.check(shown);
    parts_.push_back({{"type", shown.frames_per_second ? "video" : "image"}});
    images_.push_back(std::move(shown));
  }

  // The row's last reply is left out.
  Request request_for(const Sequence& row) const {
    const auto continuing = [&](std::string_view text) {
      if (text.empty()) throw InputError("the prompt is empty");
      std::vector<int32_t> ids = processor_.encode(text, AddSpecial::yes);
      processor_.check_tokens(std::ssize(ids));
      return processor_.text_request(std::move(ids));
    };
    if (const auto* plain = std::get_if<Completion>(&row)) {
      if (options_.system.empty()) return continuing(plain->prompt);
      throw InputError("a prompt with a completion has no place for --system; drop it");
    }
    const auto& chat = std::get<Conversation>(row);
    Json messages = chat.messages();
    if (messages.back()["role"] == "assistant") messages.erase(messages.size() - 1);
    if (messages.empty()) throw InputError("there is no message to answer");
    if (!options_.system.empty() && messages[0]["role"] != "system")
      messages.insert(messages.begin(), chat_message("system", options_.system));
    const bool is_one_text = messages.size() == 1 && chat.tools().empty();
    if (options_.raw && !is_one_text)
      throw InputError("--raw takes one text, and this is a conversation; drop it");
    if (is_one_text && (options_.raw || !processor_.has_chat_template()))
      return continuing(messages[0]["content"].get<std::string>());
    return processor_.chat_request(messages, chat.tools(), chat.variables());
  }

  // Starts the replies to one prompt, and prints earlier ones to make room.
  void queue(Request request, Json record) {
    request.max_new_tokens = options_.max_new_tokens;
    const uint64_t first_seed = options_.seed ? *options_.seed + asked_ : request.seed;
    asked_ += options_.replies;
    for (int64_t index = 0; index < options_.replies; ++index) {
      print_queued(kRepliesQueued - 1);
      request.seed = first_seed + index;
      if (options_.replies > 1) record["index"] = index;
      queued_.push_back({request, engine_.submit(request), record});
    }
  }

  // Prints replies in order until only so many are left. Returns the last one's text.
  std::string print_queued(size_t left) {
    std::string text;
    for (; queued_.size() > left; queued_.pop_front())
      text = print_reply(*queued_.front().reply, queued_.front().request, queued_.front().record);
    return text;
  }

  std::string print_replies(Request request) {
    queue(std::move(request), Json::object());
    return print_queued(0);
  }

  std::string print_reply(RequestHandle& reply, const Request& request, Json record) {
    StreamDecoder decoder(processor_.tokenizer);
    std::string text;
    std::vector<int32_t> ids;
    const auto show = [&](const std::string& piece) {
      text += piece;
      // In a pipe, a reply stays exactly as the model wrote it.
      if (!options_.json)
        fmt::print("{}", isatty(STDOUT_FILENO) == 1 ? printable(piece) : std::string(piece));
      std::fflush(stdout);
    };
    const Finish finish = read_reply(
        reply, [&](const Token& token) { show(decoder.push(ids.emplace_back(token.id))); });
    show(decoder.finish());
    record.update({{"text", text},
                   {"ids", ids},
                   {"prompt_ids", request.prompt},
                   {"finish_reason", finish == Finish::stop ? "stop" : "length"}});
    print_text("{}\n", options_.json ? to_json_line(record) : "");
    std::fflush(stdout);
    return text;
  }

  const GenerateOptions& options_;
  InferenceEngine& engine_;
  const ChatProcessor& processor_;
  Json messages_;
  Json parts_;  // Of the next message.
  std::vector<ShownFiles> images_;
  std::deque<Queued> queued_;
  uint64_t asked_ = 0;  // Replies so far.
};

// Greedy replies would all be the same, so several are sampled unless the user has said otherwise.
DeploymentOptions batched_deployment(const GenerateOptions& options) {
  DeploymentOptions batched = options.deployment;
  batched.sequences =
      options.input.empty() ? std::min(options.replies, kRepliesAtOnce) : kRepliesAtOnce;
  if (options.replies > 1 && !batched.defaults.samples.has_value()) batched.defaults.samples = true;
  return batched;
}

void answer_file(const GenerateOptions& options) {
  const DeploymentOptions batched = batched_deployment(options);
  Deployment deployment(batched);
  if (!deployment.leads()) return;
  const RowMapping given = RowMapping::parse(options.columns, options.encoding);
  ChatSession(options, deployment).answer_rows(with_remembered_columns(given, source_of(batched)));
}

}  // namespace

void run_generate(const GenerateOptions& options, const CommandLine& words) {
  if (options.raw && !options.system.empty())
    throw InputError("--raw has no place for --system; drop one of them");
  const bool is_text = options.images.empty() && options.videos.empty();
  if (options.raw && !is_text)
    throw InputError("--raw has no place for --image or --video; drop one of them");
  if (options.input.empty() && !options.columns.empty())
    throw InputError("--columns is for the file that --input names; drop it");
  start_ranks(options.deployment, words);
  if (!options.input.empty()) return answer_file(options);
  DeploymentOptions sized = batched_deployment(options);
  // A device allocates the whole cache, so a short reply gets a short one. A token is a byte or
  // more.
  const int64_t prompt = std::ssize(options.prompt) + std::ssize(options.system) + kTemplateTokens;
  if (sized.cache_tokens == 0 && is_text && options.max_new_tokens < kShortCache - prompt)
    sized.cache_tokens = kShortCache * sized.sequences;
  Deployment deployment(sized);
  if (!deployment.leads()) return;
  ChatSession session(options, deployment);
  if (options.raw ||
      (options.system.empty() && is_text && !deployment.processors()[0].has_chat_template())) {
    session.continue_text(options.prompt);
  } else {
    session.answer(options.prompt);
  }
}

void run_chat(const GenerateOptions& options) {
  if (layout_of(options.deployment).nproc > 1)
    throw InputError("proa chat runs on one rank; set the parallel sizes to 1, or use proa serve");
  Deployment deployment(options.deployment);
  ChatSession session(options, deployment);
  const bool interactive = LineReader::is_interactive();
  if (interactive) inform("Type a message. /help lists the commands; /exit or Ctrl-D ends it.");
  LineReader input;
  while (const std::optional<std::string> typed = input.next()) {
    const std::string_view line = trim(*typed);
    if (line == "/exit") return;
    if (line == "/clear") {
      session.clear();
    } else if (line == "/help") {
      for (const std::string& help : split_list(kChatHelp, '\n')) inform("{}", help);
    } else if (line.starts_with('/') && line.size() > 1 &&
               std::ranges::all_of(line.substr(1),
                                   [](unsigned char c) { return std::isalpha(c) != 0; })) {
      inform("{} is no command; /help lists them", line);
    } else if (line.starts_with(kImageCommand)) {
      try {
        session.attach(std::string(trim(line.substr(kImageCommand.size()))));
      } catch (const InputError& error) {
        if (!interactive) throw;
        warn("{}", error.what());  // A mistyped name should not end the conversation.
      }
    } else if (!line.empty()) {
      session.answer(line);
    }
  }
}

void run_serve(const DeploymentOptions& deployment, const ServerOptions& options,
               const CommandLine& words) {
  start_ranks(deployment, words);
  catch_interrupts();
  serve(deployment, options, is_interrupted);
}

}  // namespace proa
