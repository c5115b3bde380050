#include "generate/chat/processor.h"

#include <nlohmann/json.hpp>
#include <random>

#include "core/unicode.h"
#include "data/encode.h"
#include "data/images.h"
#include "data/rows/conversation.h"
#include "models/companions.h"
#include "text/completeness.h"
#include "text/template_repair.h"

namespace proa {
namespace {

constexpr int64_t kBytesPerToken = 16;  // Ordinary text has about 4.
constexpr int64_t kMinLimitBytes = 64 << 10;
constexpr int64_t kPieceBytes = 8 << 10;
constexpr int64_t kTokensPerCut = 64;  // More than cutting a text can add.

// Whether `holds` is true of any string or key in the value.
bool any_string(const Json& value, const std::function<bool(std::string_view)>& holds) {
  if (value.is_string()) return holds(value.get_ref<const std::string&>());
  if (!value.is_structured()) return false;
  for (auto member = value.begin(); member != value.end(); ++member) {
    if ((value.is_object() && holds(member.key())) || any_string(*member, holds)) return true;
  }
  return false;
}

// One of Unicode's noncharacters that is in neither the values nor the template's source.
std::string unused_mark(std::span<const Json* const> values, std::string_view source) {
  for (char32_t code = 0xFDD0; code <= 0xFDEF; ++code) {
    std::string mark;
    append_utf8(mark, code);
    const auto has_mark = [&](std::string_view text) { return text.find(mark) != text.npos; };
    const auto uses_mark = [&](const Json* value) { return any_string(*value, has_mark); };
    if (!has_mark(source) && std::ranges::none_of(values, uses_mark)) return mark;
  }
  throw InputError("the messages hold every one of U+FDD0 to U+FDEF, which are not characters");
}

std::string marked(std::string text, const Tokenizer& tokenizer, const std::string& mark) {
  const std::vector<int32_t> ids = tokenizer.find_special(text);
  for (const int32_t id : std::set(ids.begin(), ids.end())) {
    const std::string_view spelling = tokenizer.id_to_token(id).value_or("");
    std::string result;
    size_t done = 0;
    for (size_t at = text.find(spelling); at != std::string::npos;
         at = text.find(spelling, at + 1)) {
      result.append(text, done, at - done).append(mark);
      done = at;
    }
    text = result.append(text, done);
  }
  return text;
}

// Puts the mark before each special token in any string or key.
Json marked(const Json& value, const Tokenizer& tokenizer, const std::string& mark) {
  if (value.is_string()) return marked(value.get<std::string>(), tokenizer, mark);
  if (!value.is_structured()) return value;
  Json result(value.type());
  for (const auto& [key, member] : value.items()) {
    Json own = marked(member, tokenizer, mark);
    if (value.is_array()) {
      result.push_back(std::move(own));
    } else {
      result[marked(key, tokenizer, mark)] = std::move(own);
    }
  }
  return result;
}

// Takes the marks out of the text, and returns the offsets at which they stood.
std::vector<size_t> remove_marks(std::string& text, std::string_view mark) {
  std::vector<size_t> offsets;
  std::string kept;
  size_t done = 0;
  for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, done)) {
    offsets.push_back(kept.append(text, done, at - done).size());
    done = at + mark.size();
  }
  if (!offsets.empty()) text = std::move(kept.append(text, done));
  return offsets;
}

}  // namespace

Json chat_message(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

ChatProcessor::ChatProcessor(std::string own_name, int32_t variant, const Model& model,
                             std::string chat_template, const fs::path& tokenizer_folder)
    : name(std::move(own_name)),
      tokenizer(Tokenizer::load(tokenizer_folder.empty() ? model.source.tokenizer_folder()
                                                         : tokenizer_folder)),
      folder_(tokenizer_folder.empty() ? model.source.tokenizer_folder() : tokenizer_folder),
      template_setting_(std::move(chat_template)),
      defaults_{.variant = variant} {
  const Config settings = generation_config(model.source);
  const Config text = model.config.object("text_config");
  if (const auto& vision = model.network.spec().vision) image_processor_ = vision->processor;
  for (const Config* config : {&settings, &model.config, &text}) {
    for (const int32_t id : config->token_ids("eos_token_id")) defaults_.stop_ids.insert(id);
  }
  if (const auto id = tokenizer.eos_id()) defaults_.stop_ids.insert(*id);
  defaults_.sampling = {
      .temperature = settings.flag("do_sample", false) ? settings.number("temperature", 1) : 0,
      .top_k = settings.count("top_k", 0),
      .top_p = settings.number("top_p", 1),
      .min_p = settings.number("min_p", 0),
      .repetition_penalty = settings.number("repetition_penalty", 1)};
}

bool ChatProcessor::has_chat_template() const {
  return !template_setting_.empty() || ChatTemplate::load(folder_);
}

// Training teaches a reply to end with the template's end-of-turn token, so that one stops it too.
const ChatProcessor::Chat& ChatProcessor::chat() const {
  const std::lock_guard lock(mutex_);
  if (chat_) return *chat_;
  Chat made{repair_template(choose_template(folder_, template_setting_, thinks_))};
  const Json exchange =
      Json::array({chat_message("user", "Hello"), chat_message("assistant", "Hello")});
  std::vector<int32_t> labels = ChatEncoder(tokenizer, made.chat_template, folder_)
                                    .encode(for_template(exchange), nullptr)
                                    .examples.at(0)
                                    .labels;
  std::erase(labels, kIgnoreLabel);
  if (!labels.empty() && tokenizer.is_special(labels.back())) made.end_of_turn = labels.back();
  made.tool_format = ToolFormat::of(made.chat_template);
  return chat_.emplace(std::move(made));
}

const Spellings& ChatProcessor::spellings() const {
  const std::lock_guard lock(mutex_);
  return spellings_ ? *spellings_ : spellings_.emplace(tokenizer);
}

Request ChatProcessor::text_request(std::vector<int32_t> prompt) const {
  Request request = defaults_;
  request.prompt = std::move(prompt);
  request.seed = std::random_device()();
  return request;
}

Request ChatProcessor::chat_request(const Json& messages, const Json& tools, const Json& variables,
                                    std::string_view reply_start) const {
  const Json parts = wants_parts() ? in_parts(messages) : Json();
  const Json& given = wants_parts() ? parts : messages;
  const std::string mark =
      unused_mark(std::array{&messages, &tools, &variables}, chat_template().source());
  ChatTemplate own = chat_template();
  for (const auto& [variable, value] : variables.items())
    own = own.with_variable(variable, marked(value, tokenizer, mark));

  // Few requests spell out a special token, and only those are copied.
  const auto has_special = [&](std::string_view text) {
    return !tokenizer.find_special(text).empty();
  };
  std::string text =
      any_string(given, has_special) || any_string(tools, has_special)
          ? own.render(marked(given, tokenizer, mark), marked(tools, tokenizer, mark), true)
          : own.render(given, tools, true);
  const std::vector<size_t> plain = remove_marks(text, mark);
  Request request = turn_request(text.append(reply_start), plain);
  // The check below copies the messages, so a prompt that is too long is refused before it.
  check_tokens(std::ssize(request.prompt));
  require_complete(own, given, tools, true);
  return request;
}

Request ChatProcessor::trusted_chat_request(const Json& messages) const {
  const std::string text = chat_template().render(for_template(messages), nullptr, true);
  require_complete(chat_template(), for_template(messages), nullptr, true);
  return turn_request(text, {});
}

Json ChatProcessor::for_template(const Json& messages) const {
  return wants_parts() ? in_parts(messages) : messages;
}

Expansion ChatProcessor::expansion_for(const ShownFiles& shown) const {
  const auto& [place, bytes] = shown.files.at(0);
  if (!image_processor_) throw InputError("{}: {} is not a vision-language model", place, name);
  const std::optional<double>& rate = shown.frames_per_second;
  return expansion_of(
      {place, image_size(bytes, place), rate ? std::ssize(shown.files) : 0, rate.value_or(0)},
      *image_processor_, tokenizer);
}

void ChatProcessor::check(const ShownFiles& shown) const {
  expansion_for(shown);
  for (const ImageFile& file : shown.files) decode_image(file.bytes, file.name);
}

void ChatProcessor::attach_images(std::span<const ShownFiles> shown, Request& request) const {
  if (shown.empty()) return;
  const auto require_room = [&](int64_t tokens) {
    if (tokens <= longest_prompt_) return;
    throw InputError(
        "with its images the prompt has {} tokens or more, but there is room for {}; give fewer or "
        "smaller ones, or raise --cache-tokens",
        tokens, longest_prompt_);
  };
  std::vector<Expansion> expansions;
  int64_t added = 0;  // A short request can stand for very many tokens.
  for (const ShownFiles& each : shown)
    require_room(added += std::ssize(expansions.emplace_back(expansion_for(each)).ids));
  require_placeholders(expansions, *image_processor_, request.prompt);
  const std::vector<ImageRun> runs = expand(expansions, tokenizer, request.prompt);
  require_room(std::ssize(request.prompt));
  for (const auto& [files, rate] : shown) {
    const ImageSize grid = runs.at(request.images.size()).grid;
    Frames parts;
    for (const auto& [place, bytes] : files)
      std::ranges::move(image_processor_->fit(decode_image(bytes, place), grid),
                        std::back_inserter(parts));
    for (size_t next = 0; next < parts.size();) {
      const auto own = std::make_shared<Frames>(1, std::move(parts[next++]));
      if (rate && next < parts.size()) own->push_back(std::move(parts[next++]));
      request.images.push_back({runs.at(request.images.size()), own});
    }
  }
}

void ChatProcessor::check_length(int64_t bytes) const {
  const int64_t limit = std::max(kBytesPerToken * longest_prompt_, kMinLimitBytes);
  if (bytes > limit) {
    throw InputError("the prompt has {} bytes, but the limit for {} tokens is {}; shorten it",
                     bytes, longest_prompt_, limit);
  }
}

void ChatProcessor::check_tokens(int64_t tokens) const {
  if (tokens > longest_prompt_) {
    throw InputError("the prompt has {} tokens, but there is room for {}; shorten it", tokens,
                     longest_prompt_);
  }
}

// A long text is first counted in pieces, which stops as soon as it cannot fit.
std::vector<int32_t> ChatProcessor::encode(std::string_view text, AddSpecial add_special,
                                           std::span<const size_t> plain) const {
  check_length(std::ssize(text));
  int64_t least = 0;
  for (size_t at = 0; std::ssize(text) > longest_prompt_ && at + kPieceBytes < text.size();) {
    size_t end = at + kPieceBytes;
    while (end < text.size() && is_continuation(text[end])) ++end;
    least +=
        std::ssize(tokenizer.encode_ids(text.substr(at, end - at), AddSpecial::no)) - kTokensPerCut;
    if (least > longest_prompt_) {
      throw InputError("the prompt has more than the {} tokens that there is room for; shorten it",
                       longest_prompt_);
    }
    at = end;
  }
  return tokenizer.encode_ids(text, add_special, plain);
}

Request ChatProcessor::turn_request(std::string_view text, std::span<const size_t> plain) const {
  Request request = text_request(encode(text, AddSpecial::no, plain));
  if (const auto id = chat().end_of_turn) request.stop_ids.insert(*id);
  if (const auto id = tokenizer.token_to_id(kCallEnd); id && has_channels())
    request.stop_ids.insert(*id);
  return request;
}

Request ChatProcessor::chat_request_without_reasoning(const Json& messages, const Json& tools,
                                                      Json variables,
                                                      std::string_view reply_start) const {
  variables["enable_thinking"] = false;
  if (has_channels() && reply_start.empty()) reply_start = kFinalHeader;
  Request request = chat_request(messages, tools, variables);
  const std::string closing =
      starts_in_thought(request) ? fmt::format("\n{}\n\n", kThoughtEnd) : "";
  if (closing.empty() && reply_start.empty()) return request;
  return chat_request(messages, tools, variables, closing + std::string(reply_start));
}

bool ChatProcessor::starts_in_thought(const Request& request) const {
  const std::span end = std::span(request.prompt).last(std::min<size_t>(request.prompt.size(), 16));
  return trim(tokenizer.decode(end, false)).ends_with(kThoughtStart);
}

}  // namespace proa
