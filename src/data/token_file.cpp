#include "data/token_file.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/files.h"

namespace proa {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
constexpr uint64_t kVersion = 1;
constexpr size_t kHeaderBytes = kMagic.size() + 8 + 1 + 8 + 8;
constexpr uint8_t kInt32Code = 4;
constexpr uint8_t kUint16Code = 8;

// Nothing in these files is aligned.
template <class T>
T element(std::string_view bytes, size_t index = 0) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

struct IdType {
  size_t bytes;
  int64_t (*read)(std::string_view bytes, size_t index);
};

template <class T>
constexpr IdType kIdType{sizeof(T), [](std::string_view bytes, size_t index) {
                           return static_cast<int64_t>(element<T>(bytes, index));
                         }};

IdType id_type(uint8_t code, const std::string& file) {
  switch (code) {
    case 1: return kIdType<uint8_t>;
    case 2: return kIdType<int8_t>;
    case 3: return kIdType<int16_t>;
    case kInt32Code: return kIdType<int32_t>;
    case 5: return kIdType<int64_t>;
    case kUint16Code: return kIdType<uint16_t>;
    case 9: return kIdType<uint32_t>;
    case 10: return kIdType<uint64_t>;
    default: throw InputError("{}: the type code is {}; expected that of an integer", file, code);
  }
}

// A document is one or more sequences.
struct Index {
  IdType type;
  std::string_view lengths;         // For each sequence, its tokens as an int32_t,
  std::string_view offsets;         // and its first byte as an int64_t.
  std::vector<int64_t> boundaries;  // Each document's first sequence, then the number of them all.
};

Index parse_index(std::string_view bytes, const std::string& file) {
  if (bytes.starts_with("TNTIDX")) {
    throw InputError("{}: this index is of the lazy kind; make it with --data_impl mmap", file);
  }
  if (bytes.size() < kHeaderBytes || !bytes.starts_with(kMagic)) {
    throw InputError("{}: this is not an index of tokens, which starts with MMIDIDX", file);
  }
  const auto take = [&](size_t count) {
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  take(kMagic.size());
  if (const auto version = element<uint64_t>(take(8)); version != kVersion) {
    throw InputError("{}: the index has version {}; expected {}", file, version, kVersion);
  }
  const IdType type = id_type(element<uint8_t>(take(1)), file);
  const auto sequences = element<uint64_t>(take(8));
  const auto boundaries = element<uint64_t>(take(8));
  if (std::max(sequences, boundaries) > bytes.size() ||
      12 * sequences + 8 * boundaries != bytes.size()) {
    throw InputError("{}: its size does not fit its {} sequences; it may be cut short", file,
                     sequences);
  }
  Index index{type, take(4 * sequences), take(8 * sequences)};
  for (size_t i = 0; i < boundaries; ++i) index.boundaries.push_back(element<int64_t>(bytes, i));
  if (boundaries == 0 || index.boundaries.front() != 0 || index.boundaries.back() != sequences ||
      !std::ranges::is_sorted(index.boundaries)) {
    throw InputError("{}: the documents' boundaries do not rise from 0 to {}", file, sequences);
  }
  return index;
}

}  // namespace

bool is_token_file(const std::string& path) {
  return path.ends_with(".idx") || path.ends_with(".bin");
}

void read_token_file(const std::string& path, const std::function<void(Example)>& visit) {
  const std::string prefix = path.substr(0, path.rfind('.'));
  const MappedFile index_file(prefix + ".idx");
  const Index index = parse_index(index_file.bytes(), prefix + ".idx");
  const MappedFile id_file(prefix + ".bin");
  const size_t width = index.type.bytes;
  const size_t tokens = id_file.bytes().size() / width;
  std::optional<MappedFile> mask;
  if (fs::exists(prefix + ".lsm")) mask.emplace(prefix + ".lsm");
  if (mask && mask->bytes().size() != tokens) {
    throw InputError("{0}.lsm: has {1} bytes; expected one for each of the {2} tokens in {0}.bin",
                     prefix, mask->bytes().size(), tokens);
  }

  size_t tokens_read = 0;
  const auto add_sequence = [&](int64_t sequence, Example& document) {
    const size_t length = element<uint32_t>(index.lengths, sequence);
    const auto offset = element<uint64_t>(index.offsets, sequence);
    const size_t first = offset / width;
    tokens_read += length;
    if (offset % width != 0 || first > tokens || length > tokens - first || tokens_read > tokens) {
      throw InputError("{0}.bin: lacks sequence {1} of {0}.idx; it is cut short, or not its pair",
                       prefix, sequence);
    }
    for (size_t at = first; at < first + length; ++at) {
      const int64_t id = index.type.read(id_file.bytes(), at);
      if (id < 0 || id > INT32_MAX) {
        throw InputError("{}.bin: token {} is {}, which is no id", prefix, at, id);
      }
      document.ids.push_back(static_cast<int32_t>(id));
      document.labels.push_back(mask && mask->bytes()[at] == 0 ? kIgnoreLabel
                                                               : document.ids.back());
    }
  };
  for (size_t i = 1; i < index.boundaries.size(); ++i) {
    Example document;
    for (int64_t at = index.boundaries[i - 1]; at < index.boundaries[i]; ++at) {
      add_sequence(at, document);
    }
    visit(std::move(document));
  }
  if (tokens_read * width != id_file.bytes().size()) {
    throw InputError("{0}.bin: holds more than the {1} tokens of {0}.idx; they are not a pair",
                     prefix, tokens_read);
  }
}

void write_token_file(const std::string& prefix, std::span<const Example> documents) {
  for (const char* extension : {".idx", ".bin", ".lsm"}) {
    if (fs::exists(prefix + extension)) {
      throw InputError("{}{} exists; remove it, or choose another prefix", prefix, extension);
    }
  }
  bool is_wide = false;
  bool has_mask = false;
  for (const auto& document : documents) {
    for (size_t i = 0; i < document.ids.size(); ++i) {
      is_wide |= document.ids[i] > UINT16_MAX;
      has_mask |= i > 0 && document.labels[i] == kIgnoreLabel;
      if (document.labels[i] != kIgnoreLabel && document.labels[i] != document.ids[i]) {
        throw InputError("{}.bin cannot hold labels that differ from their ids", prefix);
      }
    }
  }

  fs::create_directories(fs::absolute(prefix).parent_path());
  AtomicFile id_file(prefix + ".bin");
  std::string lengths;
  std::string offsets;
  std::string boundaries(sizeof(int64_t), '\0');
  std::string mask;
  std::string pending;
  for (size_t i = 0; i < documents.size(); ++i) {
    append(lengths, static_cast<int32_t>(documents[i].ids.size()));
    append<uint64_t>(offsets, id_file.size() + pending.size());
    append<uint64_t>(boundaries, i + 1);
    for (const int32_t id : documents[i].ids) {
      is_wide ? append(pending, id) : append(pending, static_cast<uint16_t>(id));
    }
    for (size_t at = 0; has_mask && at < documents[i].ids.size(); ++at) {
      mask += documents[i].labels[at] == kIgnoreLabel ? '\0' : '\1';
    }
    if (pending.size() >= 1 << 20 || i + 1 == documents.size()) {
      id_file.write(std::exchange(pending, {}));
    }
  }
  id_file.commit();
  if (has_mask) write_file(prefix + ".lsm", mask);

  // The index comes last: without it, the other files are not read.
  std::string header(kMagic);
  append(header, kVersion);
  append(header, is_wide ? kInt32Code : kUint16Code);
  append<uint64_t>(header, documents.size());
  append<uint64_t>(header, documents.size() + 1);
  write_file(prefix + ".idx", header + lengths + offsets + boundaries);
}

}  // namespace proa
