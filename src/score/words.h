// Splits a text into the tokens that BLEU and ROUGE count. Texts must be well-formed UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace proa {

using Words = std::vector<std::string>;

// sacrebleu's tokenizers "13a", "zh" and "char".
enum class BleuTokenizer : uint8_t { mteval, chinese, characters };

// The tokenizer for a reference's script: characters if it has kana, Thai, Lao, Khmer, Burmese or
// Tibetan, chinese if it has ideographs, and otherwise mteval.
BleuTokenizer bleu_tokenizer_for(std::string_view reference);

Words bleu_words(std::string_view text, BleuTokenizer tokenizer);

// Runs of letters and digits, in lower case. In a script without spaces, each letter is a word. For
// ASCII these are rouge-score's words; that library drops all other letters.
Words rouge_words(std::string_view text);

}  // namespace proa
