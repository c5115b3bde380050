#include "io/weights/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "core/error.h"
#include "io/weights/lfs_pointer.h"

namespace proa {
namespace {

static_assert(std::endian::native == std::endian::little);

// Not the order-keeping Json: a large model has 100,000 tensors, and keys must be found quickly.
using nlohmann::json;

constexpr int64_t kLengthBytes = 8;
constexpr int kMaxDepth = 16;
constexpr std::string_view kRemedy = "download or save the file again";

struct ElementType {
  std::string_view name;
  DType dtype;
  ByteFormat format = ByteFormat::plain;
};

constexpr std::array<ElementType, 13> kDTypes{{
    {"BOOL", DType::boolean},
    {"U8", DType::u8},
    {"I8", DType::i8},
    {"I16", DType::i16},
    {"I32", DType::i32},
    {"I64", DType::i64},
    {"F8_E4M3", DType::u8, ByteFormat::e4m3},
    {"F8_E8M0", DType::u8, ByteFormat::e8m0},
    {"BF16", DType::bf16},
    {"F16", DType::f16},
    {"F32", DType::f32},
    {"F64", DType::f64},
    {"C64", DType::c64},
}};

// Visits the members of a JSON object as they are parsed, keeping none.
void for_each_member(std::string_view text, const std::string& path,
                     const std::function<void(const std::string&, const json&)>& visit) {
  using Event = json::parse_event_t;
  std::string key;
  const auto on_event = [&](int depth, Event event, const json& value) {
    const bool complete =
        event == Event::value || event == Event::object_end || event == Event::array_end;
    if (depth > kMaxDepth) {
      throw InputError("{}: JSON nests deeper than the limit of {} levels; {}", path, kMaxDepth,
                       kRemedy);
    }
    if (depth == 0 && event != Event::object_start && event != Event::object_end) {
      throw InputError("{}: the list of tensors is not a JSON object; {}", path, kRemedy);
    }
    if (depth != 1) return true;
    if (event == Event::key) key = value.get<std::string>();
    if (complete) visit(key, value);
    return !complete;
  };
  if (json::parse(text, on_event, /*allow_exceptions=*/false).is_discarded()) {
    throw InputError("{}: the list of tensors is not valid JSON; {}", path, kRemedy);
  }
}

std::string_view header_of(std::string_view bytes, const std::string& path) {
  refuse_lfs_pointer(bytes, path);
  if (bytes.size() <= kLengthBytes || bytes[kLengthBytes] != '{') {
    throw InputError("{}: not a safetensors file ({}); {}", path,
                     bytes.empty() ? "it is empty" : "it starts with no header", kRemedy);
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kMaxSafetensorsHeaderBytes) {
    throw InputError("{}: the header claims {} bytes, over the limit of {}; {}", path, length,
                     kMaxSafetensorsHeaderBytes, kRemedy);
  }
  if (length > bytes.size() - kLengthBytes) {
    throw InputError("{}: the file is cut short inside its header; {}", path, kRemedy);
  }
  return bytes.substr(kLengthBytes, length);
}

std::optional<std::vector<int64_t>> counts_at(const json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const json& item : entry[key]) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > INT64_MAX) return std::nullopt;
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

StoredTensor parse_entry(const json& entry, std::string_view data, const std::string& place,
                         bool is_paddles) {
  const auto shape = counts_at(entry, "shape");
  const auto offsets = counts_at(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !entry.contains("dtype") ||
      !entry["dtype"].is_string()) {
    throw InputError("{} lacks a valid dtype, shape or data_offsets; {}", place, kRemedy);
  }
  // NumPy has no bfloat16, so Paddle stores it as uint16.
  const std::string dtype = is_paddles && entry["dtype"] == "U16" ? "BF16" : entry["dtype"];
  const auto* known = std::ranges::find(kDTypes, dtype, &ElementType::name);
  if (known == kDTypes.end()) {
    throw InputError("{} has the unsupported type {:.20}; use a BF16, F16 or F32 checkpoint", place,
                     dtype);
  }
  const TensorType type{known->dtype, *shape};
  if (overflows(type)) throw InputError("{} has an impossibly large shape; {}", place, kRemedy);
  const int64_t begin = offsets->front();
  const int64_t end = offsets->back();
  if (end - begin != type.bytes()) {
    throw InputError("{} is {}, which takes {} bytes, but its offsets span {}; {}", place,
                     to_string(type), type.bytes(), end - begin, kRemedy);
  }
  if (end > std::ssize(data)) {
    throw InputError("{} ends {} bytes past the end of the file, which is cut short; {}", place,
                     end - data.size(), kRemedy);
  }
  return {.type = type, .bytes = data.substr(begin, end - begin), .format = known->format};
}

// The format has every byte of the data belong to exactly one tensor.
void check_tiling(const TensorMap& tensors, std::string_view data, const std::string& path) {
  std::map<std::pair<const char*, std::string_view>, size_t> by_address;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.bytes.empty()) by_address[{tensor.bytes.data(), name}] = tensor.bytes.size();
  }
  const char* covered = data.data();
  std::string_view previous;
  size_t total = 0;
  for (const auto& [start, size] : by_address) {
    const auto& [address, name] = start;
    if (address < covered) {
      throw InputError("{}: tensor {} overlaps {}; {}", path, name, previous, kRemedy);
    }
    covered = address + size;
    previous = name;
    total += size;
  }
  if (total != data.size()) {
    throw InputError("{}: {} bytes belong to no tensor; {}", path, data.size() - total, kRemedy);
  }
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && !name.starts_with('.') && std::ranges::none_of(name, [](unsigned char c) {
    return c == '/' || c == '\\' || c < ' ';
  });
}

}  // namespace

// Extents of zero are passed over, so that the strides of an empty tensor are safe too.
bool overflows(const TensorType& type) {
  int64_t bytes = size_of(type.dtype);
  return std::ranges::any_of(type.shape, [&](int64_t extent) {
    return __builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes);
  });
}

TensorMap read_safetensors(const fs::path& file) {
  const std::string path = file.string();
  const auto mapping = std::make_shared<const WatchedFile>(file);
  const std::string_view header = header_of(mapping->bytes(), path);
  const std::string_view data = mapping->bytes().substr(kLengthBytes + header.size());

  TensorMap tensors;
  bool is_paddles = false;
  for_each_member(header, path, [&](const std::string& name, const json& entry) {
    if (name == "__metadata__") {
      is_paddles = entry.contains("format") && (entry["format"] == "np" || entry["format"] == "pd");
      return;
    }
    const std::string place = fmt::format("{}: tensor {:.200}", path, name);
    StoredTensor tensor = parse_entry(entry, data, place, is_paddles);
    tensor.file = mapping;
    tensor.path = path;
    if (!tensors.emplace(name, std::move(tensor)).second) {
      throw InputError("{} is listed twice; {}", place, kRemedy);
    }
  });
  check_tiling(tensors, data, path);
  return tensors;
}

void write_safetensors(const fs::path& file, std::span<const TensorSource> tensors) {
  std::vector<const TensorSource*> order;
  for (const TensorSource& tensor : tensors) order.push_back(&tensor);
  std::ranges::stable_sort(order, std::greater(),
                           [](const TensorSource* tensor) { return size_of(tensor->type.dtype); });

  json entries = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorSource* tensor : order) {
    const std::string& name = tensor->name;
    const TensorType& type = tensor->type;
    const auto* known = std::ranges::find_if(kDTypes, [&](const ElementType& element) {
      return element.dtype == type.dtype && element.format == tensor->format;
    });
    if (known == kDTypes.end()) {
      throw Error("{}: tensor {} is {}, which safetensors cannot hold", file.string(), name,
                  name_of(type.dtype));
    }
    if (entries.contains(name)) throw Error("{}: tensor {} is given twice", file.string(), name);
    entries[name] = {{"dtype", known->name},
                     {"shape", type.shape},
                     {"data_offsets", {offset, offset + type.bytes()}}};
    offset += type.bytes();
  }
  // Padding starts the data on a cache line of the mapped file.
  std::string header = entries.dump();
  header.resize(round_up(kLengthBytes + std::ssize(header), 64) - kLengthBytes, ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{header.size()});

  AtomicFile output(file);
  output.write({length.data(), length.size()});
  output.write(header);
  for (const TensorSource* tensor : order) {
    const size_t before = output.size();
    tensor->write(output);
    if (output.size() - before != tensor->type.bytes()) {
      throw Error("{}: tensor {} is {}, which takes {} bytes, but {} were written", file.string(),
                  tensor->name, to_string(tensor->type), tensor->type.bytes(),
                  output.size() - before);
    }
  }
  output.commit();
}

ShardIndex read_shard_index(const fs::path& file) {
  const std::string path = file.string();
  const MappedFile mapping(file);
  if (mapping.bytes().size() > kMaxSafetensorsHeaderBytes) {
    throw InputError("{}: the index is over the limit of {} bytes; {}", path,
                     kMaxSafetensorsHeaderBytes, kRemedy);
  }
  ShardIndex index;
  for_each_member(mapping.bytes(), path, [&](const std::string& key, const json& value) {
    if (key != "weight_map" || !value.is_object()) return;
    for (const auto& [name, shard] : value.items()) {
      if (!shard.is_string() || !is_plain_file_name(shard.get_ref<const std::string&>())) {
        throw InputError("{}: tensor {:.200} is in {:.200}; expected a file beside the index", path,
                         name, shard.dump());
      }
      index[name] = shard.get<std::string>();
    }
  });
  if (index.empty()) throw InputError("{}: has no weight_map; {}", path, kRemedy);
  return index;
}

void write_shard_index(const fs::path& file, const ShardIndex& index, int64_t total_bytes) {
  const json contents = {{"metadata", {{"total_size", total_bytes}}}, {"weight_map", index}};
  write_file(file, contents.dump(2) + "\n");
}

}  // namespace proa
