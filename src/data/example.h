// A tokenized example, which every row format becomes and every objective reads.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/media_files.h"
#include "data/processors/image_run.h"

namespace proa {

// The label of a token that the loss skips, as in transformers.
inline constexpr int32_t kIgnoreLabel = -100;

// A run of image tokens in a vision-language model's example. No label lies on them.
struct ExampleImage : ImageRun, MediaFile {
  std::optional<MediaFile> next_frame;  // In a video.

  bool operator==(const ExampleImage&) const = default;
};

// What a model is to give for an example.
enum class Target : int32_t {
  next_token,  // A label is its token's own id, and the token before it predicts that.
  each_token,  // A label is its token's class.
  whole_row,   // The row has row_targets, and no label of a token counts.
};

// One row as a model takes it. Each id has a label, which may be kIgnoreLabel.
struct Example {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
  // A preference pair is its chosen row, and from `fork` on the rejected row less its first
  // `shared` tokens, which are the chosen row's too. No label follows a shared token.
  int32_t fork = 0;
  int32_t shared = 0;
  // Identifies the example among the job's. It is the same in each epoch, process and resumed run.
  int64_t identity = 0;
  std::vector<ExampleImage> images;  // In order.

  Target target = Target::next_token;
  int32_t second_segment = 0;  // In a pair of texts, the first token of type 1.
  MediaFile media;             // The image or sound that an encoder reads, if any.
  // The row's labels, by their places in its file's LabelSurvey, and what a LabelEncoder makes of
  // them for the loss. A reward model's pair has its margin, and a reply for KTO 1 if it is good.
  std::vector<int32_t> row_labels;
  std::vector<float> row_targets;

  // A prompt is its tokens and one that stands in for the reply. It also has its row, as
  // PromptRow::facts in JSON, and that row's FILE:LINE.
  std::string facts;
  std::string place;

  bool is_pair() const { return fork > 0; }
  bool operator==(const Example&) const = default;
};

// Returns a pointer to each example, which is how a batch holds them.
std::vector<const Example*> pointers_to(std::span<const Example> examples);

// Counts the labels that the loss uses. No token predicts the first, and a whole row has one.
int64_t trained_tokens(const Example& example);

// The tokens before the first label that counts.
int64_t prompt_length(const Example& example);

// These count the input tokens, which are those before the last label. The first gives a pair's
// chosen and rejected side, or the row and 0. The second gives their sum.
std::array<int32_t, 2> input_lengths(const Example& example);
int64_t input_length(const Example& example);

// Counts the tokens that stand for images.
int64_t image_tokens(const Example& example);

// Adds the tokens [begin, end) of `from`, and the images that lie wholly within them.
void append(Example& to, const Example& from, int64_t begin, int64_t end);

// Joins two rows into a preference pair. Each must have a label that counts.
Example pair_of(const Example& chosen, const Example& rejected, bool share_prompt);

// The chosen and the rejected row, each whole.
std::array<Example, 2> rows_of(const Example& pair);

}  // namespace proa
