// Running a vision tower during generation.
#pragma once

#include "engine/compiler/program.h"
#include "generate/prompt_image.h"
#include "models/network.h"

namespace proa {

class Patches;

// Encodes a prompt's images, and hands their embeddings to the passes that read their tokens. A
// prompt is read in order, so only the newest image's embeddings are kept.
class ImageReader {
 public:
  // Makes room for passes with up to `rows` image tokens.
  ImageReader(const ModelSpec& spec, int64_t rows, CompileOptions options);

  // The embeddings for Tokens::image_states.
  Tensors states() const { return {states_.begin(), states_.end()}; }

  // Copies the embeddings of one cell of an image into a row of states().
  void fill(int64_t row, const Network& network, const PromptImage& image, int64_t cell);

 private:
  void read(const Network& network, const PromptImage& image);

  CompileOptions options_;
  std::vector<Variable> states_;
  const Network* network_ = nullptr;
  std::shared_ptr<const std::vector<Image>> image_;
  std::shared_ptr<Patches> patches_;
  std::vector<Variable> results_;
  std::optional<Compiled> run_;
};

}  // namespace proa
