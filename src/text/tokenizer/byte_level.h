// Byte-level vocabularies write each of the 256 bytes as a visible character: a space is "Ġ".
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/aligned_text.h"

namespace proa::pipeline {

// Appends a part of `source` with each byte as its visible character.
void append_as_byte_chars(AlignedText& result, const AlignedText& source, ByteRange part);

// Bytes as their visible characters.
std::string byte_chars_of(std::string_view bytes);

// The bytes that a token stands for, unless it has a character outside the alphabet.
std::optional<std::string> from_byte_chars(std::string_view token);

}  // namespace proa::pipeline
