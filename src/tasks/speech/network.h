#pragma once

#include "models/config.h"
#include "tasks/prenorm.h"

namespace proa {

// Whisper's encoder, and its decoder for one token at a time.
class SpeechNetwork {
 public:
  SpeechNetwork(const Scope& scope, const Config& config);

  // The updates after which the decoder attends to these features, [frames, bands].
  Updates listen(const Tensor& features) const;

  // The logits after a token at a position, both int32 [1]. It sees the tokens that were last put
  // at the positions before, and adds itself to them through `effects`.
  Tensor next_logits(const Tensor& token, const Tensor& position, Updates& effects) const;

  static constexpr int64_t kFramesPerPlace = 2;  // Of the encoder's output, and of a timestamp.

  const int64_t width, bands, frames, vocabulary, most_tokens;

 private:
  struct Convolution {
    const Parameter *weight, *bias;
    int64_t stride;
  };
  struct EncoderLayer {
    PrenormAttention attention;
    PrenormMlp mlp;
  };
  struct DecoderLayer {
    PrenormAttention to_text, to_sound;
    PrenormMlp mlp;
    Variable text_keys, text_values;  // [tokens, heads, size]
    // [heads, places, size] and [heads, size, places], so that a query reads both along rows.
    Variable sound_keys, sound_values;
  };

  std::vector<Convolution> convolutions_;
  const Parameter *places_, *embedding_, *positions_;
  std::vector<EncoderLayer> encoder_;
  std::vector<DecoderLayer> decoder_;
  Norm encoder_norm_, decoder_norm_;
};

}  // namespace proa
