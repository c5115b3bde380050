#include "data/rows/prompts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "data/rows/header.h"
#include "data/rows/spellings.h"

namespace proa {
namespace {

constexpr const char* kStandIn = "\uFFFD?";  // No row has this reply of its own.

// Keeps what makes the prompt. Marks for the loss and the row's own reply are left out.
RowValue with_stand_in_reply(const RowValue& row, bool is_plain) {
  const ColumnNames others{"text",
                           "user",
                           "human",
                           "history",
                           "tools",
                           "functions",
                           "chat_template_kwargs",
                           "enable_thinking",
                           "src",
                           "tgt",
                           "is_system",
                           "image",
                           "images",
                           "video",
                           "videos",
                           "audios"};
  Json kept = Json::object();
  for (const std::string& name : columns_of(row)) {
    const auto is_among = [&](const ColumnNames& names) {
      return std::ranges::count(names, name) > 0;
    };
    if (is_among(others) ||
        std::ranges::any_of(ColumnNames{"prompt", "input", "system", "messages"}, is_among,
                            spellings_of))
      kept[name] = row[name].json();
  }
  is_plain |= !row["completion"].is_missing() && !row["completion"].is_list();
  const char* reply = row["assistant"].is_missing() ? "output" : "assistant";
  kept[is_plain && kept.contains("prompt") ? "completion" : reply] = kStandIn;
  return RowValue::of(std::move(kept));
}

// The row's last reply, where the row has one of its own, as a text or a message.
Json last_reply(const RowValue& row, const Sequence& sequence) {
  const bool lists_turns =
      has_any(filled_columns(row), spellings_of("messages")) || row["tgt"].is_set();
  if (const auto* chat = std::get_if<Conversation>(&sequence); chat != nullptr && lists_turns) {
    const Json& last = chat->messages().back();
    if (last["role"] == "assistant" && last.value("content", Json()) != kStandIn) return last;
  }
  if (row["answer"].is_set()) return {};
  const RowValue reply = row["chosen"].is_empty() ? reply_of(row) : row["chosen"];
  if (!reply.is_set()) return {};
  if (!reply.is_string() && !reply.is_list()) return reply.json();
  if (reply.is_list() ? reply.is_empty() || !reply.items()[0].is_object() : !holds_messages(reply))
    return reply.json();
  Conversation turns;
  turns.add_messages(reply);
  return turns.messages().back();
}

Json facts_of(const RowValue& given, const RowValue& row, const Sequence& sequence) {
  Json facts;
  if (const auto* chat = std::get_if<Conversation>(&sequence)) {
    Json messages = chat->messages();
    if (messages.back()["role"] == "assistant") messages.erase(messages.size() - 1);
    if (messages.empty()) throw InputError("there is no message to answer");
    const bool is_text = messages.size() == 1 && !holds_messages(row["prompt"]) &&
                         !has_any(filled_columns(row), spellings_of("messages"));
    facts["prompt"] = is_text ? Json(text_of_message(messages[0])) : messages;
    facts["messages"] = std::move(messages);
    facts["tools"] = chat->tools();
  } else {
    const std::string& text = std::get<Completion>(sequence).prompt;
    if (text.empty()) throw InputError("the prompt is empty");
    facts["prompt"] = text;
  }
  const Json reply = last_reply(row, sequence);
  const bool is_message = reply.is_object() && reply.contains("role");
  if (is_message) facts["reference_message"] = reply;
  const Json reference = row["answer"].is_set() ? row["answer"].json()
                         : is_message           ? Json(text_of_message(reply))
                                                : reply;
  if (!reference.is_null())
    facts["reference"] =
        reference.is_string() ? reference.get<std::string>() : to_json_line(reference);
  facts["columns"] = Json::object();
  for (const auto& [name, value] : given.members()) {
    if (!has_any(std::array{canonical_name(name)},
                 {"prompt", "image", "images", "video", "videos"}))
      facts["columns"][std::string(name)] = value.json();
  }
  return facts;
}

}  // namespace

PromptReader::PromptReader(const RowMapping& mapping, bool reads_images)
    : whole_(mapping),
      mapping_(mapping.without(
          {"response", "completion", "chosen", "rejected", "reasoning", "label", "weight"})),
      is_plain_(mapping.chosen.contains("completion")),
      reads_images_(reads_images) {
  if (is_plain_) mapping_.chosen["completion"] = "";
}

bool PromptReader::has_prompt(std::span<const std::string> columns) const {
  return fits_format(columns_of(with_stand_in_reply(row_with_columns(columns), is_plain_)),
                     reply_formats());
}

void PromptReader::read(const fs::path& file, const RowVisitor& visit,
                        const std::function<void(int64_t line)>& on_skip) const {
  read_mapped_rows(
      file, mapping_, {std::bind_front(&PromptReader::has_prompt, this), {}, {}, on_skip},
      [](std::span<const std::string> columns) { return advise_columns(columns, {"prompt"}); },
      visit);
}

Sequence PromptReader::sequence_of(const RowValue& given) const {
  const RowValue row = mapping_.apply(given);
  if (!has_prompt(columns_of(row)))
    throw InputError("{}", advise_columns(columns_of(row), {"prompt"}));
  return parse_row(with_stand_in_reply(row, is_plain_), reply_formats(), reads_images_).front();
}

PromptRow PromptReader::parse(const RowValue& given) const {
  Sequence sequence = sequence_of(given);
  // A column that is named as the reply gives the reference, if this file has it.
  const bool has_reply = whole_.missing_column(columns_of(given)).empty();
  Json facts = facts_of(given, (has_reply ? whole_ : mapping_).apply(given), sequence);
  return {std::move(sequence), std::make_shared<const Json>(std::move(facts))};
}

void read_prompts(const fs::path& file, const RowMapping& mapping,
                  const std::function<void(const std::string& place, const Sequence&)>& visit) {
  const PromptReader reader(mapping, false);
  bool has_any_row = false;
  reader.read(file, [&](const RawRow& raw) {
    const RowValue given = RowValue::parse(raw, file.string());
    const std::string place = fmt::format("{}:{}", file.string(), raw.line);
    try {
      visit(place, reader.sequence_of(given));
    } catch (const InputError& error) {
      throw InputError("{}: {}{}", place, error.what(), reader.mapping().hint());
    }
    return has_any_row = true;
  });
  if (!has_any_row) throw InputError("{}: has no rows", file.string());
}

}  // namespace proa
