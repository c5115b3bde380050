#include "data/compression.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "core/strings.h"

namespace proa {
namespace {

constexpr size_t kChunkBytes = 1 << 18;

[[noreturn]] void reject(const fs::path& path, std::string_view kind, std::string_view cause) {
  throw InputError("{}: this {} file is damaged: {}", path.string(), kind, cause);
}

std::string unpack_gzip(std::string_view packed, const fs::path& path) {
  constexpr int kWithGzipHeader = 16;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  std::string bytes;
  std::string chunk(kChunkBytes, '\0');
  while (true) {
    const size_t offered = std::min(packed.size(), kChunkBytes);
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.avail_in = static_cast<uInt>(offered);
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = kChunkBytes;
    const int status = inflate(&stream, Z_NO_FLUSH);
    packed.remove_prefix(offered - stream.avail_in);
    bytes.append(chunk, 0, kChunkBytes - stream.avail_out);
    if (status == Z_STREAM_END) {
      if (packed.find_first_not_of('\0') == std::string_view::npos) return bytes;  // Padding.
      inflateReset(&stream);
    } else if (status != Z_OK) {
      reject(path, "gzip", stream.msg != nullptr ? stream.msg : "it is cut short");
    }
  }
}

std::string unpack_zstd(std::string_view packed, const fs::path& path) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  // Corpora are often packed with --long=31.
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax,
                         ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  ZSTD_inBuffer input{packed.data(), packed.size(), 0};
  std::string bytes;
  std::string chunk(kChunkBytes, '\0');
  while (true) {
    ZSTD_outBuffer output{chunk.data(), kChunkBytes, 0};
    const size_t wanted = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(wanted) != 0) reject(path, "zstd", ZSTD_getErrorName(wanted));
    bytes.append(chunk, 0, output.pos);
    if (input.pos < input.size) continue;
    if (wanted == 0) return bytes;
    if (output.pos < kChunkBytes) reject(path, "zstd", "it is cut short");
  }
}

bool is_zstd(std::string_view bytes) {
  // pzstd starts with a frame that is to be skipped.
  return bytes.starts_with("\x28\xb5\x2f\xfd") || bytes.starts_with("\x50\x2a\x4d\x18");
}

}  // namespace

std::string read_unpacked(const fs::path& path) {
  std::string bytes = read_file(path);
  if (bytes.starts_with("\x1f\x8b")) return unpack_gzip(bytes, path);
  if (is_zstd(bytes)) return unpack_zstd(bytes, path);
  return bytes;
}

std::string unpacked_extension(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  const bool is_packed = extension == ".gz" || extension == ".zst" || extension == ".zstd";
  return is_packed ? unpacked_extension(path.stem()) : extension;
}

}  // namespace proa
