#include "io/weights/rewriter.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/buffer.h"
#include "core/error.h"
#include "core/host.h"

namespace proa {
namespace {

bool is_dense(const StridedView& view) {
  const Shape dense = dense_strides(view.extents);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (view.extents[axis] > 1 && view.strides[axis] != dense[axis]) return false;
  }
  return true;
}

// The last two axes are copied in tiles, so that a transpose stays in the cache.
template <int Width>
void copy_view(const char* from, const StridedView& view, size_t axis, char*& to) {
  constexpr int64_t kTile = 32;
  const int64_t rows = view.extents[axis];
  const int64_t row_step = view.strides[axis] * Width;
  if (axis + 2 < view.extents.size()) {
    for (int64_t i = 0; i < rows; ++i) copy_view<Width>(from + i * row_step, view, axis + 1, to);
    return;
  }
  const bool is_matrix = axis + 2 == view.extents.size();
  const int64_t columns = is_matrix ? view.extents.back() : 1;
  const int64_t column_step = view.strides.back() * Width;
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t left = 0; left < columns; left += kTile) {
      for (int64_t i = top; i < std::min(rows, top + kTile); ++i) {
        for (int64_t j = left; j < std::min(columns, left + kTile); ++j)
          std::memcpy(to + (i * columns + j) * Width, from + i * row_step + j * column_step, Width);
      }
    }
  }
  to += rows * columns * Width;
}

std::string temporary_folder_name() {
  return environment("TMPDIR").value_or("/tmp");
}

[[noreturn]] void fail_to_rewrite(const std::string& path) {
  const std::string cause = std::strerror(errno);
  throw Error("{}: cannot rearrange these weights in {}: {}; set TMPDIR to a folder with room",
              path, temporary_folder_name(), cause);
}

}  // namespace

TensorRewriter::~TensorRewriter() {
  if (descriptor_ >= 0) close(descriptor_);
}

void TensorRewriter::keep(const std::string& name, StoredTensor tensor) {
  const auto [known, is_new] = tensors_.emplace(name, std::move(tensor));
  if (!is_new) throw InputError("{}: tensor {} is there twice; keep one", known->second.path, name);
}

void TensorRewriter::add_view(const std::string& name, StoredTensor source, const StridedView& view,
                              Shape shape) {
  const int64_t width = size_of(source.type.dtype);
  source.type.shape = std::move(shape);
  const int64_t size = source.type.bytes();
  if (size == 0 || is_dense(view)) {
    source.bytes = source.bytes.substr(size == 0 ? 0 : view.offset * width, size);
    return keep(name, std::move(source));
  }
  std::string bytes(size, '\0');
  char* to = bytes.data();
  const auto copy = width == 1   ? copy_view<1>
                    : width == 2 ? copy_view<2>
                    : width == 4 ? copy_view<4>
                                 : copy_view<8>;
  copy(source.bytes.data() + view.offset * width, view, 0, to);
  add_copy(name, std::move(source), bytes);
}

void TensorRewriter::add_copy(const std::string& name, StoredTensor source,
                              std::string_view bytes) {
  if (descriptor_ < 0) {
    std::string path = temporary_folder_name() + "/proa-weights-XXXXXX";
    descriptor_ = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor_ < 0) fail_to_rewrite(source.path);
    unlink(path.c_str());
  }
  const int64_t start = round_up(size_, kCacheLine);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, start + done);
    if (count < 0 && errno != EINTR) fail_to_rewrite(source.path);
    done += std::max<ssize_t>(count, 0);
  }
  if (!bytes.empty()) size_ = start + std::ssize(bytes);
  source.file->release(source.bytes);
  keep(name, std::move(source));
  copies_.emplace_back(&tensors_.at(name), bytes.empty() ? 0 : start);
}

TensorMap TensorRewriter::finish() {
  if (copies_.empty()) return std::move(tensors_);
  WatchedFile::require_unchanged();
  const auto file =
      std::make_shared<const WatchedFile>(fmt::format("/proc/self/fd/{}", descriptor_));
  for (const auto& [tensor, start] : copies_) {
    tensor->file = file;
    tensor->bytes = file->bytes().substr(start, tensor->type.bytes());
  }
  return std::move(tensors_);
}

}  // namespace proa
