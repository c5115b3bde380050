#pragma once

#include <optional>

#include "serve/tool_calls.h"

namespace proa {

inline constexpr std::string_view kThoughtStart = "<think>";
inline constexpr std::string_view kThoughtEnd = "</think>";

// What is to be found in a reply's text.
struct ReplyForm {
  enum class Part : uint8_t { undecided, reasoning, content, calls };

  Part first = Part::content;  // `undecided` if it may start by reasoning.
  std::vector<std::string> stops;
  std::optional<ToolFormat> tools;
  std::vector<std::string> tool_names;
};

// Sorts a reply's text as it comes. The result does not depend on how the text is cut into pieces.
class ReplyReader {
 public:
  struct Delta {
    std::string reasoning, content;
    std::vector<ToolCall> calls;
  };

  explicit ReplyReader(const ReplyForm& form) : form_(form), part_(form.first) {}

  // Adds to `delta` whatever is now certain.
  void push(std::string_view text, bool is_last, Delta& delta);

  bool has_stopped() const { return has_stopped_; }  // At a stop string.

 private:
  std::string before_stop(std::string_view text, bool is_last);
  bool move_until(std::string_view marker, bool is_last, std::string& out);

  const ReplyForm& form_;
  ReplyForm::Part part_;
  std::string unchecked_;  // It may be the start of a stop string.
  std::string unsorted_;
  bool skips_space_ = part_ == ReplyForm::Part::reasoning;
  bool has_stopped_ = false;
};

}  // namespace proa
