// The weights of a model's folder, as one file or as shards with an index.

#include <set>
#include <vector>

#include "core/error.h"
#include "core/strings.h"
#include "io/weights/pickled_weights.h"
#include "io/weights/safetensors.h"

namespace proa {
namespace {

TensorMap read_shards(const fs::path& index_file) {
  const fs::path folder = index_file.parent_path();
  const auto read =
      index_file.filename() == kShardIndexFile ? read_safetensors : read_pickled_weights;
  const ShardIndex index = read_shard_index(index_file);
  std::set<std::string> shards;
  for (const auto& [name, shard] : index) shards.insert(shard);

  TensorMap tensors;
  for (const std::string& shard : shards) {
    if (!fs::exists(folder / shard)) {
      throw InputError("{}: this shard is in the index but not in the folder; download it",
                       (folder / shard).string());
    }
    TensorMap more = read(folder / shard);
    tensors.merge(more);
    if (!more.empty()) {
      const auto& [name, tensor] = *more.begin();
      throw InputError("{}: tensor {} is also in {}; download or save the model again", tensor.path,
                       name, tensors.at(name).path);
    }
  }
  for (const auto& [name, shard] : index) {
    if (!tensors.contains(name)) {
      throw InputError("{}: tensor {} is in the index but not here; download or save it again",
                       (folder / shard).string(), name);
    }
  }
  return tensors;
}

// Consecutive runs that fit the limit. A tensor larger than that is alone in its run.
std::vector<std::span<const TensorSource>> split_into_shards(std::span<const TensorSource> tensors,
                                                             int64_t max_bytes) {
  std::vector<std::span<const TensorSource>> shards;
  size_t begin = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (i > begin && bytes + tensors[i].type.bytes() > max_bytes) {
      shards.push_back(tensors.subspan(begin, i - begin));
      begin = i;
      bytes = 0;
    }
    bytes += tensors[i].type.bytes();
  }
  shards.push_back(tensors.subspan(begin));
  return shards;
}

std::string shard_name(size_t number, size_t count) {
  return fmt::format("model-{:05}-of-{:05}.safetensors", number, count);
}

bool is_weights_file(std::string name) {
  for (char& c : name) {
    if (c >= '0' && c <= '9') c = '0';
  }
  return name == kWeightsFile || name == shard_name(0, 0);
}

}  // namespace

TensorMap read_weights_file(const fs::path& file) {
  return file.extension() == ".safetensors" ? read_safetensors(file) : read_pickled_weights(file);
}

fs::path find_model_weights(const fs::path& folder) {
  for (const std::string_view name : kWeightsFiles) {
    if (fs::exists(folder / name)) return folder / name;
    if (fs::path index = (folder / name).concat(kIndexEnding); fs::exists(index)) return index;
  }
  return {};
}

TensorMap read_model_weights(const fs::path& folder) {
  const fs::path file = find_model_weights(folder);
  if (file.empty()) {
    throw InputError(
        "{}: has no {}, nor an index of shards; name the folder that holds the model's weights",
        folder.string(), list_choices(kWeightsFiles));
  }
  return file.extension() == ".json" ? read_shards(file) : read_weights_file(file);
}

fs::path adapter_weights_file(const fs::path& folder) {
  for (const std::string_view name : kAdapterWeightsFiles) {
    if (fs::exists(folder / name)) return folder / name;
  }
  return folder / kAdapterWeightsFile;
}

void write_model_weights(const fs::path& folder, std::span<const TensorSource> tensors,
                         int64_t max_shard_bytes) {
  const auto shards = split_into_shards(tensors, max_shard_bytes);
  const bool sharded = shards.size() > 1;
  fs::create_directories(folder);
  // Without its index, an interrupted save cannot be read as a mix of old and new shards.
  if (sharded) fs::remove(folder / kShardIndexFile);

  ShardIndex index;
  int64_t total_bytes = 0;
  std::set<std::string> written;
  for (const std::span<const TensorSource> shard : shards) {
    const std::string name =
        sharded ? shard_name(written.size() + 1, shards.size()) : std::string(kWeightsFile);
    for (const TensorSource& tensor : shard) {
      if (!index.emplace(tensor.name, name).second) {
        throw Error("{}: tensor {} is given twice", folder.string(), tensor.name);
      }
      total_bytes += tensor.type.bytes();
    }
    write_safetensors(folder / name, shard);
    written.insert(name);
  }
  if (sharded) {
    write_shard_index(folder / kShardIndexFile, index, total_bytes);
  } else {
    fs::remove(folder / kShardIndexFile);
  }
  for (const fs::path& file : fs::directory_iterator(folder)) {
    const std::string name = file.filename().string();
    if (is_weights_file(name) && !written.contains(name)) fs::remove(file);
  }
}

}  // namespace proa
