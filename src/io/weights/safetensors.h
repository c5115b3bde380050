// Reads and writes weights in the safetensors format, as one file or as shards.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/shape.h"
#include "core/watched_file.h"

namespace proa {

// Eight-bit reals have no type of their own here, and are held as uint8.
enum class ByteFormat { plain, e4m3, e8m0 };

// A tensor as it lies in a mapped file: dense, row-major and little-endian. The format does not
// promise that `bytes` is aligned to the element size, though most writers see to it.
struct StoredTensor {
  TensorType type;
  std::string_view bytes;
  std::shared_ptr<const WatchedFile> file;  // Keeps `bytes` alive.
  std::string path;                         // For messages.
  ByteFormat format = ByteFormat::plain;
};

using TensorMap = std::map<std::string, StoredTensor>;

// Whether the bytes or the strides of this type are too large for 64 bits.
bool overflows(const TensorType& type);

inline constexpr int64_t kMaxSafetensorsHeaderBytes = 100'000'000;

// Maps a file and checks its whole header. No tensor's bytes are touched.
TensorMap read_safetensors(const fs::path& file);

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

// The names that a model's and an adapter's weights may have, the preferred one first. A model's
// may instead be in shards, which a file of that name and kIndexEnding lists.
inline constexpr std::array<std::string_view, 3> kWeightsFiles{kWeightsFile, "pytorch_model.bin",
                                                               "model_state.pdparams"};
inline constexpr std::array<std::string_view, 2> kAdapterWeightsFiles{kAdapterWeightsFile,
                                                                      "adapter_model.bin"};
inline constexpr std::string_view kIndexEnding = ".index.json";

// For each tensor, the name of the file beside the index that holds it.
using ShardIndex = std::map<std::string, std::string>;

// These read and write model.safetensors.index.json.
ShardIndex read_shard_index(const fs::path& file);
void write_shard_index(const fs::path& file, const ShardIndex& index, int64_t total_bytes);

// The file or index that holds a model's weights. Empty if the folder has none.
fs::path find_model_weights(const fs::path& folder);

// The tensors of that file, or of the shards that it lists.
TensorMap read_model_weights(const fs::path& folder);

// The file of an adapter's weights. If the folder has none, it is the preferred one.
fs::path adapter_weights_file(const fs::path& folder);

// The tensors of a file, which is a pickle unless its name ends in .safetensors.
TensorMap read_weights_file(const fs::path& file);

// A hash of all their names, types and bytes, however they are cut into shards. It is remembered
// until a file changes.
std::string fingerprint_of(const TensorMap& tensors);

// Throws InputError for a tensor that holds an infinity or a NaN.
void require_finite(const TensorMap& tensors, std::string_view origin);

// A tensor that is produced only when its turn comes, so that a save holds one at a time.
struct TensorSource {
  std::string name;
  TensorType type;
  std::function<void(AtomicFile&)> write;  // Appends exactly type.bytes() bytes.
  ByteFormat format = ByteFormat::plain;
};

// Writes a file atomically. Wider element types go first, which aligns every tensor; otherwise
// the order is kept.
void write_safetensors(const fs::path& file, std::span<const TensorSource> tensors);

// Writes model.safetensors, or shards and their index, and removes an earlier save's weights.
void write_model_weights(const fs::path& folder, std::span<const TensorSource> tensors,
                         int64_t max_shard_bytes = 5'000'000'000);

}  // namespace proa
