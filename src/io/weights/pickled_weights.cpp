#include "io/weights/pickled_weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "core/unicode.h"
#include "io/weights/lfs_pointer.h"
#include "io/weights/pickle.h"
#include "io/weights/rewriter.h"
#include "io/weights/zip_members.h"

namespace proa {
namespace {

constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr size_t kMaxPickledName = 1024;
constexpr size_t kMaxPickledRank = 16;
constexpr int64_t kFreeExpansion = 1 << 20;

struct PickledType {
  std::string_view torch_name;
  std::string_view numpy_name;
  DType dtype;
  ByteFormat format = ByteFormat::plain;
};

// NumPy has no bfloat16, so Paddle stores it as uint16.
constexpr auto kPickledTypes = std::to_array<PickledType>({
    {"BoolStorage", "b1", DType::boolean},
    {"ByteStorage", "u1", DType::u8},
    {"CharStorage", "i1", DType::i8},
    {"ShortStorage", "i2", DType::i16},
    {"IntStorage", "i4", DType::i32},
    {"LongStorage", "i8", DType::i64},
    {"BFloat16Storage", "u2", DType::bf16},
    {"HalfStorage", "f2", DType::f16},
    {"FloatStorage", "f4", DType::f32},
    {"DoubleStorage", "f8", DType::f64},
    {"ComplexFloatStorage", "c8", DType::c64},
    {"UntypedStorage", "u1", DType::u8},
    {"float8_e4m3fn", "u1", DType::u8, ByteFormat::e4m3},
    {"float8_e8m0fnu", "u1", DType::u8, ByteFormat::e8m0},
});

// Whether all of a view that is not empty lies within so many elements.
bool lies_within(const StridedView& view, int64_t elements) {
  int64_t last = view.offset;
  for (size_t axis = 0; axis < view.extents.size(); ++axis) {
    int64_t span = 0;
    if (__builtin_mul_overflow(view.extents[axis] - 1, view.strides[axis], &span) ||
        __builtin_add_overflow(last, span, &last))
      return false;
  }
  return last < elements;
}

// Protocol 2 has no bytes, so Python writes each as the character with its number, in UTF-8.
std::string latin1_bytes(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_pair = (text[i] & 0x80) != 0 && i + 1 < text.size();
    bytes += is_pair ? static_cast<char>((text[i] & 3) << 6 | (text[i + 1] & 0x3F)) : text[i];
    i += is_pair ? 1 : 0;
  }
  return bytes;
}

// A training loop's checkpoint has the weights under a key, beside the optimizer's state.
const PickleValue* weights_in(const PickleValue& root) {
  for (size_t i = 0; root.kind == PickleValue::Kind::dict && i < root.items.size(); i += 2) {
    constexpr std::array kKeys{"state_dict", "model_state_dict", "model", "module"};
    if (std::ranges::count(kKeys, root.items[i]->text) > 0 &&
        root.items[i + 1]->kind == PickleValue::Kind::dict)
      return &*root.items[i + 1];
  }
  return &root;
}

// DistributedDataParallel and torch.compile put their own names into a model's.
std::string without_wrappers(std::string name) {
  constexpr std::string_view kCompiled = "_orig_mod.";
  constexpr std::string_view kParallel = "module.";
  for (size_t at = 0; (at = name.find(kCompiled)) != std::string::npos;)
    name.erase(at, kCompiled.size());
  return name.substr(name.starts_with(kParallel) ? kParallel.size() : 0);
}

class PickledFile {
 public:
  explicit PickledFile(const fs::path& file)
      : path_(file.string()), mapping_(std::make_shared<const WatchedFile>(file)) {}

  TensorMap read() {
    std::string_view bytes = mapping_->bytes();
    refuse_lfs_pointer(bytes, path_);
    if (bytes.starts_with("PK")) return read_zip(bytes);
    const Pickle first(bytes, path_);
    return first.root().text == kLegacyMagic ? read_legacy(bytes) : tensors_in(first.root());
  }

 private:
  using Kind = PickleValue::Kind;

  // The archive has one folder, with data.pkl and a member of data/ for each storage.
  TensorMap read_zip(std::string_view archive) {
    std::string_view program;
    for (const auto& [name, bytes] : zip_members(archive, path_)) {
      const std::string inner = name.substr(name.find('/') + 1);
      if (inner == "data.pkl") program = bytes;
      if (inner == "byteorder" && bytes != "little") fail("is not little-endian");
      if (inner.starts_with("data/")) storages_[inner.substr(5)] = bytes;
    }
    if (program.empty()) fail("is a zip archive without a data.pkl");
    return tensors_in(Pickle(program, path_).root());
  }

  // Four more pickles are followed by each storage's count of elements and its bytes.
  TensorMap read_legacy(std::string_view bytes) {
    const Pickle version(bytes, path_);
    const Pickle system(bytes, path_);
    const Pickle contents(bytes, path_);
    const Pickle keys(bytes, path_);
    std::map<std::string_view, int64_t> widths;
    for (const PickleValue& value : contents.values()) {
      if (value.kind == Kind::persistent)
        widths[storage_key(value)] = size_of(storage_type(value).dtype);
    }
    for (const PickleValue* key : keys.root().items) {
      const auto width = widths.find(name_in(*key));
      uint64_t count = 0;
      if (width == widths.end()) fail("lists a storage that no tensor has");
      if (bytes.size() < sizeof count) fail("is cut short");
      std::memcpy(&count, bytes.data(), sizeof count);
      bytes.remove_prefix(sizeof count);
      if (count > bytes.size() / width->second) fail("is cut short");
      storages_[std::string(key->text)] = bytes.substr(0, count * width->second);
      bytes.remove_prefix(count * width->second);
    }
    return tensors_in(contents.root());
  }

  TensorMap tensors_in(const PickleValue& root) {
    const PickleValue& dict = *weights_in(root);
    for (size_t i = 0; dict.kind == Kind::dict && i < dict.items.size(); i += 2) {
      name_ = without_wrappers(std::string(name_in(*dict.items[i])));
      if (name_ == "UnpackBigParamInfor@@") {
        throw InputError("{}: Paddle cut its large tensors into slices; save it with protocol=4",
                         path_);
      }
      add(*dict.items[i + 1]);
    }
    TensorMap tensors = rewriter_.finish();
    if (tensors.empty())
      throw InputError("{}: this is no dict of tensors; save the model's state_dict()", path_);
    return tensors;
  }

  void add(const PickleValue& entry) {
    const PickleValue& value = is_call(entry, "_rebuild_parameter") ? argument(entry, 0)
                               : is_call(entry, "tuple") ? item(argument(entry, 0), 1)  // Paddle's.
                                                         : entry;
    if (is_call(value, "_rebuild_tensor")) add_tensor(value);
    if (is_call(value, "_reconstruct")) add_array(value);
  }

  // The arguments are the storage, offset, shape and strides, two for autograd, and in version 3
  // the type. A last one says if the view is negated or conjugated.
  void add_tensor(const PickleValue& call) {
    const PickleValue& storage = argument(call, 0);
    const bool has_type = call.text.ends_with("v3");
    const PickledType& type =
        has_type ? type_named(argument(call, 6), &PickledType::torch_name) : storage_type(storage);
    if (const size_t last = has_type ? 7 : 6;
        call.items[0]->items.size() > last && !argument(call, last).items.empty())
      fail("is a negated or conjugated view");
    const auto bytes = storages_.find(std::string(storage_key(storage)));
    if (bytes == storages_.end()) fail("has no storage");
    add_view(
        type, bytes->second,
        {count_in(argument(call, 1)), counts_in(argument(call, 2)), counts_in(argument(call, 3))});
  }

  // An array's state is a version, its shape, its type, whether it is column-major, and its bytes.
  void add_array(const PickleValue& call) {
    const PickleValue& state = state_of(call);
    const PickledType& type = type_named(argument(item(state, 2), 0), &PickledType::numpy_name);
    if (item(state_of(item(state, 2)), 1).text == ">") fail("is not little-endian");
    const TensorType whole{type.dtype, counts_in(item(state, 1))};
    if (overflows(whole)) fail("has an impossibly large shape");
    const bool is_column_major = count_in(item(state, 3)) != 0;
    const PickleValue& data = item(state, 4);
    if (!is_call(data, "encode")) {
      Shape strides = dense_strides(
          is_column_major ? Shape(whole.shape.rbegin(), whole.shape.rend()) : whole.shape);
      if (is_column_major) std::ranges::reverse(strides);
      return add_view(type, data.text, {0, whole.shape, strides});
    }
    if (is_column_major) fail("is column-major, in the pickle protocol 2");
    const std::string_view text = argument(data, 0).text;
    count_bytes(text.size());
    const std::string bytes = latin1_bytes(text);
    if (bytes.size() != whole.bytes()) fail("does not have the bytes of its shape");
    rewriter_.add_copy(name_, {whole, text, mapping_, path_}, bytes);
  }

  void add_view(const PickledType& type, std::string_view storage, const StridedView& view) {
    const TensorType result{type.dtype, view.extents};
    if (view.strides.size() != view.extents.size()) fail("lacks a stride for each axis");
    if (overflows(result)) fail("has an impossibly large shape");
    if (result.bytes() > 0 && !lies_within(view, storage.size() / size_of(type.dtype)))
      fail("reaches beyond its storage");
    count_bytes(result.bytes());
    rewriter_.add_view(name_, {result, storage, mapping_, path_, type.format}, view, view.extents);
  }

  void count_bytes(int64_t size) {
    if (size > kMaxPickleExpansion * std::ssize(mapping_->bytes()) + kFreeExpansion - counted_) {
      throw InputError("{}: the tensors hold more than the limit of {} times the file's size",
                       path_, kMaxPickleExpansion);
    }
    counted_ += size;
  }

  // A storage's id is "storage", its type, its key, its device and its size. Before PyTorch 0.4
  // one could also be a view of another.
  const PickleValue& storage_id(const PickleValue& storage) const {
    if (storage.kind != Kind::persistent) fail("has no storage");
    const PickleValue& id = *storage.items[0];
    if (id.items.size() > 5 && !id.items[5]->items.empty()) fail("is from before PyTorch 0.4");
    return id;
  }

  std::string_view storage_key(const PickleValue& storage) const {
    return name_in(item(storage_id(storage), 2));
  }

  const PickledType& storage_type(const PickleValue& storage) const {
    return type_named(item(storage_id(storage), 1), &PickledType::torch_name);
  }

  const PickledType& type_named(const PickleValue& name,
                                std::string_view PickledType::* key) const {
    const auto* found = std::ranges::find(kPickledTypes, name_in(name), key);
    if (found == kPickledTypes.end()) fail(fmt::format("has the unknown type {:?}", name.text));
    return *found;
  }

  static bool is_call(const PickleValue& value, std::string_view callee) {
    return value.kind == Kind::call && value.text.starts_with(callee);
  }

  const PickleValue& item(const PickleValue& value, size_t index) const {
    if (index >= value.items.size()) fail("is not described as PyTorch or NumPy would");
    return *value.items[index];
  }

  const PickleValue& argument(const PickleValue& call, size_t index) const {
    return item(item(call, 0), index);
  }

  const PickleValue& state_of(const PickleValue& value) const {
    if (value.state == nullptr) fail("is not described as PyTorch or NumPy would");
    return *value.state;
  }

  std::string_view name_in(const PickleValue& value) const {
    if (value.text.size() > kMaxPickledName || find_invalid_utf8(value.text) != std::string::npos)
      throw InputError("{}: a name is not UTF-8 of at most {} bytes", path_, kMaxPickledName);
    return value.text;
  }

  int64_t count_in(const PickleValue& value) const {
    if (value.kind != Kind::integer || value.number < 0) fail("has a size that is no count");
    return value.number;
  }

  Shape counts_in(const PickleValue& value) const {
    const PickleValue& list = is_call(value, "Size") ? argument(value, 0) : value;
    if (list.kind != Kind::sequence || list.items.size() > kMaxPickledRank)
      fail(fmt::format("has no shape of at most {} axes", kMaxPickledRank));
    Shape counts;
    for (const PickleValue* each : list.items) counts.push_back(count_in(*each));
    return counts;
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError("{}: {} {}; download or save the file again", path_,
                     name_.empty() ? "the file" : "tensor " + name_, cause);
  }

  std::string path_;
  std::shared_ptr<const WatchedFile> mapping_;
  std::map<std::string, std::string_view> storages_;
  TensorRewriter rewriter_;
  std::string name_;  // Of the tensor that is being read.
  int64_t counted_ = 0;
};

}  // namespace

TensorMap read_pickled_weights(const fs::path& file) {
  return PickledFile(file).read();
}

}  // namespace proa
