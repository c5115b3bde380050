#include "data/rows/judged_rows.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "data/rows/header.h"
#include "data/rows/spellings.h"

namespace proa {
namespace {

// A table's cell holds a number as text, perhaps with a decimal comma.
float margin_of(const RowValue& value) {
  if (value.is_empty()) return 0;
  Json number = value.json();
  if (value.is_string()) {
    std::string text = value.text();
    std::ranges::replace(text, ',', '.');
    number = Json::parse(text, nullptr, false);
  }
  if (!number.is_number() || !std::isfinite(number.get<float>())) value.reject("a number");
  return number.get<float>();
}

Example with_reply(std::vector<int32_t> prompt, const RowValue& reply) {
  Example example{std::move(prompt)};
  example.labels.assign(example.ids.size(), kIgnoreLabel);
  for (const int32_t id : reply.decoded().integers()) {
    example.ids.push_back(id);
    example.labels.push_back(id);
  }
  return example;
}

}  // namespace

JudgedRow parse_reward_pair(const RowValue& row, std::span<const RowFormat> formats) {
  const std::vector<float> margin{margin_of(row["margin"])};
  for (const std::string ending : {"_ids", "_input_ids"}) {
    const RowValue chosen = row["chosen" + ending];
    if (!chosen.is_empty() && row["prompt" + ending].is_empty())
      return {{with_reply({}, chosen), with_reply({}, row["rejected" + ending])}, margin};
  }
  // Any other column might be the prompt, which parse_row() then asks about.
  const bool is_bare = std::ranges::all_of(columns_of(row), [&](const std::string& name) {
    if (name == "chosen" || name == "rejected") return row[name].decoded().is_string();
    return name == "margin" || is_bookkeeping(name) || name.find("score") != name.npos;
  });
  if (!is_bare) return {parse_row(row, formats), margin};
  return {{Completion{"", row["chosen"].text()}, Completion{"", row["rejected"].text()}}, margin};
}

bool fits_unpaired(std::span<const std::string> columns) {
  return fits_format(columns, reply_formats()) || fits_format(columns, pair_formats()) ||
         has_any(columns, {"completion_ids"});
}

JudgedRow parse_unpaired(const RowValue& row, std::string_view type, bool reads_images) {
  if (fits_format(filled_columns(row), pair_formats()))
    return {parse_row(row, formats_of_type(type, pair_formats()), reads_images), {1, 0}};
  const RowValue tag = row[row["kto_tag"].is_empty() ? "label" : "kto_tag"];
  if (!tag.is_flag()) {
    tag.reject(
        "true for a good reply or false for a bad one; if another column says so, name it with "
        "columns=label:COLUMN");
  }
  const std::vector<float> verdict{tag.flag() ? 1.0F : 0.0F};
  if (row["completion_ids"].is_empty()) return {{parse_dialogue(row, type, reads_images)}, verdict};
  if (row["prompt_ids"].decoded().is_empty()) row["prompt_ids"].reject("at least one token");
  return {{with_reply(row["prompt_ids"].decoded().integers(), row["completion_ids"])}, verdict};
}

Sequence parse_dialogue(const RowValue& row, std::string_view type, bool reads_images) {
  Json members = canonical_members(row);
  for (const char* key : {"label", "kto_tag"}) members.erase(key);
  Sequence dialogue = std::move(parse_row(RowValue::of(std::move(members)),
                                          formats_of_type(type, reply_formats()), reads_images)[0]);
  // TRL's completion may be several turns, and its prompt is untrained already.
  if (auto* chat = std::get_if<Conversation>(&dialogue); chat && row["completion"].is_empty())
    chat->ignore_history();
  return dialogue;
}

}  // namespace proa
