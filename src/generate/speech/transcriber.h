// Speech to text, on the scheduler that generates text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "generate/scheduler.h"
#include "generate/speech/rules.h"
#include "models/model.h"
#include "text/tokenizer/tokenizer.h"

namespace proa {

// A recording is encoded a window at a time, and the windows of several recordings are decoded in
// one batch. In a long recording the model also generates timestamps, and each window starts where
// the last whole phrase of the one before ended.
class Transcriber {
 public:
  // Decodes up to `sequences` windows at a time, or fewer if their caches would not fit.
  Transcriber(const Model& model, const CompileOptions& compiling, int64_t sequences);

  // A transcript for each recording's features, as MediaSpec::prepare gives them. If `language` is
  // empty, it is detected in each recording's first window.
  std::vector<std::string> operator()(std::span<const std::vector<float>> recordings,
                                      const std::string& language);

 private:
  struct Progress;

  void start_window(Progress& progress, std::span<const float> features);

  const ModelSpec& spec_;
  SpeechRules rules_;
  Tokenizer tokenizer_;
  Scheduler scheduler_;
};

}  // namespace proa
