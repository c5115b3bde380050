// Reads SentencePiece's model files.
#pragma once

#include <string>
#include <vector>

#include "core/files.h"

namespace proa {

// The parts of SentencePiece's ModelProto that encoding needs, with its defaults.
struct PieceModel {
  struct Piece {
    enum class Type { normal = 1, unknown, control, user_defined, unused, byte };

    std::string text;
    float score = 0;
    Type type = Type::normal;
  };

  std::vector<Piece> pieces;  // By id.
  bool is_bpe = false;        // Otherwise it is Unigram.
  bool byte_fallback = false;
  int32_t unk_id = 0, bos_id = 1, eos_id = 2;  // Negative if there is none.
  std::string precompiled_charsmap;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
};

PieceModel read_piece_model(const fs::path& file);

}  // namespace proa
