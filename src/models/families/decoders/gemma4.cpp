// Multimodal Gemma 4, of which only the language model is used. The other weights are kept as they
// are.
#include "models/families/family.h"

namespace proa {

ModelSpec family::gemma4(const Config& config) {
  ModelSpec spec = gemma4_text(config.object("text_config"));
  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.names.body = "model.language_model.";
  spec.storage.unread.insert(spec.storage.unread.end(), {".vision_tower.", ".embed_vision.",
                                                         ".audio_tower.", ".embed_audio."});
  return spec;
}

}  // namespace proa
