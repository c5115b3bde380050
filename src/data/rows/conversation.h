// The one form of a conversation, which all row formats are read into.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "data/rows/row_value.h"

namespace proa {

// An image that a conversation shows, or a video as its frames. Each is a path or a URL.
struct ShownMedia {
  std::vector<std::string> sources;
  bool is_video = false;
  double frames_per_second = 0;
};

// Collects turns from any row format into the OpenAI form that chat templates expect.
class Conversation {
 public:
  Conversation();

  // Adds a message of plain text.
  void add(std::string_view role, const std::string& content, bool trained = true);

  // Adds a list of {role, content} or {from, value}, under any of the peers' names for roles.
  void add_messages(const RowValue& messages, bool trained = true);
  void add_message(const RowValue& message, bool trained = true);

  // Leaves the replies so far untrained.
  void ignore_replies() { train_reply_.assign(train_reply_.size(), false); }

  // Leaves all replies but the last untrained.
  void ignore_history();

  // Takes the reasoning out of every reply. Returns whether there was any.
  bool remove_thoughts();

  // These setters do nothing for an empty value.
  void set_variables(const RowValue& variables);  // Gives the chat template its variables.
  void set_thinking(const RowValue& flag);        // Sets the variable enable_thinking.
  void set_reasoning(const RowValue& reasoning);  // Gives the last message its reasoning.
  void set_system(const RowValue& system);
  void set_tools(const RowValue& tools);

  // Leaves untrained each reply whose flag is 0. There is a flag for each reply, or none at all.
  void select_replies(const std::vector<RowValue>& flags);

  // The row's own value of enable_thinking, if it has one.
  std::optional<bool> thinks() const;

  // Whether a message has a part for an image or a video.
  bool has_image_parts() const;

  // Gives the row's own lists to the <image> and <video> marks, and to the parts that name nothing,
  // in turn. Without any of those, what is listed goes before the first question.
  void place_media(const std::vector<RowValue>& images, const std::vector<RowValue>& videos);

  // Throws InputError if the text has an <image> mark, although the row shows nothing.
  void refuse_unfilled_marks() const;

  // What each image or video part shows, in order, once place_media() has run.
  const std::vector<ShownMedia>& shown() const { return shown_; }

  // The messages, tools and variables as the template takes them, and a flag for each reply that
  // says whether it is trained.
  const Json& messages() const { return *messages_; }
  const Json& tools() const { return *tools_; }
  const Json& variables() const { return *variables_; }
  const std::vector<bool>& train_reply() const { return train_reply_; }

  // Whether the row itself marks a reply as not to be trained.
  bool has_marked_reply() const { return has_marked_reply_; }

  // Whether a trained reply has neither text nor a tool call.
  bool has_empty_reply() const;

 private:
  void add_openai_message(const RowValue& message, bool trained);
  void add_tool_calls(const RowValue& calls);

  bool has_marked_reply_ = false;
  std::shared_ptr<Json> messages_;
  std::shared_ptr<Json> tools_;
  std::shared_ptr<Json> variables_;
  std::vector<bool> train_reply_;
  std::vector<ShownMedia> shown_;
};

// A message's content, or the text in its parts.
std::string text_of_message(const Json& message);

// The messages with each content as a list of parts, which some vision templates require.
Json in_parts(Json messages);

}  // namespace proa
