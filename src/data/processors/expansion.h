// A chat template writes one token for an image or a video. This puts all of their tokens there.
#pragma once

#include "data/processors/image_run.h"
#include "data/processors/processor.h"
#include "text/tokenizer/tokenizer.h"

namespace proa {

// What decides the tokens of an image or a video.
struct MediaShape {
  std::string name;  // What error messages call it.
  ImageSize size;
  int64_t frames = 0;  // 0 for an image.
  double frames_per_second = kUsualFramesPerSecond;
};

// The tokens that take the place of one placeholder.
struct Expansion {
  // The tokens that it replaces. The placeholder is the one in the middle.
  std::vector<int32_t> replaced;
  std::string lead, trail;  // Text, which is tokenized together with the prompt's on that side.
  std::vector<int32_t> ids;
  std::vector<ImageRun> runs;  // Within `ids`.
};

// Returns what transformers' processor writes for an image or a video of this shape.
Expansion expansion_of(const MediaShape& shape, const ImageProcessor& processor,
                       const Tokenizer& tokenizer);

// Throws InputError unless the ids hold a placeholder for each of the expansions.
void require_placeholders(std::span<const Expansion> expansions, const ImageProcessor& processor,
                          std::span<const int32_t> ids);

// Replaces the placeholders in turn, as long as there are any, and returns where the runs then are.
// `labels`, if given, get kIgnoreLabel for the new tokens.
std::vector<ImageRun> expand(std::span<const Expansion> expansions, const Tokenizer& tokenizer,
                             std::vector<int32_t>& ids, std::vector<int32_t>* labels = nullptr);

}  // namespace proa
