// The helpers that the vision-language families share.
#pragma once

#include "models/families/family.h"
#include "models/vision/spec.h"

namespace proa {

// text_config, or the whole of an older, flat config.
Config text_settings(const Config& config, std::string_view defaults);

// How M-RoPE's mrope_section divides a head's pairs of channels among time, height and width.
enum class Sections {
  in_runs,      // A run of pairs for each axis.
  in_turn,      // The axes take turns, and time has what is left.
  space_first,  // Height and width take turns, and time has the slowest pairs.
};

// Gives each layer's RoPE the three axes of M-RoPE. `usual` is the default mrope_section.
void apply_mrope(ModelSpec& spec, const Config& text, Sections order, Shape usual);

// A ViT with layer norms, biases and a RoPE over rows and columns, in the module `tower`.
VisionSpec vit_like(const Config& config, const Config& vision, const std::string& tower);

// The base of that RoPE.
double axial_base(const Config& vision);

// SigLIP's tower, which has a table of positions in place of the RoPE unless it `rotates`. Its one
// output ends with its last norm.
VisionSpec siglip_like(const Config& config, const Config& vision, const std::string& tower,
                       bool rotates = false);

// Has the tower read square tiles of its own image_size, in cells with `merge` patches a side.
void use_tiles(VisionSpec& spec, Sizing sizing, int64_t merge, const Config& vision);

// Appends steps to the tower's first output.
void add_steps(VisionSpec& spec, const std::vector<AlignerStep>& steps);

// Lets the model take videos, with Qwen's ids and these limits unless its files have others.
VideoProcessor& use_video(VisionSpec& spec, const Config& config, int64_t least, int64_t most);

// Reads NAME_token_id, or its older spelling NAME_token_index.
int32_t token_of(const Config& config, const std::string& name);

// Reads the patches along a cell's side.
int32_t cell_side(const Config& config, std::string_view key, int64_t usual);

// Describes the decoder that text_config names, which must be of one of these types.
ModelSpec decoder_of(const Config& text, const std::vector<std::string_view>& types);

// A norm, then an MLP over the joined patches of each cell.
std::vector<AlignerStep> merger_of(const VisionSpec& spec, AlignerStep norm, std::string first,
                                   std::string second, int64_t outputs);

// Makes the decoder the language model beside that tower, in the module `decoder`.
ModelSpec with_vision(ModelSpec spec, VisionSpec vision,
                      const std::string& decoder = "language_model");

// What differs between the towers of Qwen3-VL and its successors.
struct Qwen3Vision {
  Shape sections{24, 20, 20};  // The default mrope_section.
  bool has_deep_stack = true;
  bool is_optional = false;  // As in ImageProcessor.
};

// Qwen3-VL's tower and RoPE, for either of its decoders.
ModelSpec with_qwen3_vision(ModelSpec spec, const Config& config, const Config& text,
                            const Qwen3Vision& kind = {});

// Qwen3.5's tower and RoPE, before the language model of this family.
ModelSpec with_qwen3_5_vision(ModelSpec (*language)(const Config&), const Config& config);

}  // namespace proa
