// The images and videos of a data file. Examples hold only where they are, so pixels take memory
// for one micro-batch at a time.
#pragma once

#include <map>
#include <span>

#include "core/files.h"
#include "data/example.h"
#include "data/processors/expansion.h"
#include "data/rows/conversation.h"

namespace proa {

// Finds and checks the images and videos of one row. The two sides of a pair mostly have the same,
// and each file is decoded once.
class RowImages {
 public:
  // A file is looked for in each of the folders in turn; no address is fetched.
  RowImages(const ImageProcessor& processor, std::span<const fs::path> folders)
      : processor_(processor), folders_(folders) {}

  // Gives the examples of a conversation the tokens of what it shows. If it is split, each has its
  // first images, and with `has_last` the last has them all.
  void place(std::span<const ShownMedia> shown, const Tokenizer& tokenizer,
             std::span<Example> examples, bool has_last);

 private:
  const std::pair<MediaFile, ImageSize>& inspect(const std::string& source);

  const ImageProcessor& processor_;
  std::span<const fs::path> folders_;
  std::map<std::string, std::pair<MediaFile, ImageSize>> known_;
};

// What a tower reads for one run, fitted to its grid: an image or a tile, or two frames.
using Frames = std::vector<Image>;

// Reads the runs' pixels, on all cores. Throws InputError if a file has changed since it was
// inspected.
std::vector<Frames> load_images(std::span<const ExampleImage> images,
                                const ImageProcessor& processor);

}  // namespace proa
