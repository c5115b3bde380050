// The fields' numbers are those of sentencepiece_model.proto.
#include "text/tokenizer/sentencepiece.h"

#include <cmath>
#include <protozero/pbf_reader.hpp>

#include "core/error.h"
#include "core/unicode.h"

namespace proa {
namespace {

using protozero::pbf_reader;

constexpr size_t kMaxPieceModelBytes = 100'000'000;

constexpr uint32_t number_field(uint32_t tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::varint);
}

constexpr uint32_t bytes_field(uint32_t tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::length_delimited);
}

PieceModel::Piece read_piece(pbf_reader message) {
  PieceModel::Piece piece;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): piece.text = message.get_string(); break;
      case protozero::tag_and_type(2, protozero::pbf_wire_type::fixed32):
        piece.score = message.get_float();
        break;
      case number_field(3): piece.type = PieceModel::Piece::Type{message.get_int32()}; break;
      default: message.skip();
    }
  }
  if (piece.text.empty() || find_invalid_utf8(piece.text) != std::string::npos ||
      !std::isfinite(piece.score))
    throw protozero::exception();
  return piece;
}

void require_setting(bool holds, std::string_view setting, const fs::path& file) {
  if (holds) return;
  throw InputError("{}: Proa does not support this SentencePiece model's {}", file.string(),
                   setting);
}

void read_trainer_spec(pbf_reader message, PieceModel& model, const fs::path& file) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case number_field(3): {
        const int32_t type = message.get_int32();
        require_setting(type == 1 || type == 2, "model_type; only Unigram and BPE", file);
        model.is_bpe = type == 2;
        break;
      }
      case number_field(24):
        require_setting(message.get_int32() == 0, "treat_whitespace_as_suffix", file);
        break;
      case number_field(35): model.byte_fallback = message.get_int32() != 0; break;
      case number_field(40): model.unk_id = message.get_int32(); break;
      case number_field(41): model.bos_id = message.get_int32(); break;
      case number_field(42): model.eos_id = message.get_int32(); break;
      default: message.skip();
    }
  }
}

void read_normalizer_spec(pbf_reader message, PieceModel& model, const fs::path& file) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(2): model.precompiled_charsmap = message.get_string(); break;
      case number_field(3): model.add_dummy_prefix = message.get_int32() != 0; break;
      case number_field(4): model.remove_extra_whitespaces = message.get_int32() != 0; break;
      case number_field(5):
        require_setting(message.get_int32() != 0, "escape_whitespaces", file);
        break;
      default: message.skip();
    }
  }
}

}  // namespace

PieceModel read_piece_model(const fs::path& file) {
  const MappedFile mapping(file);
  if (mapping.bytes().size() > kMaxPieceModelBytes)
    throw InputError("{}: over the limit of {} bytes", file.string(), kMaxPieceModelBytes);
  PieceModel model;
  try {
    for (pbf_reader message(mapping.bytes().data(), mapping.bytes().size()); message.next();) {
      switch (message.tag_and_type()) {
        case bytes_field(1): model.pieces.push_back(read_piece(message.get_message())); break;
        case bytes_field(2): read_trainer_spec(message.get_message(), model, file); break;
        case bytes_field(3): read_normalizer_spec(message.get_message(), model, file); break;
        default: message.skip();
      }
    }
  } catch (const protozero::exception&) {
    model.pieces.clear();
  }
  if (model.unk_id < 0 ||
      std::max({model.unk_id, model.bos_id, model.eos_id}) >= std::ssize(model.pieces)) {
    throw InputError(
        "{}: not a SentencePiece model; download it again, or add the model's tokenizer.json",
        file.string());
  }
  return model;
}

}  // namespace proa
