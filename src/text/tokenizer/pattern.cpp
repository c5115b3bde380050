#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <limits>

#include "core/error.h"
#include "core/unicode.h"

namespace proa::pipeline {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// Spells out the classes whose members differ between Oniguruma and PCRE2.
std::string to_pcre(std::string_view expression) {
  constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  // Outside brackets, Oniguruma's words also have Latin-1's superscripts and fractions.
  const std::string bare_word = std::string(kWord) + R"(\xB2\xB3\xB9\xBC-\xBE)";
  std::string result;
  bool in_class = false;
  for (size_t at = 0; at < expression.size(); ++at) {
    const char c = expression[at];
    if (c != '\\' || at + 1 == expression.size()) {
      in_class = c == '[' || (in_class && c != ']');
      result += c;
      continue;
    }
    const char escape = expression[++at];
    if (escape == 's' || escape == 'S') {
      result += escape == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (escape == 'w') {
      result += in_class ? std::string(kWord) : fmt::format("[{}]", bare_word);
    } else if (escape == 'W' && !in_class) {
      result += fmt::format("[^{}]", bare_word);
    } else if (escape == 'h') {
      result += R"(\p{ASCII_Hex_Digit})";
    } else if (escape == 'v') {
      result += R"(\x0B)";
    } else if (escape == 'u') {
      result += fmt::format(R"(\x{{{}}})", expression.substr(at + 1, 4));
      at += 4;
    } else {
      result += {c, escape};
    }
  }
  return result;
}

// What a thread needs to run any expression.
struct Matcher {
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

// Nearly every text needs only PCRE2's 32 KiB on the thread's own stack. One that needs more gets
// this, which reserves its addresses for that text alone.
Owned<pcre2_jit_stack> large_stack() {
  Owned<pcre2_jit_stack> stack(pcre2_jit_stack_create(32 << 10, size_t{64} << 20, nullptr),
                               pcre2_jit_stack_free);
  if (!stack) throw std::bad_alloc();
  return stack;
}

}  // namespace

struct Pattern::Regex {
  Owned<pcre2_code> code;
  bool compiled_to_machine_code;
};

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  const std::string source = to_pcre(expression);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  Owned<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                    &error_offset, nullptr),
      pcre2_code_free);
  if (!code) throw InputError("is not a regular expression: {}", message_of(error));
  const bool compiled = pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE) == 0;
  Pattern pattern;
  pattern.regex_ = std::make_shared<Regex>(Regex{std::move(code), compiled});
  return pattern;
}

Pattern Pattern::from(const Spec& spec) {
  if (spec.has("String")) return literal(spec["String"].string());
  const std::string expression = spec["Regex"].string();
  try {
    return regex(expression);
  } catch (const InputError& error) {
    spec["Regex"].fail(error.what());
  }
}

void Pattern::find_all(std::string_view text, std::vector<ByteRange>& matches) const {
  matches.clear();
  if (!regex_) {
    if (literal_.empty()) return;
    for (size_t at = 0; (at = text.find(literal_, at)) != std::string_view::npos;) {
      matches.push_back({at, at + literal_.size()});
      at += literal_.size();
    }
    return;
  }
  scan(text, false, matches);
}

bool Pattern::is_found_in(std::string_view text) const {
  std::vector<ByteRange> matches;
  scan(text.empty() ? "" : text, true, matches);
  return !matches.empty();
}

void Pattern::scan(std::string_view text, bool wants_one, std::vector<ByteRange>& matches) const {
  thread_local const Matcher matcher;
  // Ample for an expression that is linear in the text; stops one that is exponential.
  const size_t limit = 10'000'000 + 100 * text.size();
  pcre2_set_match_limit(matcher.context.get(),
                        std::min<size_t>(limit, std::numeric_limits<uint32_t>::max()));
  const auto match = regex_->compiled_to_machine_code ? pcre2_jit_match : pcre2_match;
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(matcher.data.get());
  Owned<pcre2_jit_stack> stack(nullptr, pcre2_jit_stack_free);
  for (size_t at = 0; wants_one ? matches.empty() : at < text.size();) {
    pcre2_jit_stack_assign(matcher.context.get(), nullptr, stack.get());
    const int status =
        match(regex_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
              PCRE2_NO_UTF_CHECK, matcher.data.get(), matcher.context.get());
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status == PCRE2_ERROR_JIT_STACKLIMIT && !stack) {
      stack = large_stack();
      continue;
    }
    if (status < 0) {
      throw InputError("a regular expression {}cannot run on this text: {}",
                       wants_one ? "" : "in tokenizer.json ", message_of(status));
    }
    const ByteRange range{found[0], found[1]};
    const bool empty = range.size() == 0;
    if (!empty || matches.empty() || matches.back().end != range.end) matches.push_back(range);
    at = empty && range.end < text.size() ? char_at(text, range.end).end : range.end;
  }
}

}  // namespace proa::pipeline
