#include "models/stored_model.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "engine/compiler/evaluate.h"
#include "engine/ops/movement.h"
#include "models/gguf/packed.h"
#include "models/network.h"
#include "models/packed_weights.h"
#include "models/stored.h"
#include "models/vision/spec.h"

namespace proa {

std::string transformers_name(std::string name, const ModelSpec& spec) {
  const std::string& body = spec.names.body;
  name = "." + name.substr(name.starts_with(body) ? body.size() : 0);
  for (const auto& [from, to] : spec.storage.renames) {
    if (const size_t at = name.find(from); at != std::string::npos)
      name.replace(at, from.size(), to);
  }
  name.erase(0, 1);
  if (name == kHeadName) return name;
  const auto holds_it = [&](const std::string& module) { return name.starts_with(module + "."); };
  return (std::ranges::any_of(spec.storage.beside_body, holds_it) ? std::string(kVisionRoot)
                                                                  : body) +
         name;
}

namespace {

// Whether a tensor lies outside the body of a classifier or an embedder.
bool is_head_tensor(const std::string& name, const ModelSpec& spec, bool has_prefix) {
  if (predicts_tokens(spec.head.task)) return false;
  if (name.starts_with("score.") || name.starts_with("classifier.")) return true;
  return has_prefix && spec.storage.beside_body.empty() && !name.starts_with(spec.names.body);
}

std::string without_ending(const std::string& name, std::string_view ending) {
  return name.substr(0, name.size() - (name.ends_with(ending) ? ending.size() : 0));
}

Shape with_last_axes_swapped(Shape shape) {
  std::swap(shape.end()[-1], shape.end()[-2]);
  return shape;
}

const TensorMap::value_type* first_present(const TensorMap& tensors,
                                           std::initializer_list<std::string> names) {
  for (const std::string& name : names) {
    if (const auto found = tensors.find(name); found != tensors.end()) return &*found;
  }
  return nullptr;
}

// Whether one number scales a whole FP8 matrix, whatever blocks the config names.
bool has_one_scale(const StoredModel::Entry& entry) {
  const Shape& shape = entry.scales->second.type.shape;
  return entry.quant_format == QuantFormat::fp8 && entry.shape.size() == 2 && shape.size() < 2 &&
         element_count(shape) == 1;
}

int64_t scales_in_row(const StoredTensor& scales) {
  return scales.type.shape.empty() ? 1 : scales.type.shape.back();
}

bool is_scale_type(const StoredTensor& scales) {
  const DType dtype = scales.type.dtype;
  return dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16 ||
         (dtype == DType::u8 && scales.format != ByteFormat::e4m3);
}

// Repeats each row of scales for all the rows of weights that share it.
void spread_rows(const StoredTensor& scales, int64_t rows, int64_t sharing, std::byte*& to) {
  const int64_t row_bytes = scales_in_row(scales) * size_of(scales.type.dtype);
  const int64_t matrix_bytes = ceil_div(rows, sharing) * row_bytes;
  for (int64_t matrix = 0; matrix < scales.type.bytes(); matrix += matrix_bytes) {
    for (int64_t row = 0; row < rows; ++row, to += row_bytes) {
      std::memcpy(to, scales.bytes.data() + matrix + row / sharing * row_bytes, row_bytes);
    }
  }
}

// AutoGPTQ gives every layer a bias, which is zero if the model has none.
void drop_empty_biases(std::map<std::string, StoredModel::Entry>& entries, const ModelSpec& spec) {
  std::set<std::string> needed;
  for (const Network network(spec, spec.stored_mtp_heads);
       const Parameter& each : network.parameters)
    needed.insert(each.name);
  std::erase_if(entries, [&](const auto& each) {
    const auto& [name, entry] = each;
    return name.ends_with(".bias") && !needed.contains(name) &&
           entry.data->second.bytes.find_first_not_of('\0') == std::string_view::npos;
  });
}

}  // namespace

std::vector<const TensorMap::value_type*> tensors_beside(const StoredModel::Entry& entry) {
  if (entry.packed) return entry.packed->beside;
  std::vector parts{entry.scales, entry.unread};
  std::erase(parts, nullptr);
  return parts;
}

std::vector<StoredTensor> pieces_of(const StoredModel::Entries& entries) {
  std::vector<StoredTensor> pieces;
  pieces.reserve(entries.size());
  for (const StoredModel::Entry* entry : entries) pieces.push_back(entry->data->second);
  return pieces;
}

void release_pages(const StoredModel::Entries& entries) {
  for (const StoredModel::Entry* entry : entries) {
    const StoredTensor& data = entry->data->second;
    data.file->release(data.bytes);
  }
}

StoredModel::StoredModel(TensorMap tensors, const ModelSpec& spec, fs::path folder, bool skips_head)
    : tensors_(std::move(tensors)), folder_(std::move(folder)), storage_(spec.storage) {
  std::vector<Entry> all;
  std::set<const TensorMap::value_type*> scales;
  for (const auto& tensor : tensors_) {
    Entry& entry = all.emplace_back(entry_for(tensor));
    for (const auto* part : tensors_beside(entry)) scales.insert(part);
    const bool is_table =
        entry.name == kHeadName || entry.name.ends_with(spec.names.embedding + ".weight");
    entry.in_by_out = entry.in_by_out || (entry.packed && spec.in_by_out && !is_table);
    if (entry.packed && entry.in_by_out) entry.shape = with_last_axes_swapped(entry.shape);
  }
  const bool has_prefix = std::ranges::any_of(
      all, [&](const Entry& entry) { return entry.name.starts_with(spec.names.body); });
  for (Entry& entry : all) {
    const bool is_of_head = is_head_tensor(entry.name, spec, has_prefix);
    if (scales.contains(entry.data) || (is_of_head && skips_head)) continue;
    const std::string name = is_of_head ? entry.name : transformers_name(entry.name, spec);
    if (skips_head && name == kHeadName) continue;
    // A body that was saved alone, or under early names, is saved as its new class has it.
    if (!predicts_tokens(spec.head.task) && entry.quant_format == QuantFormat::none &&
        spec.storage.beside_body.empty() && (!spec.is_causal || name.ends_with(entry.name)))
      entry.name = name;
    const auto [known, is_new] = entries_.emplace(name, entry);
    if (is_new) continue;
    throw InputError("{}: tensors {} and {} are both {}; keep one", entry.data->second.path,
                     known->second.data->first, entry.data->first, known->first);
  }
  if (storage_.packer == Packer::gptq) drop_empty_biases(entries_, spec);
}

// FP8 weights, and DeepSeek's FP4 ones, have scales beside them; gpt-oss has blocks and scales.
StoredModel::Entry StoredModel::entry_for(const TensorMap::value_type& tensor) const {
  const auto& [name, data] = tensor;
  Entry entry{name, data.type.shape, &tensor};
  if (const auto packed = storage_.packer == Packer::none
                              ? find_gguf_weight(tensor, tensors_)
                              : find_packed_weight(tensor, tensors_, storage_)) {
    return {.name = packed->name,
            .shape = packed->shape,
            .data = &tensor,
            .quant_format = packed->quant_format,
            .packed = packed};
  }
  if (storage_.packer != Packer::none) return entry;
  if (step_of(storage_.linears) != 0) {
    describe_integer_codes(entry);
    return entry;
  }
  if (size_of(data.type.dtype) != 1 || entry.shape.size() < 2) return entry;
  const bool has_blocks = name.ends_with("_blocks") && entry.shape.size() > 2;
  const std::string module = without_ending(name, "weight");
  // The shards of a table share its one scale.
  entry.scales = first_present(tensors_, {name + "_scale_inv", name + "_scale", module + "scale",
                                          without_ending(name, "blocks") + "scales",
                                          name.substr(0, name.rfind(".shard_")) + ".weight_scale"});
  if (entry.scales == nullptr) return entry;
  entry.unread = first_present(tensors_, {module + "activation_scale", module + "input_scale"});
  if (has_blocks) {
    entry.name = without_ending(name, "_blocks");
    entry.in_by_out = true;
    entry.shape.end()[-2] *= entry.shape.back();
    entry.shape.pop_back();
  }
  entry.quant_format = data.format == ByteFormat::e4m3 ? QuantFormat::fp8 : QuantFormat::fp4;
  entry.shape.back() *= codes_per_byte(entry.quant_format);
  check_scales(entry);
  if (entry.in_by_out) entry.shape = with_last_axes_swapped(entry.shape);
  return entry;
}

// Packed in int32, the codes lie as Quantized has them. Otherwise they are signed bytes.
void StoredModel::describe_integer_codes(Entry& entry) const {
  const TensorType& type = entry.data->second.type;
  const std::string weight = without_ending(entry.name, "_packed");
  const auto beside = [&](const char* ending) {
    return first_present(tensors_, {weight + ending});
  };
  const bool has_codes = weight != entry.name
                             ? type.dtype == DType::i32
                             : type.dtype == DType::i8 && storage_.linears == QuantFormat::whole8;
  if (!has_codes || type.shape.size() != 2 || beside("_scale") == nullptr) return;
  entry = {weight,           type.shape, entry.data,      beside("_scale"),
           storage_.linears, false,      beside("_shape")};
  entry.shape[1] *= size_of(type.dtype) * codes_per_byte(entry.quant_format);
  check_scales(entry);
}

void StoredModel::check_scales(const Entry& entry) const {
  Shape grid = entry.shape;
  for (const int axis : {1, 2})
    grid.end()[-axis] = ceil_div(grid.end()[-axis], block_of(entry).end()[-axis]);
  const StoredTensor& scales = entry.scales->second;
  if ((scales.type.shape != grid && !has_one_scale(entry)) || !is_scale_type(scales)) {
    throw InputError("{}: tensor {} is {}; expected scales of the shape {}, for blocks of {} in {}",
                     scales.path, entry.scales->first, to_string(scales.type), to_string(grid),
                     to_string(block_of(entry)), entry.data->first);
  }
}

Shape StoredModel::block_of(const Entry& entry) const {
  if (entry.quant_format == QuantFormat::fp8) {
    Shape block{std::max<int64_t>(entry.shape.end()[-2], 1),
                std::max<int64_t>(entry.shape.back(), 1)};
    if (has_one_scale(entry)) return block;
    return {std::min(block[0], storage_.fp8_block[0]), std::min(block[1], storage_.fp8_block[1])};
  }
  if (entry.quant_format == QuantFormat::fp4) return {1, kFp4Block};
  return {1, storage_.group > 0 ? storage_.group : std::max<int64_t>(entry.shape.back(), 1)};
}

const StoredModel::Entry* StoredModel::find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

const StoredModel::Entry& StoredModel::required(const std::string& name, const Shape& shape) const {
  const Entry* entry = find(name);
  if (entry == nullptr) {
    throw InputError(
        "{}: tensor {} is missing, though config.json calls for it; the weights are incomplete or "
        "belong to another model",
        folder_.string(), name);
  }
  require_shape(entry->data->first, entry->data->second, entry->shape, shape, "config.json");
  return *entry;
}

StoredModel::Entries StoredModel::entries_of(const Parameter& parameter) const {
  const Shape& shape = parameter.shape;
  if (find(parameter.name) == nullptr && parameter.shards > 0) {
    const std::string table = without_ending(parameter.name, ".weight");
    const int64_t each = ceil_div(shape[0], parameter.shards);
    Entries entries;
    for (int64_t row = 0; row < shape[0]; row += each) {
      entries.push_back(&required(fmt::format("{}.shard_{}.weight", table, row / each),
                                  {std::min(each, shape[0] - row), shape[1]}));
    }
    return entries;
  }
  if (find(parameter.name) != nullptr || parameter.parts.empty()) {
    const bool only_as_head = find(parameter.name) == nullptr && !parameter.aliases.empty() &&
                              parameter.aliases[0] == kHeadName &&
                              find(parameter.aliases[0]) != nullptr;
    return {&required(only_as_head ? parameter.aliases[0] : parameter.name, shape)};
  }
  const std::string experts = parameter.name.substr(0, parameter.name.rfind('.'));
  Entries entries;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    for (const std::string& part : parameter.parts) {
      entries.push_back(&required(fmt::format("{}.{}.{}.weight", experts, expert, part),
                                  {shape[1] / std::ssize(parameter.parts), shape[2]}));
    }
  }
  return entries;
}

void StoredModel::bind(Parameter& parameter) const {
  bind(parameter, entries_of(parameter));
}

void StoredModel::bind(Parameter& parameter, const Entries& entries) const {
  const auto& [name, first] = *entries[0]->data;
  const auto format = [](const Entry* entry) {
    return std::tuple(entry->data->second.type.dtype, entry->quant_format,
                      entry->scales != nullptr ? entry->scales->second.type.dtype : DType::f32);
  };
  std::vector<StoredTensor> pieces;
  for (const Entry* entry : entries) {
    pieces.push_back(entry->data->second);
    if (format(entry) == format(entries[0])) continue;
    throw InputError("{}: tensors {} and {} differ in type; a layer's experts must have one",
                     pieces.back().path, name, entry->data->first);
  }
  parameter.file_bytes = first.bytes;
  if (entries[0]->quant_format == QuantFormat::none) {
    if (parameter.role != Role::table) require_real(name, first);
    parameter.stored = joined(std::move(pieces), {first.type.dtype, parameter.shape});
    return;
  }
  if (entries[0]->in_by_out != parameter.in_by_out) {
    throw InputError("{}: tensor {} is quantized in a layout that this family does not have",
                     first.path, name);
  }
  Shape shape = parameter.in_by_out ? with_last_axes_swapped(parameter.shape) : parameter.shape;
  parameter.quantized = codes_of(entries, shape);
}

Quantized StoredModel::codes_of(const Entries& entries, Shape shape) const {
  const Entry& first = *entries[0];
  if (first.packed) {
    std::vector<std::shared_ptr<const PackedWeight>> weights(entries.size());
    std::ranges::transform(entries, weights.begin(), &Entry::packed);
    return repacked(weights, std::move(shape), first.data->second.path);
  }
  const Shape block = block_of(first);
  std::vector<StoredTensor> codes;
  std::vector<StoredTensor> scales;
  Shape rows;
  for (const Entry* entry : entries) {
    if (has_one_scale(*entry) != has_one_scale(first)) {
      throw InputError("{}: tensors {} and {} are not quantized alike", first.data->second.path,
                       first.data->first, entry->data->first);
    }
    rows.push_back(entry->shape.end()[-2]);
    codes.push_back(entry->data->second);
    scales.push_back(entry->scales->second);
  }
  TensorType by_row{scales[0].type.dtype, shape};
  by_row.shape.back() = scales_in_row(scales[0]);
  const auto spread = [scales, rows, sharing = block[0]](std::byte* to) {
    for (size_t i = 0; i < scales.size(); ++i) spread_rows(scales[i], rows[i], sharing, to);
  };
  const Tensor factors = block[0] == 1
                             ? joined(scales, by_row)
                             : constant(by_row, std::make_shared<Buffer>(by_row.bytes(), spread));
  shape.back() /= codes_per_byte(first.quant_format);
  const TensorType bytes{DType::u8, shape};
  const auto shift = [codes](std::byte* to) {
    for (const StoredTensor& piece : codes) {
      to = std::ranges::transform(piece.bytes, to, [](char code) {
             return static_cast<std::byte>(code ^ 0x80);
           }).out;
      piece.file->release(piece.bytes);
    }
  };
  const bool is_whole = step_of(first.quant_format) != 0;
  return {is_whole && codes[0].type.dtype == DType::i8
              ? constant(bytes, std::make_shared<Buffer>(bytes.bytes(), shift))
              : joined(codes, bytes),
          is_whole || by_row.dtype == DType::u8 ? factors : cast(factors, DType::f32),
          first.quant_format, block[1], storage_.rounds_inputs};
}

void StoredModel::restore(const Parameter& parameter) const {
  const Entries entries = entries_of(parameter);
  Parameter once{
      .shape = parameter.shape, .role = parameter.role, .in_by_out = parameter.in_by_out};
  bind(once, entries);
  if (!once.quantized) return proa::restore(parameter.state, pieces_of(entries));
  assign({{parameter.state, cast(once.value(), DType::f32)}});
  release_pages(entries);
}

void StoredModel::release(const std::string& name) const {
  if (const Entry* entry = find(name)) release_pages({entry});
}

Tensor StoredModel::read(const Entry& entry) const {
  Parameter once{.shape = entry.shape, .in_by_out = entry.in_by_out};
  bind(once, {&entry});
  return once.value();
}

}  // namespace proa
