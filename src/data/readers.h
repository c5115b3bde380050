#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace proa {

inline constexpr int64_t kMaxRowBytes = 64 << 20;
inline constexpr int kMaxRowKeys = 4096;  // In any one object, or columns in a table.

// The columns of a table's row: name, then text.
using Cells = std::vector<std::pair<std::string, std::string>>;

// A row that is cut out of its file but not yet parsed, which can then be done in parallel.
struct RawRow {
  int64_t line = 0;
  std::variant<std::string_view, Cells> content;  // JSON text, or cells.
};

using RowVisitor = std::function<void(RawRow)>;

// The readers take the text of read_text_file, and the file's name for messages.

// JSON objects, one a line or spread over several, on their own or in an array.
void read_json_rows(std::string_view text, const std::string& file, const RowVisitor& visit);

enum class DocumentUnit { file, paragraph, line };

// Plain text, as rows with the cell `text`. A document has no blank line at either end, nor a
// final line end.
void read_plain_rows(std::string_view text, DocumentUnit unit, const RowVisitor& visit);

// CSV or TSV. The header is the first line whose canonical names, cut at some delimiter, satisfy
// `is_header`. Returns false if there is none.
bool read_table_rows(std::string_view text, const std::string& file,
                     const std::function<bool(std::span<const std::string>)>& is_header,
                     const RowVisitor& visit);

}  // namespace proa
