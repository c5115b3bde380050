// Scores, from 0 to 1, of how much a text has in common with its reference.
#pragma once

#include <string_view>

namespace proa {

// The F1 of the longest common subsequence of words, as rouge-score's rougeL without stemming.
double rouge_l(std::string_view text, std::string_view reference);

// sacrebleu's sentence_bleu, with the tokenizer for the reference's script.
double bleu(std::string_view text, std::string_view reference);

// sacrebleu's sentence_chrf.
double chrf(std::string_view text, std::string_view reference);

}  // namespace proa
