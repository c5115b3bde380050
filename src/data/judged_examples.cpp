#include "data/judged_examples.h"

#include <algorithm>

#include "core/error.h"
#include "data/reward_inputs.h"

namespace proa {
namespace {

Outcome unpaired_outcome(JudgedRow row, const ChatEncoder* encoder, RowOptions options,
                         std::span<const fs::path> image_folders) {
  options.train_on_prompt = false;
  Outcome all;
  for (size_t i = 0; i < row.sample.size(); ++i) {
    Outcome own = outcome_of(Sample{std::move(row.sample[i])}, encoder, options, image_folders);
    for (const RowEvent event : own.events) all.note_if(true, event);
    std::ranges::move(own.special_tokens, std::back_inserter(all.special_tokens));
    for (Example& example : own.examples)
      all.examples.emplace_back(std::move(example)).row_targets = {row.targets[i]};
  }
  return all;
}

// What is too long loses the end of its longer text, and both sides keep as much of the prompt.
std::array<Example, 2> encoder_sides(const Sample& sample, const Tokenizer& tokenizer,
                                     const RowOptions& options, Outcome& outcome) {
  const InputBuilder builder(tokenizer, options.vocab_size, options.max_seq_len, true);
  const std::array texts{prompt_and_reply(sample[0]), prompt_and_reply(sample[1])};
  if (texts[0][0] != texts[1][0])
    throw InputError("the replies follow different prompts, which an encoder cannot compare");
  std::vector<int32_t> prompt = builder.encode(texts[0][0]).ids;
  std::array replies{builder.encode(texts[0][1]).ids, builder.encode(texts[1][1]).ids};
  const auto build = [&](std::span<const int32_t> first, std::span<const int32_t> second) {
    return (prompt.empty() ? builder.build(second) : builder.build(first, second)).example;
  };
  const int64_t room = std::max<int64_t>(options.max_seq_len - std::ssize(build({}, {}).ids), 2);
  const int64_t longest = std::max(std::ssize(replies[0]), std::ssize(replies[1]));
  outcome.note_if(std::ssize(prompt) + longest > room, options.truncation == Truncation::drop
                                                           ? &DatasetReport::too_long
                                                           : &DatasetReport::truncated);
  prompt.resize(std::min(std::ssize(prompt), std::max(room / 2, room - longest)));
  for (std::vector<int32_t>& reply : replies)
    reply.resize(std::min(std::ssize(reply), room - std::ssize(prompt)));
  return {build(prompt, replies[0]), build(prompt, replies[1])};
}

std::array<Example, 2> reward_sides(const Sample& sample, const ChatEncoder* encoder,
                                    const RowOptions& options, Outcome& outcome) {
  if (std::holds_alternative<Example>(sample[0]))
    return {std::get<Example>(sample[0]), std::get<Example>(sample[1])};
  if (options.labelled.needs_class_token)
    return encoder_sides(sample, encoder->tokenizer(), options, outcome);
  const auto side = [&](const Sequence& dialogue) {
    EncodedChat encoded = decoder_input(dialogue, *encoder);
    outcome.note_if(std::holds_alternative<Conversation>(dialogue), &DatasetReport::conversations);
    outcome.note_if(encoded.is_repaired, &DatasetReport::repaired);
    outcome.note_if(!encoded.special_tokens_in_data.empty(), &DatasetReport::special_text);
    std::ranges::move(encoded.special_tokens_in_data, std::back_inserter(outcome.special_tokens));
    return std::move(encoded.examples[0]);
  };
  return {side(sample[0]), side(sample[1])};
}

// All that the sides have in common counts as their prompt, and the rest gets labels. They are then
// cut and joined as any other pair is, though the loss reads no label.
Outcome reward_outcome(const JudgedRow& row, const ChatEncoder* encoder, RowOptions options) {
  Outcome outcome;
  if (const auto* chat = std::get_if<Conversation>(&row.sample[0]))
    outcome.note_if(std::ranges::count(chat->train_reply(), true) == 0,
                    &DatasetReport::marked_untrained);
  if (!outcome.events.empty()) return outcome;
  auto [chosen, rejected] = reward_sides(row.sample, encoder, options, outcome);
  if (std::ranges::count(outcome.events, &DatasetReport::too_long) > 0) return outcome;
  const int64_t common = std::ranges::mismatch(chosen.ids, rejected.ids).in1 - chosen.ids.begin();
  const int32_t second_segment = chosen.second_segment;
  for (Example* side : {&chosen, &rejected}) {
    *side = {side->ids, side->ids};
    std::fill_n(side->labels.begin(), std::min(common, std::ssize(side->ids) - 1), kIgnoreLabel);
  }
  options.kind = RowKind::pairs;
  if (options.labelled.needs_class_token) options.max_prompt_len = INT32_MAX;
  Outcome joined = outcome_of(Sample{std::move(chosen), std::move(rejected)}, nullptr, options);
  for (const RowEvent event : joined.events) outcome.note_if(true, event);
  for (Example& pair : outcome.examples = std::move(joined.examples)) {
    pair.target = Target::whole_row;
    pair.second_segment = second_segment;
    pair.row_targets = row.targets;
  }
  return outcome;
}

}  // namespace

Outcome outcome_of(JudgedRow row, const ChatEncoder* encoder, const RowOptions& options,
                   std::span<const fs::path> image_folders) {
  return options.kind == RowKind::unpaired
             ? unpaired_outcome(std::move(row), encoder, options, image_folders)
             : reward_outcome(row, encoder, options);
}

}  // namespace proa
