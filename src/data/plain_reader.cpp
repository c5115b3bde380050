#include <algorithm>

#include "core/strings.h"
#include "data/readers.h"

namespace proa {

void read_plain_rows(std::string_view text, DocumentUnit unit, const RowVisitor& visit) {
  size_t begin = 0;  // The open document is [begin, end), and starts on first_line.
  size_t end = 0;
  int64_t first_line = 0;
  const auto close = [&] {
    if (end > begin)
      visit({first_line, Cells{{"text", std::string(text.substr(begin, end - begin))}}});
    begin = end;
  };
  int64_t line = 1;
  for (size_t at = 0; at < text.size(); ++line) {
    const size_t line_end = std::min(text.find('\n', at), text.size());
    const bool is_blank = trim(text.substr(at, line_end - at)).empty();
    if (!is_blank) {
      if (begin == end) {
        begin = at;
        first_line = line;
      }
      end = line_end;
    }
    if (unit == DocumentUnit::line || (unit == DocumentUnit::paragraph && is_blank)) close();
    at = line_end + 1;
  }
  close();
}

}  // namespace proa
