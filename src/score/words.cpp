#include "score/words.h"

#include <algorithm>
#include <array>
#include <span>

#include "core/unicode.h"
#include "text/tokenizer/ideographs.h"

namespace proa {
namespace {

using CodeRange = std::pair<char32_t, char32_t>;

// Thai, Lao and Tibetan; Burmese; Khmer; and three blocks of kana.
constexpr std::array<CodeRange, 6> kUnspaced{{{0x0E00, 0x0FFF},
                                              {0x1000, 0x109F},
                                              {0x1780, 0x17FF},
                                              {0x3040, 0x30FF},
                                              {0x31F0, 0x31FF},
                                              {0xFF66, 0xFF9F}}};

// What sacrebleu's "zh" sets apart. That includes general punctuation and symbols, and no ideograph
// beyond U+FFFF.
constexpr std::array<CodeRange, 13> kApartInChinese{{{0x2001, 0x2A6D},
                                                     {0x2E80, 0x2FDF},
                                                     {0x2FF0, 0x303F},
                                                     {0x3100, 0x312F},
                                                     {0x31A0, 0x31EF},
                                                     {0x3200, 0x4DB5},
                                                     {0x4E00, 0x9FBB},
                                                     {0xF900, 0xFA2D},
                                                     {0xFA30, 0xFA6A},
                                                     {0xFA70, 0xFAD9},
                                                     {0xFE10, 0xFE1F},
                                                     {0xFE30, 0xFE4F},
                                                     {0xFF00, 0xFFEF}}};

bool is_among(char32_t code, std::span<const CodeRange> ranges) {
  return std::ranges::any_of(
      ranges, [&](const CodeRange& range) { return range.first <= code && code <= range.second; });
}

bool is_unspaced_letter(char32_t code) {
  return is_among(code, kUnspaced) && is_letter(code);
}

// Python also splits at ASCII's four separators.
bool is_python_space(char32_t code) {
  return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

Words split_at_spaces(std::string_view text) {
  Words words;
  bool is_open = false;
  for (const Char each : Chars(text)) {
    const bool was_open = std::exchange(is_open, !is_python_space(each.code));
    if (is_open) append_utf8(was_open ? words.back() : words.emplace_back(), each.code);
  }
  return words;
}

std::string set_apart(std::string_view text, bool (*stands_apart)(char32_t)) {
  std::string spaced;
  for (const Char each : Chars(text)) {
    const std::string_view space = stands_apart(each.code) ? " " : "";
    spaced.append(space).append(text, each.begin, each.end - each.begin).append(space);
  }
  return spaced;
}

std::string with_each_replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != text.npos; text.remove_prefix(at + from.size()))
    result.append(text, 0, at).append(to);
  return result.append(text);
}

// Parts each pair of bytes for which `holds` does, from left to right and without overlap.
std::string part_pairs(std::string_view text, bool (*holds)(char, char), std::string_view before,
                       std::string_view after) {
  std::string spaced;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at + 1 == text.size() || !holds(text[at], text[at + 1])) {
      spaced += text[at];
      continue;
    }
    spaced.append(before).append({text[at], ' ', text[at + 1]}).append(after);
    ++at;
  }
  return spaced;
}

bool is_ascii_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

bool is_point_or_comma(char byte) {
  return byte == '.' || byte == ',';
}

// The rules of mteval-v13a, which leave "3.5" and "well-known" whole.
Words split_punctuation(std::string_view text) {
  std::string spaced = set_apart(text, [](char32_t code) {
    return std::u32string_view(UR"(!"#$%&()*+/:;<=>?@[\]^_`{|}~)").find(code) != std::string::npos;
  });
  spaced = part_pairs(
      spaced, [](char a, char b) { return !is_ascii_digit(a) && is_point_or_comma(b); }, "", " ");
  spaced = part_pairs(
      spaced, [](char a, char b) { return is_point_or_comma(a) && !is_ascii_digit(b); }, " ", "");
  return split_at_spaces(
      part_pairs(spaced, [](char a, char b) { return is_ascii_digit(a) && b == '-'; }, "", " "));
}

}  // namespace

BleuTokenizer bleu_tokenizer_for(std::string_view reference) {
  BleuTokenizer tokenizer = BleuTokenizer::mteval;
  for (const Char each : Chars(reference)) {
    if (is_unspaced_letter(each.code)) return BleuTokenizer::characters;
    if (is_ideograph(each.code)) tokenizer = BleuTokenizer::chinese;
  }
  return tokenizer;
}

Words bleu_words(std::string_view text, BleuTokenizer tokenizer) {
  text = strip_right(text, is_python_space);
  if (tokenizer == BleuTokenizer::characters)
    return split_at_spaces(set_apart(text, [](char32_t) { return true; }));
  if (tokenizer == BleuTokenizer::chinese) {
    return split_punctuation(set_apart(strip_left(text, is_python_space), [](char32_t code) {
      return is_among(code, kApartInChinese);
    }));
  }
  std::string plain = " " + std::string(text) + " ";
  for (const auto& [from, to] : {std::pair{"<skipped>", ""},
                                 {"-\n", ""},
                                 {"&quot;", "\""},
                                 {"&amp;", "&"},
                                 {"&lt;", "<"},
                                 {"&gt;", ">"}})
    plain = with_each_replaced(plain, from, to);
  return split_punctuation(plain);
}

Words rouge_words(std::string_view text) {
  Words words;
  bool takes_marks = false, takes_letters = false;  // Of the last word.
  for (const Char each : Chars(text)) {
    const char32_t code = each.code == U'ς' ? U'σ' : each.code;  // Both are Σ in lower case.
    if (is_letter(code) || is_decimal(code)) {
      const bool is_alone = is_ideograph(code) || is_unspaced_letter(code);
      append_lower(takes_letters && !is_alone ? words.back() : words.emplace_back(), code);
      takes_marks = true;
      takes_letters = !is_alone;
    } else if (takes_marks && is_mark(code)) {
      append_utf8(words.back(), code);
    } else {
      takes_marks = takes_letters = false;
    }
  }
  return words;
}

}  // namespace proa
