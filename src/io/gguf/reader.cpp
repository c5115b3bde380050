// Reads a GGUF file's header, and trusts none of its counts or offsets.
#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/gguf/file.h"

namespace proa {
namespace {

constexpr uint64_t kMostKeys = 4096;
constexpr uint64_t kMostListed = 1 << 24;  // In all of a file's lists.

std::string name_of_unread(GgufType type) {
  static const std::map<uint32_t, std::string> kNames{
      {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
      {21, "IQ3_S"}, {22, "IQ2_S"}, {24, "I8"},      {25, "I16"},    {27, "I64"},     {28, "F64"},
      {29, "IQ1_M"}, {34, "TQ1_0"}, {35, "TQ2_0"},   {40, "NVFP4"},  {41, "Q1_0"}};
  const auto number = static_cast<uint32_t>(type);
  return kNames.contains(number) ? kNames.at(number) : std::to_string(number);
}

class HeaderReader {
 public:
  explicit HeaderReader(const fs::path& path)
      : path_(path), file_(std::make_shared<const WatchedFile>(path)), rest_(file_->bytes()) {}

  GgufFile read() {
    if (!rest_.starts_with("GGUF"))
      throw InputError("{}: this is not a GGUF file; download it again", path_);
    take(4);
    if (const auto version = number<uint32_t>(); version != 2 && version != 3) {
      throw InputError("{}: this is GGUF version {}; Proa reads 2 and 3, in little-endian order",
                       path_, version);
    }
    const auto tensor_count = number<uint64_t>();
    GgufFile file{path_, read_metadata()};
    std::map<std::string, uint64_t> offsets;
    for (uint64_t i = 0; i < tensor_count; ++i) {
      const std::string name = text();
      if (!file.tensors.emplace(name, describe_tensor(name)).second)
        throw InputError("{}: tensor {} is there twice", path_, name);
      offsets[name] = number<uint64_t>();
    }
    const auto alignment =
        static_cast<uint64_t>(file.metadata.size("general.alignment", kGgufAlignment));
    if (!std::has_single_bit(alignment))
      file.metadata.reject("general.alignment", "expected a power of two");
    if (tensor_count > 0) take((rest_.size() - file_->bytes().size()) % alignment);
    find_bytes(file, offsets);
    return file;
  }

 private:
  [[noreturn]] void fail_as_short() const {
    throw InputError("{}: the file is cut short or damaged; download it again", path_);
  }

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) fail_as_short();
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <class T>
  T number() {
    T value{};
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string text() { return std::string(take(number<uint64_t>())); }

  Json value(GgufValue type) {
    switch (type) {
      case GgufValue::u8: return number<uint8_t>();
      case GgufValue::i8: return number<int8_t>();
      case GgufValue::u16: return number<uint16_t>();
      case GgufValue::i16: return number<int16_t>();
      case GgufValue::u32: return number<uint32_t>();
      case GgufValue::i32: return number<int32_t>();
      case GgufValue::u64: return number<uint64_t>();
      case GgufValue::i64: return number<int64_t>();
      case GgufValue::f32: return shortest_real(number<float>());
      case GgufValue::f64: return number<double>();
      case GgufValue::flag: return number<uint8_t>() != 0;
      case GgufValue::text: return text();
      default: throw InputError("{}: the metadata has a value of an unknown type", path_);
    }
  }

  Json list() {
    const auto type = number<GgufValue>();
    const auto count = number<uint64_t>();
    if (count > rest_.size()) fail_as_short();
    listed_ += count;
    if (listed_ > kMostListed)
      throw InputError("{}: the metadata lists over {} values", path_, kMostListed);
    Json values = Json::array();
    for (uint64_t i = 0; i < count; ++i) values.push_back(value(type));
    return values;
  }

  Config read_metadata() {
    const auto count = number<uint64_t>();
    if (count > kMostKeys) throw InputError("{}: the metadata has over {} keys", path_, kMostKeys);
    auto metadata = std::make_shared<Json>(Json::object());
    metadata->get_ref<Json::object_t&>().reserve(count);  // Growing would copy the vocabulary.
    for (uint64_t i = 0; i < count; ++i) {
      const std::string key = text();
      const auto type = number<GgufValue>();
      (*metadata)[key] = type == GgufValue::list ? list() : value(type);
    }
    return {metadata, path_ + ": "};
  }

  GgufTensor describe_tensor(const std::string& name) {
    GgufTensor tensor{.file = file_};
    const auto rank = number<uint32_t>();
    if (rank < 1 || rank > 4) throw InputError("{}: tensor {} has {} axes", path_, name, rank);
    uint64_t most = 8 * file_->bytes().size();  // No type takes less than a bit for a value.
    for (uint32_t axis = 0; axis < rank; ++axis) {
      const auto extent = number<uint64_t>();
      if (extent == 0 || extent > most) fail_as_short();
      most /= extent;
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(extent));
    }
    tensor.type = number<GgufType>();
    if (block_format(tensor.type) == nullptr) {
      throw InputError(
          "{}: tensor {} has the type {}; Proa reads F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, "
          "Q2_K to Q6_K, IQ4_NL, IQ4_XS and MXFP4",
          path_, name, name_of_unread(tensor.type));
    }
    if (tensor.shape.back() % tensor.format().elements != 0)
      throw InputError("{}: the rows of tensor {} do not hold whole blocks", path_, name);
    return tensor;
  }

  // Tensors that shared bytes could make a small file decode to any size.
  void find_bytes(GgufFile& file, const std::map<std::string, uint64_t>& offsets) const {
    uint64_t all = 0;
    for (auto& [name, tensor] : file.tensors) {
      const uint64_t offset = offsets.at(name);
      const uint64_t size = tensor.format().bytes_for(element_count(tensor.shape));
      all += size;
      if (offset > rest_.size() || size > rest_.size() - offset || all > rest_.size())
        fail_as_short();
      tensor.bytes = rest_.substr(offset, size);
    }
  }

  std::string path_;
  std::shared_ptr<const WatchedFile> file_;
  std::string_view rest_;
  uint64_t listed_ = 0;
};

}  // namespace

double shortest_real(float value) {
  std::array<char, 32> text{};
  double wide = value;
  std::from_chars(text.data(), std::to_chars(text.begin(), text.end(), value).ptr, wide);
  return wide;
}

std::vector<float> GgufTensor::values() const {
  std::vector<float> all(element_count(shape));
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the blocks are counted.
  format().decode(bytes.data(), std::ssize(all) / format().elements, all.data());
  return all;
}

std::vector<std::string> gguf_parts(const std::string& first) {
  constexpr std::string_view kFirst = "-00001-of-";
  const size_t at = first.rfind(kFirst);
  uint16_t count = 0;
  if (at != std::string::npos)
    std::from_chars(&first[at + kFirst.size()], first.data() + first.size(), count);
  std::vector<std::string> parts{first};
  for (int part = 2; part <= count; ++part)
    parts.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", first.substr(0, at), part, count));
  return parts;
}

GgufFile read_gguf(const fs::path& path) {
  GgufFile file = HeaderReader(path).read();
  const int64_t count = file.metadata.count("split.count", 1);
  if (count <= 1) return file;
  const std::vector<std::string> parts = gguf_parts(file.path);
  if (std::ssize(parts) != count) {
    throw InputError(
        "{0}: this is one of {1} parts; name the first, which must end in -00001-of-{1:05}.gguf",
        file.path, count);
  }
  for (const std::string& other : std::span(parts).subspan(1)) {
    if (!fs::exists(other)) throw InputError("{}: this part is missing; download it", other);
    std::map<std::string, GgufTensor> more = HeaderReader(other).read().tensors;
    file.tensors.merge(more);
    if (!more.empty())
      throw InputError("{}: tensor {} is in another part too", other, more.begin()->first);
  }
  return file;
}

}  // namespace proa
