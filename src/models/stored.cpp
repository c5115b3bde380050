#include "models/stored.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "compiler/evaluate.h"
#include "ops/reduce.h"

namespace proa {
namespace {

// Gives back the mapped pages as it goes, so that the tensor is never in memory twice.
void move_out(const StoredTensor& stored, std::byte* to) {
  constexpr size_t kPiece = 4 << 20;
  for (size_t at = 0; at < stored.bytes.size(); at += kPiece) {
    const std::string_view piece = stored.bytes.substr(at, kPiece);
    std::memcpy(to + at, piece.data(), piece.size());
    stored.file->release(piece);
  }
}

}  // namespace

void require_shape(const std::string& name, const StoredTensor& stored, const Shape& actual,
                   const Shape& expected, std::string_view expected_by) {
  if (actual == expected) return;
  throw InputError(
      "{}: tensor {} has the shape {}, but {} gives {}; they belong to different models",
      stored.path, name, to_string(actual), expected_by, to_string(expected));
}

void require_real(const std::string& name, const StoredTensor& stored) {
  const DType dtype = stored.type.dtype;
  if (dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16) return;
  throw InputError("{}: tensor {} is {}; expected float32, bfloat16 or float16", stored.path, name,
                   stored.format == ByteFormat::plain ? name_of(dtype) : "FP8 without scales");
}

Tensor joined(std::vector<StoredTensor> pieces, const TensorType& type) {
  const StoredTensor& first = pieces[0];
  if (pieces.size() == 1 &&
      reinterpret_cast<uintptr_t>(first.bytes.data()) % size_of(type.dtype) == 0) {
    return constant(type, std::make_shared<Buffer>(first.bytes.data(), type.bytes(), first.file));
  }
  const auto fill = [pieces = std::move(pieces)](std::byte* to) {
    for (const StoredTensor& piece : pieces)
      move_out(piece, std::exchange(to, to + piece.bytes.size()));
  };
  return constant(type, std::make_shared<Buffer>(type.bytes(), fill));
}

Tensor view_of(const std::string& name, const StoredTensor& stored, const Shape& shape,
               std::string_view expected_by) {
  require_shape(name, stored, stored.type.shape, shape, expected_by);
  require_real(name, stored);
  return joined({stored}, stored.type);
}

void restore(const Variable& variable, const std::string& name, const TensorMap& tensors,
             const fs::path& source) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) throw InputError("{}: tensor {} is missing", source.string(), name);
  const StoredTensor& stored = found->second;
  require_shape(name, stored, stored.type.shape, variable.shape(), "this run");
  if (stored.type.dtype != variable.dtype()) require_real(name, stored);
  assign({{variable, cast(joined({stored}, stored.type), variable.dtype())}});
  stored.file->release(stored.bytes);
}

TensorSource source_of(const std::string& name, const TensorType& type,
                       std::function<Tensor()> make, bool is_last_piece) {
  return {name, type, [name, type, is_last_piece, make = std::move(make)](AtomicFile& file) {
            const Tensor value = cast(make(), type.dtype);
            const std::span<const std::byte> bytes = bytes_of(value);
            if (std::isnan(item(sum(cast(value, DType::f32) * 0)))) {
              throw Error("tensor {} is not finite as {}, so it was not saved", name,
                          name_of(type.dtype));
            }
            file.write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
            if (!is_last_piece) return;
            // A model that lives on a device passes through the host a tensor at a time.
            for (const Node* node : ancestors({value})) {
              if (node->is_variable) node->values[0]->trim();
            }
          }};
}

}  // namespace proa
