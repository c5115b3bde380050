#include "score/overlap.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "score/words.h"

namespace proa {
namespace {

constexpr size_t kBleuOrder = 4, kChrfOrder = 6;
constexpr double kChrfBeta = 2;

// A text and its reference, with a number for each different word.
struct NumberedWords {
  std::u32string text, reference;

  NumberedWords(const Words& own, const Words& wanted) {
    std::unordered_map<std::string_view, char32_t> numbers;
    const auto number = [&](std::string_view word) {
      return numbers.try_emplace(word, numbers.size()).first->second;
    };
    for (const std::string& word : own) text += number(word);
    for (const std::string& word : wanted) reference += number(word);
  }

  // The text's n-grams that the reference has, each at most as often as there.
  double shared(size_t n) const {
    std::unordered_map<std::u32string_view, int64_t> unused;
    for (size_t at = 0; at + n <= reference.size(); ++at) ++unused[{&reference[at], n}];
    double count = 0;
    for (size_t at = 0; at + n <= text.size(); ++at) count += unused[{&text[at], n}]-- > 0 ? 1 : 0;
    return count;
  }
};

double ngrams_in(const std::u32string& words, size_t n) {
  return static_cast<double>(words.size() + 1 - n);
}

double f_score(double precision, double recall, double beta) {
  if (precision + recall == 0) return 0;
  return (1 + beta * beta) * precision * recall / (beta * beta * precision + recall);
}

}  // namespace

double rouge_l(std::string_view text, std::string_view reference) {
  const NumberedWords words(rouge_words(text), rouge_words(reference));
  if (words.text.empty() || words.reference.empty()) return 0;
  std::vector<int32_t> longest(words.reference.size() + 1);  // For each start of the reference.
  for (const char32_t word : words.text) {
    for (int32_t i = 1, diagonal = 0; i < std::ssize(longest); ++i) {
      diagonal = std::exchange(longest[i], word == words.reference[i - 1]
                                               ? diagonal + 1
                                               : std::max(longest[i], longest[i - 1]));
    }
  }
  const double common = longest.back();
  return f_score(common / ngrams_in(words.text, 1), common / ngrams_in(words.reference, 1), 1);
}

// Orders that are longer than the text do not count, and each order without a match gets half the
// credit of the one before.
double bleu(std::string_view text, std::string_view reference) {
  const BleuTokenizer tokenizer = bleu_tokenizer_for(reference);
  const NumberedWords words(bleu_words(text, tokenizer), bleu_words(reference, tokenizer));
  if (words.shared(1) == 0) return 0;
  const size_t orders = std::min(kBleuOrder, words.text.size());
  double log_precisions = 0, credit = 1;
  for (size_t n = 1; n <= orders; ++n) {
    const double shared = words.shared(n);
    if (shared == 0) credit /= 2;
    log_precisions += std::log((shared > 0 ? shared : credit) / ngrams_in(words.text, n));
  }
  const double shortness = ngrams_in(words.reference, 1) / ngrams_in(words.text, 1);
  return std::exp(std::min(0.0, 1 - shortness) + log_precisions / static_cast<double>(orders));
}

double chrf(std::string_view text, std::string_view reference) {
  const NumberedWords characters(bleu_words(text, BleuTokenizer::characters),
                                 bleu_words(reference, BleuTokenizer::characters));
  const size_t orders = std::min({kChrfOrder, characters.text.size(), characters.reference.size()});
  if (orders == 0) return 0;
  double precisions = 0, recalls = 0;
  for (size_t n = 1; n <= orders; ++n) {
    const double shared = characters.shared(n);
    precisions += shared / ngrams_in(characters.text, n);
    recalls += shared / ngrams_in(characters.reference, n);
  }
  return f_score(precisions, recalls, kChrfBeta) / static_cast<double>(orders);
}

}  // namespace proa
