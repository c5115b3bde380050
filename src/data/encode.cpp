#include "data/encode.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "core/error.h"
#include "core/strings.h"
#include "core/unicode.h"
#include "data/cache/content_key.h"
#include "data/reply_finder.h"
#include "text/completeness.h"
#include "text/template_repair.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

// Each reply is found by rendering the turns before it, so the work is their product.
constexpr size_t kMaxReplies = 512;
constexpr size_t kMaxRenderedBytes = 256 << 20;
constexpr size_t kMaxExampleBytes = 8 << 20;  // Tokenizing takes some 60 times the text's memory.

constexpr size_t kPieceBytes = 8 << 10;
constexpr int64_t kTokensPerCut = 64;  // More than cutting a text can add.

void require_few_replies(size_t replies, size_t bytes) {
  if (replies <= kMaxReplies && replies * bytes <= kMaxRenderedBytes) return;
  throw InputError(
      "the conversation is over the limit of {} trained replies, or of {} for its size times their "
      "number; split it, or set mask_history",
      kMaxReplies, format_bytes(kMaxRenderedBytes));
}

void require_small(std::string_view text) {
  if (text.size() <= kMaxExampleBytes) return;
  throw InputError("the example's text is over the limit of {}; shorten it",
                   format_bytes(kMaxExampleBytes));
}

// Trains each token that has a byte in one of the ranges, which are in order. A token that
// straddles the edge of a reply is therefore trained: no byte of an answer goes without loss.
Example label(Encoding encoding, std::span<const ByteRange> trained) {
  std::vector<int32_t> labels(encoding.ids.size(), kIgnoreLabel);
  for (size_t at = 0; at < labels.size(); ++at) {
    const ByteRange token = encoding.offsets[at];
    while (!trained.empty() && trained[0].end <= token.begin) trained = trained.subspan(1);
    if (!trained.empty() && token.end > trained[0].begin) labels[at] = encoding.ids[at];
  }
  return {std::move(encoding.ids), std::move(labels)};
}

// Consecutive trained turns whose prompts extend one another, so that one example serves for all.
struct Transcript {
  std::string text;  // Through the last reply.
  std::string trailer;
  std::vector<ByteRange> replies;

  bool leads_to(std::string_view later_text) const { return later_text.starts_with(text); }

  void extend(const RenderedTurn& turn) {
    text = turn.prompt + turn.reply;
    trailer = turn.trailer;
    replies.push_back({turn.prompt.size(), text.size()});
  }
};

bool has_field(const Json& message, const char* key) {
  return message.contains(key) && !message[key].is_null();
}

std::string_view text_field(const Json& object, const char* key) {
  if (!object.contains(key) || !object[key].is_string()) return {};
  return object[key].get_ref<const std::string&>();
}

// From a field of its own, or from think tags in the content.
std::string_view reasoning_of(const Json& message) {
  for (const char* key : kReasoningFields) {
    if (has_field(message, key)) return trim(text_field(message, key));
  }
  constexpr std::string_view kOpen = "<think>";
  const bool is_in_parts =
      has_field(message, "content") && message["content"].is_array() && !message["content"].empty();
  std::string_view content =
      is_in_parts ? text_field(message["content"][0], "text") : text_field(message, "content");
  const size_t close = content.find("</think>");
  if (close == std::string_view::npos) return {};
  content = content.substr(0, close);
  const size_t open = content.rfind(kOpen);
  return trim(open == std::string_view::npos ? content : content.substr(open + kOpen.size()));
}

// The positions of the assistant turns that are trained.
std::vector<size_t> trained_turns(const Json& messages, const std::vector<bool>& train_reply) {
  std::vector<size_t> turns;
  size_t replies = 0;
  for (size_t at = 0; messages.is_array() && at < messages.size(); ++at) {
    const Json& message = messages[at];
    if (text_field(message, "role").empty()) {
      throw InputError("messages[{}].role is missing; expected system, user, assistant or tool",
                       at);
    }
    if (!has_field(message, "content") && !has_field(message, "tool_calls")) {
      throw InputError("messages[{}].content is null or missing; only a tool call may have none",
                       at);
    }
    if (text_field(message, "role") != "assistant") continue;
    if (replies >= train_reply.size() || train_reply[replies]) turns.push_back(at);
    ++replies;
  }
  if (!train_reply.empty() && train_reply.size() != replies) {
    throw InputError("there are {} training flags for {} replies; give one for each",
                     train_reply.size(), replies);
  }
  return turns;
}

void add_special_tokens(const Tokenizer& tokenizer, std::string_view text,
                        std::vector<std::string>& found) {
  for (const int32_t id : tokenizer.find_special(text)) {
    const std::string_view token = *tokenizer.id_to_token(id);
    if (std::ranges::count(found, token) == 0) found.emplace_back(token);
  }
}

void add_special_tokens_within(const Tokenizer& tokenizer, const Json& value,
                               std::vector<std::string>& found) {
  if (value.is_string()) add_special_tokens(tokenizer, value.get_ref<const std::string&>(), found);
  if (!value.is_structured()) return;
  for (const auto& entry : value.items()) {
    if (value.is_object()) add_special_tokens(tokenizer, entry.key(), found);
    add_special_tokens_within(tokenizer, entry.value(), found);
  }
}

ChatTemplate with_variables(ChatTemplate chat_template, const Json& variables) {
  for (const auto& [name, value] : variables.items())
    chat_template = chat_template.with_variable(name, value);
  return chat_template;
}

// The text from `start` on, and the post-processor, may each have put an EOS at the end.
void drop_final_eos(Encoding& encoding, int32_t eos, size_t start) {
  while (!encoding.ids.empty() && encoding.ids.back() == eos &&
         encoding.offsets.back().begin >= start && encoding.offsets.back().end > 0) {
    encoding.ids.pop_back();
    encoding.offsets.pop_back();
  }
}

}  // namespace

ChatEncoder::ChatEncoder(Tokenizer tokenizer, ChatTemplate chat_template, const fs::path& folder)
    : tokenizer_(std::move(tokenizer)),
      template_(std::move(chat_template)),
      repaired_(repair_template(template_)) {
  ContentKey key;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "added_tokens.json", "vocab.txt"}) {
    key.add(name);
    if (fs::exists(folder / name)) key.add_file(folder / name);
  }
  // What other files become depends on config.json too.
  if (!fs::exists(folder / "tokenizer.json") && has_tokenizer_json(folder))
    key.add(read_tokenizer_json(folder));
  key.add(tokenizer_.bos_id().value_or(-1));  // These may come from config.json.
  key.add(tokenizer_.eos_id().value_or(-1));
  key.add(template_.source());
  key_ = key.text();
}

EncodedChat ChatEncoder::encode(const Json& messages, const Json& tools,
                                const std::vector<bool>& train_reply, const Json* variables,
                                std::optional<int64_t> max_tokens) const {
  const std::vector<size_t> turns = trained_turns(messages, train_reply);
  const ChatTemplate own = variables != nullptr ? with_variables(repaired_, *variables) : repaired_;
  const std::string whole = own.render(messages, tools, false);
  if (!max_tokens) require_few_replies(turns.size(), whole.size());
  const auto is_too_long = [&](std::string_view text) {
    return max_tokens && exceeds(text, *max_tokens);
  };

  EncodedChat result;
  Transcript transcript;
  const auto finish = [&](const std::string& text) {
    if (transcript.replies.empty()) return;
    if (is_too_long(text)) {
      result.is_too_long = true;
      return;
    }
    require_small(text);
    result.examples.push_back(label(tokenizer_.encode(text, AddSpecial::no), transcript.replies));
  };
  ReplyFinder finder(tokenizer_, own, messages, tools);
  size_t measured = 0;
  size_t replies = 0;
  for (const size_t at : turns) {
    const RenderedTurn turn = finder.find(at);
    if (!transcript.leads_to(turn.prompt)) {
      finish(transcript.text + transcript.trailer);
      transcript = {};
    }
    // Thoughts are dropped at a question, so no later prompt is shorter than one that ends there.
    if (at > 0 && text_field(messages[at - 1], "role") == "user" &&
        turn.prompt.size() > measured + measured / 4) {
      measured = turn.prompt.size();
      if (is_too_long(turn.prompt)) {
        result.is_too_long = true;
        transcript = {};
        break;
      }
    }
    require_few_replies(++replies, turn.prompt.size());
    if (turn.reply.find(reasoning_of(messages[at])) == std::string::npos) {
      throw InputError(
          "{} does not show the reasoning of messages[{}]; set enable_thinking=false to train "
          "without it, or `template` to one that does, such as chatml",
          own.name(), at);
    }
    transcript.extend(turn);
  }
  finish(transcript.leads_to(whole) ? whole : transcript.text + transcript.trailer);
  if (result.examples.empty()) return result;

  require_complete(own, messages, tools, false);
  result.is_repaired = is_repaired(messages, tools);
  add_special_tokens_within(tokenizer_, messages, result.special_tokens_in_data);
  add_special_tokens_within(tokenizer_, tools, result.special_tokens_in_data);
  return result;
}

EncodedChat ChatEncoder::encode_whole(const Json& messages, const Json& tools,
                                      const Json& variables) const {
  const ChatTemplate own = with_variables(repaired_, variables);
  const std::string text = own.render(messages, tools, false);
  require_small(text);
  require_complete(own, messages, tools, false);
  EncodedChat result{.examples = {label(tokenizer_.encode(text, AddSpecial::no), {})},
                     .is_repaired = is_repaired(messages, tools)};
  add_special_tokens_within(tokenizer_, messages, result.special_tokens_in_data);
  return result;
}

bool ChatEncoder::is_repaired(const Json& messages, const Json& tools) const {
  const auto is_plain = [](const Json& message) {
    const std::string_view role = text_field(message, "role");
    return role != "developer" && role != "tool" && !has_field(message, "tool_calls") &&
           reasoning_of(message).empty();
  };
  if (tools.empty() && std::ranges::all_of(messages, is_plain)) return false;
  try {
    return repaired_.source().size() != template_.source().size() &&
           repaired_.render(messages, tools, false) != template_.render(messages, tools, false);
  } catch (const InputError&) {
    return true;
  }
}

bool ChatEncoder::exceeds(std::string_view text, int64_t max_tokens) const {
  // Ordinary text has about 4 bytes a token, and is not worth counting twice.
  if (std::ssize(text) / 4 <= max_tokens) return false;
  for (int64_t least = 0; !text.empty();) {
    size_t size = std::min(kPieceBytes, text.size());
    while (size < text.size() && is_continuation(text[size])) ++size;
    least +=
        std::ssize(tokenizer_.encode(text.substr(0, size), AddSpecial::no).ids) - kTokensPerCut;
    if (least > max_tokens) return true;
    text.remove_prefix(size);
  }
  return false;
}

int32_t ChatEncoder::eos() const {
  if (const std::optional<int32_t> id = tokenizer_.eos_id()) return *id;
  throw InputError(
      "the tokenizer has no eos_token to end a completion; set one in its tokenizer_config.json");
}

Example ChatEncoder::encode_completion(std::string_view prompt, std::string_view completion) const {
  const std::string text = std::string(prompt).append(completion);
  require_small(text);
  Encoding encoding = tokenizer_.encode(text, AddSpecial::yes);
  drop_final_eos(encoding, eos(), prompt.size());
  // A text that a chat template made has its BOS already.
  if (prompt.empty() && encoding.ids.size() > 1 && encoding.ids[0] == tokenizer_.bos_id() &&
      encoding.ids[1] == encoding.ids[0] && encoding.offsets[0].end == 0) {
    encoding.ids.erase(encoding.ids.begin());
    encoding.offsets.erase(encoding.offsets.begin());
  }
  const ByteRange answer{prompt.size(), text.size()};
  Example example = label(std::move(encoding), {&answer, 1});
  example.ids.push_back(eos());
  example.labels.push_back(eos());
  return example;
}

std::vector<int32_t> ChatEncoder::encode_prompt(const Json& messages, const Json& tools,
                                                const Json& variables) const {
  const ChatTemplate own = with_variables(repaired_, variables);
  const std::string text = own.render(messages, tools, true);
  require_small(text);
  require_complete(own, messages, tools, true);
  return tokenizer_.encode_ids(text, AddSpecial::no);
}

std::vector<int32_t> ChatEncoder::encode_prompt(std::string_view text) const {
  std::vector<int32_t> ids = encode_completion(text, "").ids;
  ids.pop_back();
  return ids;
}

Example ChatEncoder::encode_segments(std::string_view text,
                                     std::span<const Segment> segments) const {
  require_small(text);
  Example example;
  for (const auto& [bytes, is_trained] : segments) {
    for (const int32_t id : tokenizer_.encode_ids(text.substr(0, bytes), AddSpecial::no)) {
      example.ids.push_back(id);
      example.labels.push_back(is_trained ? id : kIgnoreLabel);
    }
    text.remove_prefix(bytes);
  }
  return example;
}

// A token belongs to the passage in which it begins.
EncodedPassage ChatEncoder::encode_passage(const Passage& passage) const {
  const size_t size = passage.text.size();
  Encoding encoding = tokenizer_.encode(passage.text, AddSpecial::yes);
  if (passage.is_last()) {
    drop_final_eos(encoding, eos(), passage.before);
    encoding.ids.push_back(eos());
    encoding.offsets.push_back({size, size});
  }
  const auto first_from = [&](size_t at) {
    const auto found = std::ranges::lower_bound(encoding.offsets, at, {}, &ByteRange::begin);
    return std::pair(encoding.ids.begin() + (found - encoding.offsets.begin()),
                     (found == encoding.offsets.end() ? size : found->begin) - at);
  };
  const auto [first, start_gap] = first_from(passage.before);
  const auto [last, end_gap] = first_from(size - passage.after);
  return {{first, passage.is_last() ? encoding.ids.end() : last}, start_gap, end_gap};
}

std::vector<std::string> ChatEncoder::special_tokens_in(std::string_view text) const {
  std::vector<std::string> found;
  add_special_tokens(tokenizer_, text, found);
  return found;
}

}  // namespace proa
