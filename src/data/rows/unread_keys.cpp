#include "data/rows/unread_keys.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

namespace proa {
namespace {

// A key that adds to a row's text in some formats only, or that belongs in a message.
struct KnownKey {
  std::string_view name;
  std::string_view remedy;
  bool is_of_reply = false;  // Otherwise it is a part of the prompt.
};

constexpr std::string_view kMoveToPrompt = "move its text into the prompt";
constexpr std::string_view kJoinOrIgnore =
    "join it to the prompt with `columns`, ignore it with columns=input:";
constexpr std::string_view kRenameThought = "to train it as a thought, name it reasoning_content";
constexpr auto kKnownKeys = std::to_array<KnownKey>({
    {"instruction", kMoveToPrompt},
    {"input", kMoveToPrompt},
    {"context", kJoinOrIgnore},
    {"article", kJoinOrIgnore},
    {"passage", kJoinOrIgnore},
    {"document", kJoinOrIgnore},
    {"documents", kJoinOrIgnore},
    {"history", "write the earlier turns as messages"},
    {"is_system", "put the system prompt under `system`"},
    {"image_info", "list the images under `images`"},
    {"corrected", "set columns=response:corrected to train it", true},
    {"rejected_images", "give both replies the same images"},
    {"tool_calls", "put the calls in the assistant's message", true},
    {"reasoning_content", "put the reasoning in the assistant's message", true},
    {"reasoning", kRenameThought, true},
    {"thinking", kRenameThought, true},
});

bool reads_key(const RowFormat& format, std::string_view key) {
  return std::ranges::count(format.keys, key) + std::ranges::count(format.optional_keys, key) > 0;
}

// A number under such a key is a count, and names no file.
void refuse_media(const RowValue& value) {
  if (value.decoded().is_empty() || value.is_flag() || value.json().is_number()) return;
  value.reject("none, as this model and stage cannot read such a file; remove the key");
}

void append_strings(const Json& value, std::string& text) {
  if (value.is_string()) text.append(value.get_ref<const std::string&>()).push_back('\n');
  if (!value.is_structured()) return;
  for (const Json& item : value) append_strings(item, text);
}

// The text that the sample has before its last reply, or with that reply.
std::string sample_text(const Sample& sample, bool with_reply) {
  std::string text;
  for (const Sequence& sequence : sample) {
    if (const auto* plain = std::get_if<Completion>(&sequence)) {
      text += plain->prompt + (with_reply ? plain->completion : "");
      continue;
    }
    const Json& messages = std::get<Conversation>(sequence).messages();
    for (const Json& message : messages) {
      if (!with_reply && &message == &messages.back() && message["role"] == "assistant") break;
      for (const auto& [key, value] : message.items()) {
        if (key != "role") append_strings(value, text);
      }
    }
  }
  return text;
}

// Whether the strings of `value` occur in `text`, in order. Those that do are cut from `text`.
bool is_repeated_in(const Json& value, std::string_view& text) {
  if (value.is_object() && value.contains("content")) return is_repeated_in(value["content"], text);
  if (value.is_structured())
    return std::ranges::all_of(value, [&](const Json& item) { return is_repeated_in(item, text); });
  if (!value.is_string()) return value.is_null();
  const std::string_view part = trim(value.get_ref<const std::string&>());
  if (part.empty()) return true;
  // Unlike std::string_view::find, memmem takes linear time.
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  if (found == nullptr) return false;
  text.remove_prefix(static_cast<const char*>(found) - text.data() + part.size());
  return true;
}

}  // namespace

void refuse_unread_keys(const RowValue& row, const RowFormat& format, const Sample& sample,
                        bool reads_images) {
  // The text beside token ids is what they were made from.
  if (std::holds_alternative<Example>(sample.front())) return;
  for (const std::string& spelling : row.keys()) {
    const std::string name = canonical_name(spelling);
    const bool is_image = name == "image" || name == "images" || name == "videos";
    if (is_image ? !reads_images : name == "audios") refuse_media(row[name]);
    const auto* known = std::ranges::find(kKnownKeys, name, &KnownKey::name);
    if (known == kKnownKeys.end() || reads_key(format, name)) continue;
    const RowValue value = row[name];
    if (value.decoded().is_empty()) continue;
    if (name == "is_system") {
      if (!value.flag()) continue;
    } else {
      const std::string text = sample_text(sample, known->is_of_reply);
      std::string_view whole = text, again = text;
      if (is_repeated_in(value.json(), whole) || is_repeated_in(value.decoded().json(), again))
        continue;
    }
    value.reject(fmt::format("none, as the format {} does not read it; {}, or remove the key",
                             format.name, known->remedy));
  }
}

}  // namespace proa
