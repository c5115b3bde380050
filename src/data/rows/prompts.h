// Reads the rows of a data file as prompts for a model to answer.
#pragma once

#include <functional>
#include <string>

#include "data/rows/row_formats.h"
#include "data/rows/row_mapping.h"

namespace proa {

// One row as a prompt.
struct PromptRow {
  Sequence sequence;  // A Conversation or a Completion. If it lacks a reply, it gets a stand-in.

  // What scorers read, as an object:
  //
  //   prompt             a text if the row gives one alone, and otherwise the messages
  //   messages, tools    if the chat template makes the prompt
  //   reference          the row's `answer`, or else its last reply's text, if it has either
  //   reference_message  that reply, if it is a message
  //   columns            the row's other columns, under their own names
  std::shared_ptr<const Json> facts;
};

// Reads rows as prompts. A row needs no reply.
class PromptReader {
 public:
  PromptReader(const RowMapping& mapping, bool reads_images);

  // Visits the file's rows, for parse().
  void read(const fs::path& file, const RowVisitor& visit,
            const std::function<void(int64_t line)>& on_skip = {}) const;

  // These parse a row, with its facts or without.
  PromptRow parse(const RowValue& given) const;
  Sequence sequence_of(const RowValue& given) const;

  const RowMapping& mapping() const { return mapping_; }

 private:
  bool has_prompt(std::span<const std::string> columns) const;

  RowMapping whole_;
  RowMapping mapping_;  // Without the roles of a reply.
  bool is_plain_;       // A named prompt then stays plain text.
  bool reads_images_;
};

// Visits each row, with its place, as a Conversation or a Completion. A row needs no reply; if it
// lacks one, it gets a stand-in. An InputError of `visit` is given the row's place.
void read_prompts(const fs::path& file, const RowMapping& mapping,
                  const std::function<void(const std::string& place, const Sequence&)>& visit);

}  // namespace proa
