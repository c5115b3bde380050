// The description of a vision-language model's tower, and of the aligner (projector) that joins it
// to the decoder.
#pragma once

#include <memory>

#include "data/processors/processor.h"
#include "models/spec.h"

namespace proa {

// One step from the tower's patches to the decoder's tokens.
struct AlignerStep {
  enum class Kind {
    layer_norm,
    rms_norm,
    rms_from_one,
    unit_rms,  // Without a scale.
    linear,
    projection,  // A linear layer without a bias.
    matrix,      // The same as a bare parameter, [in, out].
    gelu,
    join_cell,        // Lays the patches of a cell side by side.
    join_by_channel,  // The same, with each channel's values together.
    average_cell,     // The patches' mean, times the square root of `count` if that is set.
    standardize,      // Takes away the module's std_bias, and multiplies by its std_scale.
    repeat,           // Makes `count` frames of one, side by side.
  };

  Kind kind;
  std::string module;
  int64_t count = 0;  // A linear layer's outputs.
  double epsilon = 1e-6;
};

// An output of the tower: the states after one of its layers, put through an aligner.
struct TowerOutput {
  int64_t layer = 0;
  std::vector<AlignerStep> steps;
};

// A square table of position embeddings, which is stretched over each image.
struct PositionTable {
  std::string module;
  int64_t side = 0;
  bool joins_corners = false;  // Its corner entries lie on the corner patches.
  // It is instead a row for each column and then one for each row, of which a patch takes the sum.
  bool is_by_axis = false;
};

// Where an image's tokens attend to its later ones too, in the decoder.
enum class Bidirectional { never, in_windowed_layers, in_all_layers };

// A vision tower with its aligners. The modules' names start below kVisionRoot.
struct VisionSpec {
  ImageProcessor processor;
  std::vector<int32_t> tokens;  // The ids of an image, its opening and closing included.
  bool has_mrope = false;
  Bidirectional bidirectional = Bidirectional::never;

  std::string patch_embedding;
  Shape kernel;  // For each output: the channels, any frames, and a patch's rows and columns.
  bool has_patch_bias = false;
  bool has_channels_last = false;  // A patch's numbers go by pixel, and not by channel.
  bool centres_pixels = false;     // Each x of the processor's becomes 2x - 1.
  std::optional<PositionTable> positions;

  ModelSpec encoder;              // The tower's transformer.
  bool clamps_linears = false;    // The module around each of its linear layers has bounds.
  std::vector<bool> is_windowed;  // By layer: whether it attends only within a window.
  int32_t window = 0;             // A window's side, in cells.

  // The first takes the place of the tokens' embeddings. The others are added after the decoder's
  // first layers, one each.
  std::vector<TowerOutput> outputs;

  std::string tower;                  // The module that holds the encoder.
  std::vector<std::string> aligners;  // The modules that lead from it to the decoder.
};

// The prefix of the tower's and the aligners' names.
inline constexpr std::string_view kVisionRoot = "model.";

// The language model alone. The tower's and the aligners' tensors are kept, unread.
ModelSpec without_tower(ModelSpec spec);

// The parts of a vision-language model that a recipe can freeze.
enum class ModelPart { language, aligner, tower };

// Returns the part that holds a parameter, a layer or an adapter's factor of this name.
ModelPart part_of(const ModelSpec& spec, std::string_view name);

}  // namespace proa
