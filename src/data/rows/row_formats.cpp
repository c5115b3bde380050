#include "data/rows/row_formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/strings.h"
#include "data/rows/header.h"
#include "data/rows/loss_marks.h"
#include "data/rows/row_mapping.h"
#include "data/rows/spellings.h"
#include "data/rows/unread_keys.h"

namespace proa {
namespace {

Sample parse_message_list(const RowValue& row, std::string_view key) {
  if (!row["chosen_response"].is_empty()) {
    throw InputError("the row is a preference pair, with a chosen_response; set stage=DPO");
  }
  Conversation conversation;
  conversation.add_messages(row[key]);
  // The answer to a last question may have a column of its own.
  if (conversation.messages().back()["role"] == "user") {
    if (const RowValue reply = reply_of(row); reply.is_set())
      conversation.add("assistant", reply.text());
  }
  return {with_system_and_tools(conversation, row)};
}

Sample parse_erniekit(const RowValue& row) {
  // A table's cell may hold a list, but text may look like one too: only a pair of them counts.
  const bool lists = row["src"].decoded().is_list() && row["tgt"].decoded().is_list();
  const auto is_python = [](const RowValue& cell) {
    return cell.is_string() && (cell.text().starts_with("['") || cell.text().starts_with("[\"")) &&
           cell.text().ends_with(']');
  };
  if (!lists && is_python(row["src"]) && is_python(row["tgt"])) row["src"].reject_python();
  const auto sources = (lists ? row["src"].decoded() : row["src"]).one_or_more();
  const auto targets = (lists ? row["tgt"].decoded() : row["tgt"]).one_or_more();
  if (sources.empty()) row["src"].reject("at least one turn");
  if (targets.size() != sources.size()) {
    throw InputError("src has {} turns and tgt has {}; give a reply for each", sources.size(),
                     targets.size());
  }
  const size_t first = !row["is_system"].is_empty() && row["is_system"].flag() ? 1 : 0;
  Conversation conversation;
  if (first == 1) conversation.set_system(sources.front());
  for (size_t turn = first; turn < sources.size(); ++turn) {
    conversation.add("user", sources[turn].text());
    conversation.add("assistant", targets[turn].text());
  }
  if (const RowValue label = row["label"].decoded(); !label.is_empty()) {
    std::vector<RowValue> flags = label.one_or_more();
    if (flags.size() == sources.size()) flags.erase(flags.begin(), flags.begin() + first);
    conversation.select_replies(flags);
  }
  return {with_system_and_tools(conversation, row)};
}

Sample parse_alpaca(const RowValue& row) {
  Conversation conversation;
  add_alpaca_prompt(conversation, row);
  conversation.add("assistant", row["output"].text());
  conversation.set_reasoning(row["reasoning_content"]);
  return {with_system_and_tools(conversation, row)};
}

Sample parse_prompt_completion(const RowValue& row) {
  const RowValue prompt = row["prompt"];
  const RowValue completion = row["completion"];
  if (!holds_messages(prompt) && !completion.is_list() && !has_chat_context(row)) {
    return {Completion{prompt.text(), completion.text()}};
  }
  Conversation conversation;
  const auto add = [&](const RowValue& side, std::string_view role, bool trained) {
    holds_messages(side) ? conversation.add_messages(side, trained)
                         : conversation.add(role, side.text(), trained);
  };
  add(prompt, "user", false);
  add(completion, "assistant", true);
  return {with_system_and_tools(conversation, row)};
}

Sample parse_segments(const RowValue& row) {
  if (has_chat_context(row)) row["segments"].reject("messages, beside a system prompt or tools");
  Completion whole;
  for (const RowValue& segment : row["segments"].decoded().items()) {
    const std::string text = segment["text"].text();
    whole.completion += text;
    whole.segments.push_back({text.size(), segment["label"].flag()});
  }
  if (whole.completion.empty()) row["segments"].reject("some text");
  return {whole};
}

// The row under a format's keys, if it has other usual names for them.
RowValue in_a_format(const RowValue& row, std::span<const RowFormat> formats) {
  if (are_among(formats, document_formats()))
    return has_format(columns_of(row), formats) ? row : respelled_document(row);
  const std::vector<std::string> filled = filled_columns(row);
  const bool is_pair = are_among(formats, pair_formats());
  // Two replies are a format by themselves, which must not hide a prompt under another name. Nor
  // may an instruction's context be lost.
  const bool has_other_prompt =
      is_pair ? has_any(filled, {"chosen"}) &&
                    !has_any(filled, {"prompt", "messages", "conversations", "instruction"})
              : has_format(filled, formats_of_type("alpaca", reply_formats())) &&
                    has_any(filled, {"context"}) &&
                    !has_any(filled, {"input", "messages", "conversations"});
  if (has_format(filled, formats) && !has_other_prompt) return row;
  // An empty cell does not take a row out of its format, unless another column stands in for it.
  RowValue other = is_pair ? respelled_pair(row) : respelled_reply(row);
  if (has_format(filled_columns(other), formats)) return other;
  return !has_format(columns_of(row), formats) && has_format(columns_of(other), formats) ? other
                                                                                         : row;
}

// An error about a row's value starts with its key, which the file may spell otherwise.
std::string with_given_name(std::string error, const RowValue& given) {
  const std::vector<std::string> columns = columns_of(given);
  for (const ColumnRole& role : column_roles()) {
    const auto name = std::ranges::find_first_of(columns, role.spellings);
    if (error.starts_with(fmt::format("{} is ", role.key)) && name != columns.end() &&
        !has_any(columns, {role.key}))
      return error.replace(0, role.key.size(), *name);
  }
  return error;
}

// A table of mixed formats gives each row the others' columns too, null or empty. So formats are
// ranked by the share of their keys that hold something, then by the share that is there at all.
const RowFormat& detect_format(const RowValue& row, std::span<const RowFormat> formats) {
  const auto evidence = [&](const RowFormat& format) {
    std::pair<double, double> shares;
    for (const std::string_view key : format.keys) {
      const RowValue value = row[key];
      shares.first += value.is_empty() ? 0.0 : 1.0 / format.keys.size();
      shares.second += value.is_missing() ? 0.0 : 1.0 / format.keys.size();
    }
    return shares;
  };
  const RowFormat& best = *std::ranges::max_element(formats, {}, evidence);
  if (evidence(best).second == 0) throw InputError("{}", explain_unfit(columns_of(row), formats));
  return best;
}

// Applies the marks with which a row, rather than a message, keeps its replies from being trained.
void apply_row_marks(const RowValue& row, const RowFormat& format, Sample& sample) {
  const bool is_pair = sample.size() > 1;
  bool is_trained = has_row_weight(row, std::holds_alternative<Example>(sample[0]));
  if (!is_pair && is_marked_bad(row, format.name == "alpaca")) is_trained = false;

  // Any other kind of list under `label` is the user's own column.
  const RowValue label = row["label"].decoded();
  if (!is_pair && label.is_list() && std::ranges::count(format.optional_keys, "label") == 0) {
    const std::vector<RowValue> flags = label.items();
    if (std::ranges::all_of(flags, &RowValue::is_flag)) {
      if (auto* conversation = std::get_if<Conversation>(&sample[0])) {
        conversation->select_replies(flags);
      } else if (std::holds_alternative<Completion>(sample[0]) && !flags.empty()) {
        if (flags.size() > 1) label.reject("one 0 or 1, as the row has one reply");
        is_trained &= flags[0].flag();
      }
    }
  }
  if (is_trained) return;
  for (Sequence& sequence : sample) {
    if (!std::holds_alternative<Conversation>(sequence))
      sequence.emplace<Conversation>().add("assistant", "");
    std::get<Conversation>(sequence).ignore_replies();
  }
}

void place_images(const RowValue& row, Conversation* conversation) {
  if (!row["objects"].decoded().is_empty())
    row["objects"].reject("none, as boxes are not filled in; write them into the text");
  const RowValue listed = row[row["images"].is_empty() ? "image" : "images"].decoded();
  const bool has_one_video = row["videos"].is_empty();
  const RowValue clips = row[has_one_video ? "video" : "videos"].decoded();
  std::vector<RowValue> images, videos;
  if (!listed.is_empty()) images = listed.one_or_more();
  if (!clips.is_empty()) videos = has_one_video ? std::vector{clips} : clips.one_or_more();
  if (conversation != nullptr) return conversation->place_media(images, videos);
  for (const RowValue* list : {&listed, &clips}) {
    if (!list->is_empty()) list->reject("none, as only a conversation can show an image");
  }
}

}  // namespace

Sample parse_tokenized(const RowValue& row, std::string_view labels_key) {
  const std::vector<int32_t> ids = row["input_ids"].decoded().integers();
  const auto one_for_each_id = [&](const RowValue& value) {
    std::vector<int32_t> numbers = value.integers();
    if (numbers.size() != ids.size()) value.reject(fmt::format("{}, like input_ids", ids.size()));
    return numbers;
  };
  std::vector<int32_t> labels = one_for_each_id(row[labels_key].decoded());
  const auto column_or = [&](std::string_view key, int32_t filler) {
    const RowValue value = row[key].decoded();
    return value.is_empty() ? std::vector(ids.size(), filler) : one_for_each_id(value);
  };
  const std::vector<int32_t> visible = column_or("attention_mask", 1);
  const std::vector<int32_t> positions = column_or("position_ids", 1);

  for (const char* key :
       {"completion_mask", "assistant_masks", "loss_mask", "loss_scale", "loss_weights"}) {
    const std::vector<int32_t> mask = column_or(key, 1);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (mask[i] != 0 && mask[i] != 1) row[key].reject("a 0 or 1 for each token");
      if (mask[i] == 0) labels[i] = kIgnoreLabel;
    }
  }

  if (const RowValue lengths = row["seq_lengths"].decoded();
      lengths.is_list() && lengths.items().size() > 1)
    lengths.reject("one length; give each example a row, and set packing");

  Example unpadded;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (visible[i] == 0) continue;
    if (positions[i] == 0 && !unpadded.ids.empty()) {
      throw InputError("position_ids restart at [{}]; give each example a row, and set packing", i);
    }
    unpadded.ids.push_back(ids[i]);
    unpadded.labels.push_back(labels[i]);
  }
  return {unpadded};
}

bool are_among(std::span<const RowFormat> formats, std::span<const RowFormat> all) {
  return std::ranges::any_of(all, [&](const RowFormat& each) { return &each == formats.data(); });
}

bool has_chat_context(const RowValue& row) {
  return std::ranges::any_of(std::array{"system", "system_prompt", "system_message", "tools",
                                        "functions", "chat_template_kwargs", "enable_thinking"},
                             [&](const char* key) { return !row[key].decoded().is_empty(); });
}

Conversation with_system_and_tools(Conversation conversation, const RowValue& row) {
  for (const std::string_view name : spellings_of("system")) conversation.set_system(row[name]);
  conversation.set_tools(row["tools"]);
  conversation.set_tools(row["functions"]);
  conversation.set_variables(row["chat_template_kwargs"]);
  conversation.set_thinking(row["enable_thinking"]);
  return conversation;
}

// Unlike text that happens to be JSON, a cell of messages starts with one that has a role.
bool holds_messages(const RowValue& value) {
  if (value.is_list()) return true;
  const RowValue cell = value.decoded();
  if (!cell.is_list() || cell.is_empty()) return false;
  const RowValue first = cell.items().front();
  return first.is_object() && ((first["role"].is_set() && !first["content"].is_missing()) ||
                               (first["from"].is_set() && first["value"].is_set()));
}

void add_alpaca_prompt(Conversation& conversation, const RowValue& row) {
  if (const RowValue history = row["history"].decoded(); !history.is_empty()) {
    for (const RowValue& exchange : history.items()) {
      const std::vector<RowValue> pair = exchange.one_or_more();
      if (pair.size() != 2) exchange.reject("a pair of a question and its answer");
      conversation.add("user", pair[0].text());
      conversation.add("assistant", pair[1].text());
    }
  }
  const std::string input = row["input"].is_set() ? row["input"].text() : "";
  std::string question =
      row["instruction"].is_set() || input.empty() ? row["instruction"].text() : "";
  question += (question.empty() || input.empty() ? "" : "\n") + input;
  conversation.add("user", question);
}

std::span<const RowFormat> reply_formats() {
  static const std::vector<RowFormat> kFormats{
      {"tokenized",
       {"input_ids", "labels"},
       [](const RowValue& row) { return parse_tokenized(row, "labels"); }},
      {"messages",
       {"messages"},
       [](const RowValue& row) { return parse_message_list(row, "messages"); }},
      {"sharegpt",
       {"conversations"},
       [](const RowValue& row) { return parse_message_list(row, "conversations"); }},
      {"erniekit", {"src", "tgt"}, parse_erniekit, {"is_system", "label"}},
      {"erniekit", {"text_info"}, parse_tagged_texts, {"is_system", "image_info"}},
      {"alpaca",
       {"instruction", "output"},
       parse_alpaca,
       {"input", "history", "reasoning_content"}},
      {"prompt_completion", {"prompt", "completion"}, parse_prompt_completion},
      {"input_output", {"segments"}, parse_segments},
  };
  return kFormats;
}

std::span<const RowFormat> formats_of_type(std::string_view type, std::span<const RowFormat> all) {
  const std::string name = canonical_name(type);
  if (name.empty() || name == "auto") return all;
  std::vector<std::string_view> names{"auto"};
  for (const RowFormat& format : all) {
    if (format.name == name)
      return {&format, static_cast<size_t>(std::ranges::count(all, name, &RowFormat::name))};
    if (names.back() != format.name) names.push_back(format.name);
  }
  throw InputError("the dataset type is \"{}\"; expected {}", type, list_choices(names));
}

bool has_format(std::span<const std::string> columns, std::span<const RowFormat> formats) {
  return std::ranges::any_of(formats, [&](const RowFormat& format) {
    return std::ranges::all_of(
        format.keys, [&](std::string_view key) { return std::ranges::count(columns, key) > 0; });
  });
}

bool fits_format(std::span<const std::string> columns, std::span<const RowFormat> formats) {
  if (has_format(columns, formats)) return true;
  return has_format(columns_of(in_a_format(row_with_columns(columns), formats)), formats);
}

std::string describe_keys(std::span<const RowFormat> formats) {
  std::vector<std::string> choices;
  for (const RowFormat& format : formats) {
    choices.push_back(fmt::format("[{}]", fmt::join(format.keys, ", ")));
  }
  return list_choices(std::vector<std::string_view>(choices.begin(), choices.end()));
}

Sample parse_row(const RowValue& given, std::span<const RowFormat> formats, bool reads_images) {
  const RowValue row = in_a_format(given, formats);
  const auto refuse = [&](std::string_view key, std::string_view expected) {
    if (const RowValue list = row[key].decoded(); list.is_list() && !list.is_empty())
      list.reject(expected);
  };
  refuse("audios", "none, as sound is not implemented");
  refuse("video_info", "none; list each video's frames under `videos`");
  for (const char* key : {"images", "videos"}) {
    if (!reads_images) refuse(key, "none, as only text is read for this model and stage");
  }
  const RowFormat& format = detect_format(row, formats);
  Sample sample;
  try {
    sample = format.parse(row);
  } catch (const InputError& error) {
    if (has_format(columns_of(row), formats))
      throw InputError("{}", with_given_name(error.what(), given));
    throw InputError("{}; {}", error.what(), explain_unfit(columns_of(row), formats));
  }
  if (!are_among(formats, document_formats())) {
    refuse_unread_keys(row, format, sample, reads_images);
    apply_row_marks(row, format, sample);
  }
  for (Sequence& sequence : sample) {
    auto* conversation = std::get_if<Conversation>(&sequence);
    if (reads_images) {
      place_images(row, conversation);
    } else if (conversation != nullptr && conversation->has_image_parts()) {
      throw InputError("a message has an image, but only text is read for this model");
    }
  }
  return sample;
}

}  // namespace proa
