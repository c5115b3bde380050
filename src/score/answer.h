// Takes a reply apart, as the server would: into reasoning, an answer and tool calls.
#pragma once

#include "generate/chat/reply_reader.h"
#include "score/scorer.h"

namespace proa {

// What is left of a text after its reasoning. A thought that does not end leaves nothing.
std::string after_reasoning(std::string_view text);

// Reads the replies of one model.
class AnswerReader {
 public:
  // Without a processor, only a reply's text is read.
  explicit AnswerReader(const ChatProcessor* chat);

  // The reply without its reasoning.
  std::string answer(const Reply& reply) const;

  // Whether the model's template has a way to write calls.
  bool reads_calls() const { return tools_.has_value(); }

  // The share of calls that the reply and the reference have in common, in any order, among those
  // of whichever has more. Two replies without any call agree.
  double call_agreement(const Reply& reply) const;

 private:
  ReplyReader::Delta read(const Reply& reply, const ReplyForm& form) const;

  const ChatProcessor* chat_;
  bool has_channels_ = false;
  std::optional<ToolFormat> tools_;
};

}  // namespace proa
