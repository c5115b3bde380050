// llama.cpp's architectures, each as the config.json that its files stand for.
#pragma once

#include "io/gguf/file.h"

namespace proa {

// The divisor of a pair of RoPE's channels that does not turn.
inline constexpr double kStillPair = 1e30;

// One description serves both ways. Loading makes a config.json from it. An export makes that
// config.json too, from what it is about to write, and goes on only if it describes the same model.
struct GgufArchitecture {
  std::string_view name;
  // The families that are written as it. A file loads as the first.
  std::vector<std::string_view> model_types;
  // What config.json has beside Llama's keys, as JSON. "$KEY|DEFAULT" is the architecture's key in
  // the metadata, "?NAME" is whether a layer has that tensor, and null removes a key. Any other
  // value is the only one that llama.cpp implements.
  std::string_view config = "{}";
  // Adds the keys that must be computed. `own` has the architecture's metadata, without its prefix.
  void (*finish)(Json& config, const Config& own, const GgufFile& file) = nullptr;
  // Tensors that have another name than usual here.
  std::map<std::string_view, std::string_view> renamed;
  int64_t window_period = 0;        // The last of so many layers has no window. 0: none has one.
  bool rotates_neighbours = false;  // Its RoPE pairs adjacent channels.
  bool has_rope_divisors = false;   // A tensor of them scales RoPE's frequencies.
  bool has_rope_sections = false;   // It takes positions on several axes.
  bool joins_experts = false;  // Its usual files have one tensor for the gate and up projections.
  bool needs_head = false;     // A tied head must be written too.
};

std::span<const GgufArchitecture> gguf_architectures();

// The architecture of a file. Throws InputError if Proa lacks it.
const GgufArchitecture& architecture_of(const GgufFile& file);

// The config.json of a file's model.
Json config_from_gguf(const GgufFile& file);

}  // namespace proa
