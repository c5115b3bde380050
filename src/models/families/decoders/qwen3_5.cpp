// Qwen3.5 is its language model behind Qwen3-VL's tower, without DeepStack.
#include "models/vision/family.h"

namespace proa {

ModelSpec with_qwen3_5_vision(ModelSpec (*language)(const Config&), const Config& config) {
  const Config text = config.object("text_config");
  const Config ids = config.with_defaults(R"({"image_token_id": 248056, "video_token_id": 248057,
      "vision_start_token_id": 248053, "vision_end_token_id": 248054})");
  return with_qwen3_vision(
      language(text), ids, text,
      {.sections = {11, 11, 10}, .has_deep_stack = false, .is_optional = true});
}

ModelSpec family::qwen3_5(const Config& config) {
  return with_qwen3_5_vision(qwen3_5_text, config);
}

}  // namespace proa
