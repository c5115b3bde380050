// libzip does not say where a member starts. So it gets the archive through a source that notes
// where it last read, and is asked for each member's first byte.
#include "io/weights/zip_members.h"

#include <zip.h>

#include <memory>

#include "core/error.h"

namespace proa {
namespace {

struct ZipCursor {
  std::string_view bytes;
  size_t next = 0;
  size_t last_read = 0;
  zip_error_t error{};
};

zip_int64_t serve_zip(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
  auto& cursor = *static_cast<ZipCursor*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&cursor.error, data, length);
    case ZIP_SOURCE_TELL: return cursor.next;
    case ZIP_SOURCE_READ:
      cursor.last_read = cursor.next;
      cursor.next += cursor.bytes.copy(static_cast<char*>(data), length, cursor.next);
      return cursor.next - cursor.last_read;
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t place = zip_source_seek_compute_offset(cursor.next, cursor.bytes.size(),
                                                               data, length, &cursor.error);
      if (place < 0) return -1;
      cursor.next = place;
      return 0;
    }
    case ZIP_SOURCE_STAT: {
      auto* status = static_cast<zip_stat_t*>(data);
      status->size = cursor.bytes.size();
      status->valid |= ZIP_STAT_SIZE;
      return sizeof *status;
    }
    default: return 0;
  }
}

}  // namespace

std::map<std::string, std::string_view> zip_members(std::string_view archive,
                                                    const std::string& path) {
  const auto damage = [&] {
    return InputError("{}: the zip archive is damaged or cut short; download or save it again",
                      path);
  };
  ZipCursor cursor{archive};
  zip_source_t* source = zip_source_function_create(serve_zip, &cursor, nullptr);
  const std::unique_ptr<zip_t, decltype(&zip_discard)> zip(
      zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (!zip) {
    zip_source_free(source);
    throw damage();
  }
  std::map<std::string, std::string_view> members;
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip.get(), 0); ++i) {
    zip_stat_t status;
    if (zip_stat_index(zip.get(), i, 0, &status) != 0 || status.name == nullptr) throw damage();
    std::string_view& member = members[status.name];
    if (status.size == 0) continue;
    if (status.comp_method != ZIP_CM_STORE || status.encryption_method != ZIP_EM_NONE) {
      throw InputError("{}: the zip archive was compressed; use the file as torch.save wrote it",
                       path);
    }
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
        zip_fopen_index(zip.get(), i, ZIP_FL_COMPRESSED), zip_fclose);
    char first = 0;
    if (!file || zip_fread(file.get(), &first, 1) != 1) throw damage();
    member = archive.substr(cursor.last_read, status.size);
    if (member.size() != status.size) throw damage();
  }
  return members;
}

}  // namespace proa
