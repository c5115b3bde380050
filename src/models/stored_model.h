// A checkpoint's tensors, and how they map to a network's parameters.
#pragma once

#include "io/weights/safetensors.h"
#include "models/spec.h"

namespace proa {

// The number of MXFP4 weights that share a scale.
inline constexpr int64_t kFp4Block = 32;

struct PackedWeight;

// A checkpoint's weights under transformers' names, whatever their layout in its files.
class StoredModel {
 public:
  // One weight. A quantized one takes two tensors.
  struct Entry {
    std::string name;  // As the files have it, or would if it were not quantized.
    Shape shape;       // Likewise.
    const TensorMap::value_type* data = nullptr;
    const TensorMap::value_type* scales = nullptr;
    QuantFormat quant_format = QuantFormat::none;
    bool in_by_out = false;  // Its codes are those of the transpose.
    // A third tensor, which is kept unread: the shape of packed integers, or an input's FP8 scale.
    const TensorMap::value_type* unread = nullptr;
    std::shared_ptr<const PackedWeight> packed;  // If set, the codes are repacked as they are read.
  };
  using Entries = std::vector<const Entry*>;

  // With `skips_head`, the tensors outside the body get no entries.
  StoredModel(TensorMap tensors, const ModelSpec& spec, fs::path folder, bool skips_head = false);
  StoredModel(const StoredModel&) = delete;
  StoredModel& operator=(const StoredModel&) = delete;

  const TensorMap& tensors() const { return tensors_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  // Returns the entry with this name, or null.
  const Entry* find(const std::string& name) const;

  // A parameter's one entry, or the parts of each expert in turn. Any that is missing or has
  // another shape is an error.
  Entries entries_of(const Parameter& parameter) const;

  // Gives the parameter its stored value. Nothing is read until that is used; a stack that is
  // stored by expert is then copied, in its own type.
  void bind(Parameter& parameter) const;

  // Fills the parameter's state, and gives back the memory that its entries mapped.
  void restore(const Parameter& parameter) const;

  // Gives back the memory that an entry has mapped, if there is one of this name.
  void release(const std::string& name) const;

  // Returns one entry's values, dequantized.
  Tensor read(const Entry& entry) const;

 private:
  Entry entry_for(const TensorMap::value_type& tensor) const;
  const Entry& required(const std::string& name, const Shape& shape) const;
  void bind(Parameter& parameter, const Entries& entries) const;
  Quantized codes_of(const Entries& entries, Shape shape) const;
  void describe_integer_codes(Entry& entry) const;
  void check_scales(const Entry& entry) const;
  Shape block_of(const Entry& entry) const;

  TensorMap tensors_;
  fs::path folder_;
  StorageSpec storage_;
  std::map<std::string, Entry> entries_;
};

// Returns a parameter's name, from that of its tensor in any checkpoint of the family.
std::string transformers_name(std::string name, const ModelSpec& spec);

// Returns the tensors that go with an entry's codes, such as their scales.
std::vector<const TensorMap::value_type*> tensors_beside(const StoredModel::Entry& entry);

// Returns the entries' tensors, without their scales.
std::vector<StoredTensor> pieces_of(const StoredModel::Entries& entries);

// Gives back the memory that these have mapped. They stay readable.
void release_pages(const StoredModel::Entries& entries);

}  // namespace proa
